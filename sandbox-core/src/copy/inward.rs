//! From the host into a sandbox.

use std::fs::Metadata;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use futures::{StreamExt, TryStreamExt, stream};
use ignore::WalkBuilder;
use ignore::gitignore::{Gitignore, GitignoreBuilder};
use tokio_util::io::ReaderStream;

use super::{BATCH_BYTES, BATCH_FILES, CopyOptions, CopyReport, INLINE_BYTES};
use crate::{
    Change, ChangeSet, IgnoreFiles, Result, SandboxError, SandboxPath, SandboxSession, WriteOptions,
};

/// Sends changes in order, many to a call.
pub(crate) struct Batcher<'a> {
    session: &'a dyn SandboxSession,
    changes: ChangeSet,
    bytes: usize,
}

impl<'a> Batcher<'a> {
    pub(crate) fn new(session: &'a dyn SandboxSession) -> Self {
        Self { session, changes: ChangeSet::new(), bytes: 0 }
    }

    pub(crate) async fn push(&mut self, change: Change) -> Result<()> {
        if self.bytes + change.weight() > BATCH_BYTES || self.changes.changes.len() >= BATCH_FILES {
            self.flush().await?;
        }
        match change {
            Change::Write { path, content, mode } if content.len() > BATCH_BYTES => {
                let options = mode.into_iter().fold(WriteOptions::default(), WriteOptions::mode);
                return self
                    .session
                    .write_stream(&path, stream::iter([Ok(content)]).boxed(), options)
                    .await;
            }
            change => {
                self.bytes += change.weight();
                self.changes.changes.push(change);
            }
        }
        Ok(())
    }

    pub(crate) async fn flush(&mut self) -> Result<()> {
        if self.changes.changes.is_empty() {
            return Ok(());
        }
        self.bytes = 0;
        self.session.apply_changes(std::mem::take(&mut self.changes)).await
    }
}

/// One thing on the host.
struct Item {
    source: PathBuf,
    relative: SandboxPath,
    metadata: Metadata,
}

pub(crate) async fn copy_in(
    session: &dyn SandboxSession,
    source: &Path,
    destination: &SandboxPath,
    options: CopyOptions,
) -> Result<CopyReport> {
    let (source, scope) = (source.to_owned(), options.clone());
    let (items, total) = tokio::task::spawn_blocking(move || list(&source, &scope)).await??;
    let (mut batch, mut report, mut folder_modes) =
        (Batcher::new(session), CopyReport::default(), Vec::new());
    for Item { source, relative, metadata } in items {
        let (path, mode) = (destination.join(&relative), metadata.permissions().mode() & 0o777);
        let failed = |error| SandboxError::host(&source, error);
        if metadata.is_dir() {
            // The destination itself may be the workspace, whose mode is not ours to change.
            if mode != 0o755 && !relative.is_empty() {
                folder_modes.push(Change::SetMode { path: path.clone(), mode });
            }
            batch.push(Change::CreateDir { path }).await?;
        } else if metadata.is_symlink() {
            let target = tokio::fs::read_link(&source).await.map_err(failed)?;
            batch
                .push(Change::Symlink { path, target: target.as_os_str().as_bytes().into() })
                .await?;
        } else if !metadata.is_file() {
            report.skipped.push(relative);
        } else {
            if metadata.len() <= INLINE_BYTES as u64 {
                let content = tokio::fs::read(&source).await.map_err(failed)?.into();
                batch.push(Change::Write { path, content, mode: Some(mode) }).await?;
            } else {
                batch.flush().await?;
                let file = tokio::fs::File::open(&source).await.map_err(failed)?;
                let (options, mut sent) = (options.clone(), report.bytes);
                let content = ReaderStream::with_capacity(file, INLINE_BYTES)
                    .map_err(move |error| SandboxError::host(&source, error))
                    .inspect_ok(move |piece| {
                        sent += piece.len() as u64;
                        options.report(sent, total);
                    });
                session
                    .write_stream(&path, content.boxed(), WriteOptions::default().mode(mode))
                    .await?;
            }
            report.files += 1;
            report.bytes += metadata.len();
            options.report(report.bytes, total);
        }
    }
    // Last and innermost first, so that a read-only folder still gets its entries.
    for change in folder_modes.into_iter().rev() {
        batch.push(change).await?;
    }
    batch.flush().await?;
    Ok(report)
}

pub(crate) fn exclusions(root: &Path, patterns: &[String]) -> Result<Gitignore> {
    let bad = |error: ignore::Error| SandboxError::invalid(format!("exclude: {error}"));
    let mut builder = GitignoreBuilder::new(root);
    for pattern in patterns {
        builder.add_line(None, pattern).map_err(bad)?;
    }
    builder.build().map_err(bad)
}

/// All that is to be copied, each folder before its entries, and the bytes in it.
fn list(source: &Path, options: &CopyOptions) -> Result<(Vec<Item>, u64)> {
    // The caller named this path, so a symlink here is followed. None below it is.
    let root = source.canonicalize().map_err(|error| SandboxError::host(source, error))?;
    let excluded = exclusions(&root, &options.exclude)?;
    let respect = options.ignore_files == IgnoreFiles::Respect;
    let mut walk = WalkBuilder::new(&root);
    walk.standard_filters(respect).hidden(false).git_global(false).require_git(false);
    walk.sort_by_file_name(Ord::cmp).filter_entry(move |entry| {
        let is_dir = entry.file_type().is_some_and(|kind| kind.is_dir());
        !(excluded.matched(entry.path(), is_dir).is_ignore()
            || (respect && entry.file_name() == ".git"))
    });
    let (mut items, mut total) = (Vec::new(), 0);
    for entry in walk.build() {
        let entry = entry.map_err(|error| {
            let kind = error.io_error().map_or(std::io::ErrorKind::Other, std::io::Error::kind);
            SandboxError::host(source, kind.into()).with_source(error)
        })?;
        let source = entry.into_path();
        let metadata =
            source.symlink_metadata().map_err(|error| SandboxError::host(&source, error))?;
        let relative = source.strip_prefix(&root).unwrap_or(&source).as_os_str().as_bytes().into();
        total += if metadata.is_file() { metadata.len() } else { 0 };
        items.push(Item { source, relative, metadata });
        options.admit(items.len(), total)?;
    }
    if items.first().is_some_and(|top| !top.metadata.is_file() && !top.metadata.is_dir()) {
        return Err(
            SandboxError::invalid("not a regular file or a folder").with_subject(source.display())
        );
    }
    Ok((items, total))
}
