//! The everyday calls.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use tracing::{Instrument, field};

use crate::copy::{INLINE_BYTES, copy_in, copy_out};
use crate::error::Context;
use crate::limits::{READ_FILE_BYTES, READ_FILES_PATHS};
use crate::{
    ByteStream, Change, Command, CopyOptions, CopyReport, DirEntry, ErrorKind, Glob, GlobOptions,
    Metadata,
};
use crate::{
    Output, Process, ReadOptions, Removal, Result, SandboxError, SandboxPath, SandboxSession,
    Search,
};
use crate::{SearchOptions, Stdin, Symlinks, Walk, WalkOptions, WriteOptions};

/// Conveniences that every [`SandboxSession`] has.
#[async_trait]
pub trait SessionExt: SandboxSession {
    /// This session as a value that can be kept or sent to another task.
    fn to_shared(&self) -> Arc<dyn SandboxSession> {
        self.with_file_access(self.info().file_access)
    }

    /// Runs a line in the manifest's shell, in `working_dir` or else the workspace.
    async fn exec_command(&self, command: &str, working_dir: Option<&str>) -> Result<Output> {
        self.exec(working_dir.into_iter().fold(Command::shell(command), Command::cwd)).await
    }

    /// Runs a command to its end. A bad exit, a signal, a timeout and an out-of-memory kill are
    /// all `Ok`. Dropping the future kills the command's process tree.
    async fn exec(&self, mut command: Command) -> Result<Output> {
        // The command's text may hold anything, so it stays out of traces.
        let span = tracing::debug_span!("exec", sandbox = field::Empty, status = field::Empty);
        let run = async {
            // Nobody could write to it.
            command.stdin.take_if(|stdin| *stdin == Stdin::Piped);
            let process =
                spawn(self, &command, Some(self.info().settings.command_timeout())).await?;
            let identity = self.identity().await?;
            span.record("sandbox", identity.handle.as_str());
            let output = process.output(command.output_limit).await?;
            span.record("status", field::debug(output.status));
            Ok(Output { secrets: identity.secrets, ..output })
        };
        run.instrument(span.clone())
            .await
            .map_err(|error: SandboxError| error.with_operation("exec"))
    }

    /// Starts a command and streams its output, with no timeout unless the command has one.
    async fn spawn(&self, command: Command) -> Result<Process> {
        let span = tracing::debug_span!("spawn", sandbox = field::Empty);
        let spawned = async {
            let process = spawn(self, &command, None).await?;
            span.record("sandbox", self.identity().await?.handle.as_str());
            Ok(process)
        };
        spawned
            .instrument(span.clone())
            .await
            .map_err(|error: SandboxError| error.with_operation("spawn"))
    }

    /// A whole file, of up to [`READ_FILE_BYTES`].
    async fn read_file(&self, path: impl Into<SandboxPath> + Send) -> Result<Vec<u8>> {
        let options = ReadOptions::default().max_size(READ_FILE_BYTES);
        read(self, &path.into(), options, "read_file").await
    }

    /// A whole file that must be UTF-8.
    async fn read_text(&self, path: impl Into<SandboxPath> + Send) -> Result<String> {
        let path = path.into();
        let text = String::from_utf8(self.read_file(&path).await?);
        text.map_err(|error| SandboxError::invalid("not UTF-8").with_source(error.utf8_error()))
            .during("read_text", path)
    }

    /// Up to `length` bytes from `offset` on, in a file of any size.
    async fn read_range(
        &self,
        path: impl Into<SandboxPath> + Send,
        offset: u64,
        length: u64,
    ) -> Result<Vec<u8>> {
        read(self, &path.into(), ReadOptions::default().offset(offset).length(length), "read_range")
            .await
    }

