//! A session that claims other capabilities than its backend has.

use std::sync::Arc;

use sandbox_core::prelude::*;
use sandbox_core::{
    ByteStream, Capabilities, ChangeSet, DirEntry, FileAccess, Identity, Launch, Process,
};
use sandbox_core::{ReadOptions, Result, SessionInfo, Symlinks, WriteOptions, async_trait};

#[derive(Clone)]
pub(crate) struct Relabelled(Sandbox, SessionInfo);

impl Relabelled {
    pub(crate) fn new(sandbox: Sandbox, capabilities: Capabilities) -> Self {
        let info = SessionInfo::new(sandbox.info().settings.clone(), capabilities);
        Self(sandbox, info)
    }
}

#[async_trait]
impl SandboxSession for Relabelled {
    fn info(&self) -> &SessionInfo {
        &self.1
    }
    async fn identity(&self) -> Result<Identity> {
        self.0.identity().await
    }
    fn with_file_access(&self, _access: FileAccess) -> Arc<dyn SandboxSession> {
        Arc::new(self.clone())
    }
    async fn spawn_with(&self, launch: Launch) -> Result<Process> {
        self.0.spawn_with(launch).await
    }
    async fn stat(&self, path: &SandboxPath, symlinks: Symlinks) -> Result<DirEntry> {
        self.0.stat(path, symlinks).await
    }
    async fn read_dir(&self, path: &SandboxPath) -> Result<Vec<DirEntry>> {
        self.0.read_dir(path).await
    }
    async fn read_stream(&self, path: &SandboxPath, options: ReadOptions) -> Result<ByteStream> {
        self.0.read_stream(path, options).await
    }
    async fn write_stream(
        &self,
        path: &SandboxPath,
        bytes: ByteStream,
        options: WriteOptions,
    ) -> Result<()> {
        self.0.write_stream(path, bytes, options).await
    }
    async fn apply_changes(&self, changes: ChangeSet) -> Result<()> {
        self.0.apply_changes(changes).await
    }
}
