//! Commands and files in one sandbox.

mod ext;
mod port;
mod remote_fs;

use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::BoxStream;
use sandbox_fs::tree::{Scan, ScanCache, ScanOptions};

pub use ext::SessionExt;
pub(crate) use ext::collect;
pub use port::{PortExt, PortForward, PortStream};

use crate::limits::READ_FILES_BYTES;
use crate::{
    Capabilities, ChangeSet, DirEntry, ErrorKind, Feature, FileAccess, Glob, GlobOptions, Launch,
    Manifest,
};
use crate::{
    Process, ProcessManager, ReadOptions, Result, SandboxError, SandboxPath, Search, SearchOptions,
};
use crate::{Secrets, SessionHandle, Symlinks, Walk, WalkOptions, WriteOptions};

/// A file's bytes, in pieces.
pub type ByteStream = BoxStream<'static, Result<Bytes>>;

/// What is known about a session without any I/O.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SessionInfo {
    /// The sandbox's [settings](Manifest::settings).
    pub settings: Manifest,
    /// Its backend's capabilities.
    pub capabilities: Arc<Capabilities>,
    /// How far this session's file calls reach.
    pub file_access: FileAccess,
}

impl SessionInfo {
    /// A session with the reach that `settings` gives it.
    pub fn new(settings: Manifest, capabilities: impl Into<Arc<Capabilities>>) -> Self {
        Self { file_access: settings.file_access(), settings, capabilities: capabilities.into() }
    }

    sandbox_fs::setters!(file_access: FileAccess);
}

/// What is known about a sandbox once it exists.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Identity {
    /// Its handle.
    pub handle: SessionHandle,
    /// The secrets that its commands get, for masking them.
    pub secrets: Secrets,
}

impl Identity {
    /// Joins the two.
    pub fn new(handle: SessionHandle, secrets: Secrets) -> Self {
        Self { handle, secrets }
    }
}

/// One sandbox's commands and files. Callers mostly use the short forms in [`SessionExt`].
///
/// A path is relative to the workspace, or absolute. One that leaves the workspace, by `..` or by
/// a symlink, is `OutsideWorkspace` unless the session has [`FileAccess::Sandbox`]. Permissions
/// apply as they do to the sandbox's user, who owns what is written.
///
/// Calls may run concurrently. None is ever run twice: when a reply is lost for good, the error is
/// `OutcomeUnknown`.
#[async_trait]
pub trait SandboxSession: Send + Sync {
    /// Its settings, its backend's capabilities and its reach.
    fn info(&self) -> &SessionInfo;

    /// Its handle and secrets. This is free, except that it starts a [`Sandbox`](crate::Sandbox).
    async fn identity(&self) -> Result<Identity>;

    /// Another session on the same sandbox, whose file calls reach as far as `access`.
    fn with_file_access(&self, access: FileAccess) -> Arc<dyn SandboxSession>;

    /// Starts a command. A missing `cwd` is `NotFound`; a program that cannot start is exit code
    /// 127 or 126, with the reason on stderr.
    ///
    /// A timeout, a kill or a drop ends its whole process tree, and nothing else. When it exits by
    /// itself that is reported at once, and its background children live on.
    async fn spawn_with(&self, launch: Launch) -> Result<Process>;

    /// Describes `path`. The entry's name is `path` as given.
    async fn stat(&self, path: &SandboxPath, symlinks: Symlinks) -> Result<DirEntry>;

    /// A folder's entries, hidden ones included, sorted by the bytes of their names.
    async fn read_dir(&self, path: &SandboxPath) -> Result<Vec<DirEntry>>;

    /// Streams a regular file, or a range of it. A FIFO, socket or device is `InvalidInput`.
    async fn read_stream(&self, path: &SandboxPath, options: ReadOptions) -> Result<ByteStream>;

    /// Streams bytes into a file, which appears whole when the stream ends, as with
    /// [`Change::Write`](crate::Change::Write). If the stream fails or the call is dropped, the
    /// file stays as it was.
    async fn write_stream(
        &self,
        path: &SandboxPath,
        content: ByteStream,
        options: WriteOptions,
    ) -> Result<()>;

    /// Makes changes in order, all or none, if their conditions hold.
    async fn apply_changes(&self, changes: ChangeSet) -> Result<()>;

    /// The backend's side of [`read_files`](SessionExt::read_files), which has checked the number
    /// of paths. A file that would take the call past [`READ_FILES_BYTES`] is `LimitExceeded`.
    async fn read_many(&self, paths: &[SandboxPath]) -> Result<Vec<Result<Bytes>>> {
        let (mut files, mut room) = (Vec::new(), READ_FILES_BYTES);
        for path in paths {
            let file = async {
                collect(self.read_stream(path, ReadOptions::default().max_size(room)).await?, room)
                    .await
            };
            match file.await {
                Err(error) if is_fatal(&error) => return Err(error),
                file => files.push(file.inspect(|bytes| room -= bytes.len() as u64)),
            }
        }
        Ok(files)
    }

    /// One page of all that is below a folder.
    async fn walk_with(&self, path: &SandboxPath, options: WalkOptions) -> Result<Walk> {
        let path = path.clone();
        remote_fs::run(self, move |workspace| workspace.walk(&path, &options)).await
    }

    /// The paths that match a pattern, in which `*` stays within a name and `**` spans folders.
    async fn glob_with(&self, pattern: &str, options: GlobOptions) -> Result<Glob> {
        let pattern = pattern.to_owned();
        remote_fs::run(self, move |workspace| workspace.glob(&pattern, &options)).await
    }

    /// The lines that match a regular expression, in the syntax of the `regex` crate.
    async fn search_with(&self, pattern: &str, options: SearchOptions) -> Result<Search> {
        let pattern = pattern.to_owned();
        remote_fs::run(self, move |workspace| workspace.search(&pattern, &options)).await
    }

    /// The workspace as a content-addressed tree, which checkpoints are built on.
    async fn scan(&self, options: ScanOptions) -> Result<Scan> {
        remote_fs::run(self, move |workspace| workspace.scan(&options, &ScanCache::default())).await
    }

    /// The backend's side of [`ProcessExt`](crate::ProcessExt).
    async fn process_manager(&self) -> Result<Arc<dyn ProcessManager>> {
        Err(self.info().capabilities.refusal(Feature::ManagedProcesses))
    }

    /// Connects to a TCP port on the sandbox's loopback, whatever its network. If nothing listens,
    /// the error is `ConnectionRefused`.
    async fn connect_port(&self, _port: u16) -> Result<PortStream> {
        Err(self.info().capabilities.refusal(Feature::Ports))
    }
}

/// Whether an error is about the sandbox, rather than about one path in it.
fn is_fatal(error: &SandboxError) -> bool {
    use ErrorKind::{OutcomeUnknown, Protocol, SandboxNotFound, TimedOut, Unavailable};
    matches!(error.kind(), SandboxNotFound | Unavailable | OutcomeUnknown | Protocol | TimedOut)
}