    /// Many small files, each with its own result: up to [`READ_FILES_PATHS`] of them, and
    /// [`READ_FILES_BYTES`](crate::limits::READ_FILES_BYTES) in all.
    async fn read_files(&self, paths: &[SandboxPath]) -> Result<Vec<Result<Bytes>>> {
        let files = match paths.len() {
            ..=READ_FILES_PATHS => self.read_many(paths).await,
            _ => Err(SandboxError::exceeded(format!(
                "one call reads at most {READ_FILES_PATHS} files"
            ))),
        };
        files.map_err(|error| error.with_operation("read_files"))
    }

    /// Replaces or creates a file in one step. It creates parents, goes through symlinks, and keeps
    /// an existing file's mode.
    async fn write_file(
        &self,
        path: impl Into<SandboxPath> + Send,
        content: impl AsRef<[u8]> + Send,
    ) -> Result<()> {
        let (path, content) = (path.into(), Bytes::copy_from_slice(content.as_ref()));
        if content.len() <= INLINE_BYTES {
            return change(self, Change::Write { path, content, mode: None }, "write_file").await;
        }
        let content = stream::iter([Ok(content)]).boxed();
        self.write_stream(&path, content, WriteOptions::default()).await.during("write_file", path)
    }

    /// A folder's entries, hidden ones included, sorted by name.
    async fn list_dir(&self, path: impl Into<SandboxPath> + Send) -> Result<Vec<DirEntry>> {
        let path = path.into();
        self.read_dir(&path).await.during("list_dir", path)
    }

    /// Describes what is at `path`, through any symlink.
    async fn metadata(&self, path: impl Into<SandboxPath> + Send) -> Result<Metadata> {
        let path = path.into();
        Ok(self.stat(&path, Symlinks::Follow).await.during("metadata", path)?.metadata)
    }

    /// Describes what is at `path`, even if that is a symlink.
    async fn symlink_metadata(&self, path: impl Into<SandboxPath> + Send) -> Result<Metadata> {
        let path = path.into();
        Ok(self.stat(&path, Symlinks::Keep).await.during("symlink_metadata", path)?.metadata)
    }

