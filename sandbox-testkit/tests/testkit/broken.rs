//! The fake with one deliberate flaw.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use futures::{StreamExt, TryStreamExt, stream};
use sandbox_core::prelude::*;
use sandbox_core::{
    ByteStream, Capabilities, Change, ChangeSet, DirEntry, FileAccess, Identity, Launch, Process,
    ProcessEvent, ProvisionOptions, ReadOptions, Result, ResumeOptions, SandboxInfo, SessionInfo,
    SnapshotInfo, SnapshotOptions, StartOptions, Symlinks, WriteOptions, async_trait,
};
use sandbox_local_fake::FakeClient;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Flaw {
    None,
    /// A snapshot only points at its sandbox, and so changes with it.
    SharedSnapshots,
    /// A timeout is reported, and the command runs on.
    TimeoutDoesNotKill,
    HidesDotfiles,
    /// A batch stops at its first error, and keeps what came before.
    NoRollback,
    NoConfinement,
    /// Output passes through a string.
    LossyOutput,
    /// Starting a lost sandbox makes a new one.
    RecreatesLostSandboxes,
    /// A write resets an existing file's mode.
    ResetsModes,
    Panics,
}

#[derive(Clone)]
pub(crate) struct Broken {
    pub(crate) inner: FakeClient,
    flaw: Flaw,
    sources: Arc<Mutex<HashMap<SnapshotId, SessionHandle>>>,
}

impl Broken {
    pub(crate) fn new(flaw: Flaw) -> Self {
        Self { inner: FakeClient::new(), flaw, sources: Arc::default() }
    }
}

#[async_trait]
impl SandboxClient for Broken {
    fn capabilities(&self) -> &Capabilities {
        self.inner.capabilities()
    }

    fn to_shared(&self) -> Arc<dyn SandboxClient> {
        Arc::new(self.clone())
    }

    async fn provision_with(
        &self,
        manifest: &Manifest,
        options: ProvisionOptions,
    ) -> Result<SessionHandle> {
        self.inner.provision_with(manifest, options).await
    }

    async fn start_with(
        &self,
        handle: &SessionHandle,
        _: StartOptions,
    ) -> Result<Arc<dyn SandboxSession>> {
        let inner = match (self.inner.start(handle).await, self.flaw) {
            (Err(_), Flaw::RecreatesLostSandboxes) => {
                self.inner.start(&self.inner.provision(&Manifest::default()).await?).await?
            }
            (Ok(session), Flaw::NoConfinement) => session.with_file_access(FileAccess::Sandbox),
            (_, Flaw::Panics) => std::panic::resume_unwind(Box::new("on purpose")),
            (started, _) => started?,
        };
        Ok(Arc::new(BrokenSession { inner, flaw: self.flaw }))
    }

    async fn stop(&self, handle: &SessionHandle) -> Result<()> {
        self.inner.stop(handle).await
    }

    async fn snapshot_with(
        &self,
        handle: &SessionHandle,
        options: SnapshotOptions,
    ) -> Result<SnapshotId> {
        let id = self.inner.snapshot_with(handle, options).await?;
        self.sources.lock().unwrap().insert(id.clone(), handle.clone());
        Ok(id)
    }

    async fn resume_with(&self, id: &SnapshotId, options: ResumeOptions) -> Result<SessionHandle> {
        let source = self.sources.lock().unwrap().get(id).cloned();
        match source.filter(|_| self.flaw == Flaw::SharedSnapshots) {
            Some(source) => Ok(self.inner.fork(&source, 1).await?.remove(0)),
            None => self.inner.resume_with(id, options).await,
        }
    }

    async fn sandboxes(&self) -> Result<Vec<SandboxInfo>> {
        self.inner.sandboxes().await
    }

    async fn snapshots(&self) -> Result<Vec<SnapshotInfo>> {
        self.inner.snapshots().await
    }

    async fn delete_snapshot(&self, id: &SnapshotId) -> Result<()> {
        self.inner.delete_snapshot(id).await
    }
}

struct BrokenSession {
    inner: Arc<dyn SandboxSession>,
    flaw: Flaw,
}

#[async_trait]
impl SandboxSession for BrokenSession {
    fn info(&self) -> &SessionInfo {
        self.inner.info()
    }

    async fn identity(&self) -> Result<Identity> {
        self.inner.identity().await
    }

    fn with_file_access(&self, access: FileAccess) -> Arc<dyn SandboxSession> {
        Arc::new(Self { inner: self.inner.with_file_access(access), flaw: self.flaw })
    }

    async fn spawn_with(&self, mut launch: Launch) -> Result<Process> {
        let timeout = launch.timeout.take_if(|_| self.flaw == Flaw::TimeoutDoesNotKill);
        let (mut events, control) = self.inner.spawn_with(launch).await?.into_parts();
        if self.flaw == Flaw::LossyOutput {
            let lossy = |event| match event {
                ProcessEvent::Stdout(bytes) => {
                    ProcessEvent::Stdout(String::from_utf8_lossy(&bytes).into_owned().into())
                }
                other => other,
            };
            events = events.map_ok(lossy).boxed();
        }
        if let Some(timeout) = timeout {
            let (sender, relayed) = futures::channel::mpsc::unbounded();
            tokio::spawn(events.for_each(move |event| {
                let _ = sender.unbounded_send(event);
                async {}
            }));
            let timed_out = stream::iter([Ok(ProcessEvent::Exit(ExitStatus::TimedOut))]);
            events = relayed.take_until(tokio::time::sleep(timeout)).chain(timed_out).boxed();
        }
        Ok(Process::new(events, control))
    }

    async fn stat(&self, path: &SandboxPath, symlinks: Symlinks) -> Result<DirEntry> {
        self.inner.stat(path, symlinks).await
    }

    async fn read_dir(&self, path: &SandboxPath) -> Result<Vec<DirEntry>> {
        let mut entries = self.inner.read_dir(path).await?;
        if self.flaw == Flaw::HidesDotfiles {
            entries.retain(|entry| !entry.name.as_bytes().starts_with(b"."));
        }
        Ok(entries)
    }

    async fn read_stream(&self, path: &SandboxPath, options: ReadOptions) -> Result<ByteStream> {
        self.inner.read_stream(path, options).await
    }

    async fn write_stream(
        &self,
        path: &SandboxPath,
        content: ByteStream,
        options: WriteOptions,
    ) -> Result<()> {
        self.inner.write_stream(path, content, options).await
    }

    async fn apply_changes(&self, mut set: ChangeSet) -> Result<()> {
        for change in &mut set.changes {
            if let (Change::Write { mode, .. }, Flaw::ResetsModes) = (change, self.flaw) {
                mode.get_or_insert(0o644);
            }
        }
        let later = set.changes.split_off(match self.flaw {
            Flaw::NoRollback => 0,
            _ => set.changes.len(),
        });
        self.inner.apply_changes(set).await?;
        for change in later {
            self.inner.apply_changes(change.into()).await?;
        }
        Ok(())
    }
}
