//! A session that lets a test count, delay, break or falsify the calls that checkpoints make.

use std::sync::{Arc, Mutex, MutexGuard};

use futures::FutureExt;
use futures::future::BoxFuture;
use sandbox_core::prelude::*;
use sandbox_core::tree::{Scan, ScanOptions};
use sandbox_core::{ByteStream, ChangeSet, DirEntry, FileAccess, Identity, Launch, Process};
use sandbox_core::{ReadOptions, Result, SessionInfo, Symlinks, WriteOptions, async_trait};

#[derive(Clone)]
pub(crate) struct Meddler {
    inner: Arc<dyn SandboxSession>,
    plot: Arc<Mutex<Plot>>,
}

#[derive(Default)]
pub(crate) struct Plot {
    /// The answer to every scan.
    pub(crate) scan: Option<Scan>,
    pub(crate) page_bytes: Option<usize>,
    /// The answer to the next read.
    pub(crate) stream: Option<ByteStream>,
    /// How many more writes succeed.
    pub(crate) writes_left: Option<usize>,
    pub(crate) trees_sent: usize,
    pub(crate) files_read: Vec<SandboxPath>,
    after_scan: Option<BoxFuture<'static, ()>>,
}

impl Meddler {
    pub(crate) fn new(inner: Arc<dyn SandboxSession>) -> Self {
        Self { inner, plot: Arc::default() }
    }

    pub(crate) fn plot(&self) -> MutexGuard<'_, Plot> {
        self.plot.lock().unwrap()
    }

    /// Runs `event` once, between the next scan and its answer.
    pub(crate) fn after_scan(&self, event: impl Future<Output = ()> + Send + 'static) {
        self.plot().after_scan = Some(event.boxed());
    }

    fn admit_write(&self) -> Result<()> {
        if let Some(left) = &mut self.plot().writes_left {
            let cut = || SandboxError::new(ErrorKind::Unavailable, "the channel was cut");
            *left = left.checked_sub(1).ok_or_else(cut)?;
        }
        Ok(())
    }
}

#[async_trait]
impl SandboxSession for Meddler {
    fn info(&self) -> &SessionInfo {
        self.inner.info()
    }

    async fn identity(&self) -> Result<Identity> {
        self.inner.identity().await
    }

    fn with_file_access(&self, access: FileAccess) -> Arc<dyn SandboxSession> {
        Arc::new(Self { inner: self.inner.with_file_access(access), plot: self.plot.clone() })
    }

    async fn spawn_with(&self, launch: Launch) -> Result<Process> {
        self.inner.spawn_with(launch).await
    }

    async fn stat(&self, path: &SandboxPath, symlinks: Symlinks) -> Result<DirEntry> {
        self.inner.stat(path, symlinks).await
    }

    async fn read_dir(&self, path: &SandboxPath) -> Result<Vec<DirEntry>> {
        self.inner.read_dir(path).await
    }

    async fn read_stream(&self, path: &SandboxPath, options: ReadOptions) -> Result<ByteStream> {
        self.plot().files_read.push(path.clone());
        if let Some(stream) = self.plot().stream.take() {
            return Ok(stream);
        }
        self.inner.read_stream(path, options).await
    }

    async fn write_stream(
        &self,
        path: &SandboxPath,
        content: ByteStream,
        options: WriteOptions,
    ) -> Result<()> {
        self.admit_write()?;
        self.inner.write_stream(path, content, options).await
    }

    async fn apply_changes(&self, changes: ChangeSet) -> Result<()> {
        self.admit_write()?;
        self.inner.apply_changes(changes).await
    }

    async fn scan(&self, mut options: ScanOptions) -> Result<Scan> {
        if let Some(scan) = self.plot().scan.clone() {
            return Ok(scan);
        }
        options.page_bytes = self.plot().page_bytes.unwrap_or(options.page_bytes);
        let scan = self.inner.scan(options).await?;
        self.plot().trees_sent += scan.trees.len();
        let event = self.plot().after_scan.take();
        if let Some(event) = event {
            event.await;
        }
        Ok(scan)
    }
}