    /// Whether anything is at `path`, even a dangling symlink.
    async fn exists(&self, path: impl Into<SandboxPath> + Send) -> Result<bool> {
        match self.symlink_metadata(path).await {
            Err(error)
                if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) =>
            {
                Ok(false)
            }
            found => found.map(|_| true),
        }
    }

    /// A symlink's target.
    async fn read_link(&self, path: impl Into<SandboxPath> + Send) -> Result<SandboxPath> {
        let path = path.into();
        let target = self.stat(&path, Symlinks::Keep).await.map(|entry| entry.target);
        target
            .and_then(|target| target.ok_or_else(|| SandboxError::invalid("not a symbolic link")))
            .during("read_link", path)
    }

    /// Makes a folder and its parents. One that exists already is fine.
    async fn create_dir(&self, path: impl Into<SandboxPath> + Send) -> Result<()> {
        change(self, Change::CreateDir { path: path.into() }, "create_dir").await
    }

    /// Removes a file, a symlink or an empty folder.
    async fn remove(&self, path: impl Into<SandboxPath> + Send) -> Result<()> {
        change(self, Change::Remove { path: path.into(), removal: Removal::Entry }, "remove").await
    }

    /// Removes what is at `path`, with all that is in it. Symlinks are not followed.
    async fn remove_all(&self, path: impl Into<SandboxPath> + Send) -> Result<()> {
        change(self, Change::Remove { path: path.into(), removal: Removal::Tree }, "remove_all")
            .await
    }

    /// Moves a file or folder, replacing a file or an empty folder at `to`.
    async fn rename(
        &self,
        from: impl Into<SandboxPath> + Send,
        to: impl Into<SandboxPath> + Send,
    ) -> Result<()> {
        change(self, Change::Rename { from: from.into(), to: to.into() }, "rename").await
    }

    /// Makes a symlink at `path` that points to `target`.
    async fn symlink(
        &self,
        path: impl Into<SandboxPath> + Send,
        target: impl Into<SandboxPath> + Send,
    ) -> Result<()> {
        change(self, Change::Symlink { path: path.into(), target: target.into() }, "symlink").await
    }

    /// Sets permission bits, such as `0o755`.
    async fn set_mode(&self, path: impl Into<SandboxPath> + Send, mode: u32) -> Result<()> {
        change(self, Change::SetMode { path: path.into(), mode }, "set_mode").await
    }

    /// [`walk_with`](SandboxSession::walk_with) the defaults.
    async fn walk(&self, path: impl Into<SandboxPath> + Send) -> Result<Walk> {
        let path = path.into();
        self.walk_with(&path, WalkOptions::default()).await.during("walk", path)
    }

    /// [`glob_with`](SandboxSession::glob_with) the defaults.
    async fn glob(&self, pattern: &str) -> Result<Glob> {
        self.glob_with(pattern, GlobOptions::default()).await.during("glob", pattern)
    }

    /// [`search_with`](SandboxSession::search_with) the defaults.
    async fn search(&self, pattern: &str) -> Result<Search> {
        self.search_with(pattern, SearchOptions::default()).await.during("search", pattern)
    }

    /// Copies a host file to `path`, or merges a host folder's entries into the folder `path`.
    /// Symlinks inside the folder are copied as links. A failed copy can be repeated.
    async fn copy_in(
        &self,
        source: impl AsRef<Path> + Send,
        path: impl Into<SandboxPath> + Send,
        options: CopyOptions,
    ) -> Result<CopyReport> {
        let path = path.into();
        copy_in(&*self.to_shared(), source.as_ref(), &path, options).await.during("copy_in", path)
    }

    /// The reverse of [`copy_in`](Self::copy_in). Nothing is ever written outside `destination` or
    /// through a symlink in it, and setuid, setgid and sticky bits are dropped.
    async fn copy_out(
        &self,
        path: impl Into<SandboxPath> + Send,
        destination: impl AsRef<Path> + Send,
        options: CopyOptions,
    ) -> Result<CopyReport> {
        let path = path.into();
        copy_out(&*self.to_shared(), &path, destination.as_ref(), options)
            .await
            .during("copy_out", path)
    }
}

impl<S: SandboxSession + ?Sized> SessionExt for S {}

async fn spawn<S: SandboxSession + ?Sized>(
    session: &S,
    command: &Command,
    timeout: Option<Duration>,
) -> Result<Process> {
    let mut process = session.spawn_with(command.launch(session.info(), timeout)?).await?;
    if let Some(Stdin::Bytes(bytes)) = &command.stdin {
        process.feed(bytes.clone());
    }
    Ok(process)
}

async fn change<S: SandboxSession + ?Sized>(
    session: &S,
    change: Change,
    operation: &'static str,
) -> Result<()> {
    let path = change.path().clone();
    session.apply_changes(change.into()).await.during(operation, path)
}

async fn read<S: SandboxSession + ?Sized>(
    session: &S,
    path: &SandboxPath,
    options: ReadOptions,
    operation: &'static str,
) -> Result<Vec<u8>> {
    let limit = options.length.unwrap_or(u64::MAX).min(READ_FILE_BYTES);
    let bytes = async { collect(session.read_stream(path, options).await?, limit).await }.await;
    let bytes = bytes.map_err(|error| match error.kind() {
        ErrorKind::LimitExceeded => error
            .with_hint("stream a large file with read_stream or copy_out, or read a range of it"),
        _ => error,
    });
    bytes.map(Vec::from).during(operation, path)
}

/// Gathers a stream, which may be hostile and never end.
pub(crate) async fn collect(mut stream: ByteStream, limit: u64) -> Result<Bytes> {
    let mut bytes = Vec::new();
    while let Some(piece) = stream.try_next().await? {
        if (bytes.len() + piece.len()) as u64 > limit {
            return Err(SandboxError::exceeded(format!(
                "the file has more than the limit of {limit} bytes"
            )));
        }
        bytes.extend_from_slice(&piece);
    }
    Ok(bytes.into())
}
