//! From a sandbox to the host. Every name, size and link that arrives is hostile.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use futures::TryStreamExt;
use tempfile::NamedTempFile;
use tokio::io::AsyncWriteExt;
use tokio::task::spawn_blocking;

use super::{BATCH_BYTES, BATCH_FILES, CopyOptions, CopyReport, INLINE_BYTES};
use crate::{
    ErrorKind, FileType, ReadOptions, Result, SandboxError, SandboxPath, SandboxSession, Symlinks,
};
use crate::{SessionExt, WalkEntry, WalkOptions};

/// Bounds the memory that a listing of very long names can take.
const LISTING_BYTES: usize = 512 << 20;

/// A regular file to fetch.
#[derive(Clone)]
struct File {
    path: SandboxPath,
    destination: PathBuf,
    size: u64,
    mode: u32,
}

pub(crate) async fn copy_out(
    session: &dyn SandboxSession,
    source: &SandboxPath,
    destination: &Path,
    options: CopyOptions,
) -> Result<CopyReport> {
    let top = session.stat(source, Symlinks::Follow).await?.metadata;
    let (files, skipped) = if top.is_dir() {
        let entries = list(session, source, &options).await?;
        let (source, destination) = (source.clone(), destination.to_owned());
        spawn_blocking(move || lay_out(&source, &destination, entries)).await??
    } else {
        options.admit(1, top.size)?;
        let file = File {
            path: source.clone(),
            destination: destination.to_owned(),
            size: top.size,
            mode: top.mode,
        };
        (vec![file], Vec::new())
    };
    let total = files.iter().map(|file| file.size).sum();
    let mut report = CopyReport { files: files.len() as u64, bytes: 0, skipped };
    let (small, large): (Vec<_>, Vec<_>) =
        files.into_iter().partition(|file| file.size <= INLINE_BYTES as u64);
    let mut rest = &small[..];
    while !rest.is_empty() {
        let mut bytes = 0;
        let fits = |file: &&File| {
            bytes += file.size;
            bytes <= BATCH_BYTES as u64
        };
        let (batch, later) = rest.split_at(rest.iter().take(BATCH_FILES).take_while(fits).count());
        report.bytes += fetch_batch(session, batch.to_vec()).await?;
        options.admit(0, report.bytes)?;
        options.report(report.bytes, total);
        rest = later;
    }
    for file in large {
        let failed = |error| SandboxError::host(&file.destination, error);
        let mut content = session.read_stream(&file.path, ReadOptions::default()).await?;
        let scratch = scratch(&file).map_err(failed)?;
        let mut writer = tokio::fs::File::from_std(scratch.as_file().try_clone().map_err(failed)?);
        while let Some(piece) = content.try_next().await? {
            report.bytes += piece.len() as u64;
            options.admit(0, report.bytes)?;
            writer.write_all(&piece).await.map_err(failed)?;
            options.report(report.bytes, total);
        }
        writer.flush().await.map_err(failed)?;
        scratch.persist(&file.destination).map_err(|error| failed(error.error))?;
    }
    Ok(report)
}

async fn list(
    session: &dyn SandboxSession,
    source: &SandboxPath,
    options: &CopyOptions,
) -> Result<Vec<WalkEntry>> {
    let mut scope =
        WalkOptions::default().exclude(&options.exclude).ignore_files(options.ignore_files);
    let (mut entries, mut bytes, mut names) = (Vec::new(), 0_u64, 0);
    loop {
        let page = session.walk_with(source, scope.clone()).await?;
        if let Some(folder) = page.unreadable.first() {
            return Err(SandboxError::new(
                ErrorKind::PermissionDenied,
                "the folder cannot be listed",
            )
            .with_subject(folder)
            .with_hint("exclude it, or make it readable"));
        }
        for entry in &page.entries {
            bytes = bytes.saturating_add(entry.metadata.size);
            names += entry.path.as_bytes().len()
                + entry.target.as_ref().map_or(0, |target| target.as_bytes().len());
        }
        scope.start_after = page.entries.last().map(|entry| entry.path.clone());
        entries.extend(page.entries);
        options.admit(entries.len(), bytes)?;
        if names > LISTING_BYTES {
            return Err(SandboxError::exceeded(format!(
                "the tree's names take more than {LISTING_BYTES} bytes"
            )));
        }
        match (page.truncated, &scope.start_after) {
            (false, _) => return Ok(entries),
            (true, None) => {
                return Err(SandboxError::new(ErrorKind::Protocol, "a walk made no progress"));
            }
            (true, Some(_)) => {}
        }
    }
}

/// Makes the folders and symlinks, and returns the files to fetch and what was skipped.
///
/// An entry is accepted only directly inside a folder that this call has itself made or found to be
/// a real folder, and no folder is ever replaced. So no path passes through a symlink.
fn lay_out(
    source: &SandboxPath,
    root: &Path,
    entries: Vec<WalkEntry>,
) -> Result<(Vec<File>, Vec<SandboxPath>)> {
    fs::create_dir_all(root).map_err(|error| SandboxError::host(root, error))?;
    let mut folders = HashSet::from([SandboxPath::default()]);
    let (mut files, mut skipped) = (Vec::new(), Vec::new());
    for WalkEntry { path, metadata, target, .. } in entries {
        let plain = path
            .as_bytes()
            .split(|byte| *byte == b'/')
            .all(|name| SandboxPath::from(name).is_plain_name());
        if !plain || !path.parent().is_some_and(|parent| folders.contains(&parent)) {
            return Err(SandboxError::new(
                ErrorKind::Protocol,
                "the sandbox listed a path outside the tree",
            )
            .with_subject(path));
        }
        let destination = root.join(OsStr::from_bytes(path.as_bytes()));
        let failed = |error| SandboxError::host(&destination, error);
        let present = destination.symlink_metadata().ok();
        match (metadata.file_type, target) {
            (FileType::Directory, _) => {
                make_folder(&destination, present, metadata.mode).map_err(failed)?;
                folders.insert(path);
            }
            (FileType::Symlink, Some(target)) => {
                present.map_or(Ok(()), |_| fs::remove_file(&destination)).map_err(failed)?;
                std::os::unix::fs::symlink(OsStr::from_bytes(target.as_bytes()), &destination)
                    .map_err(failed)?;
            }
            (FileType::File, _) => {
                files.push(File {
                    path: source.join(&path),
                    destination,
                    size: metadata.size,
                    mode: metadata.mode,
                });
            }
            _ => skipped.push(path),
        }
    }
    Ok((files, skipped))
}

fn make_folder(path: &Path, present: Option<fs::Metadata>, mode: u32) -> io::Result<()> {
    match present {
        Some(found) if found.is_dir() => return Ok(()),
        Some(found) if found.is_symlink() => fs::remove_file(path)?,
        _ => {}
    }
    fs::create_dir(path)?;
    // Its owner can always fill it and remove it again.
    fs::set_permissions(path, Permissions::from_mode(mode & 0o777 | 0o700))
}

async fn fetch_batch(session: &dyn SandboxSession, files: Vec<File>) -> Result<u64> {
    let paths: Vec<_> = files.iter().map(|file| file.path.clone()).collect();
    let contents = session.read_files(&paths).await?;
    let write = move || {
        let sizes = files.iter().zip(contents).map(|(file, content)| {
            let content = content?;
            let save = || {
                let mut scratch = scratch(file)?;
                scratch.write_all(&content)?;
                scratch.persist(&file.destination).map_err(|error| error.error)
            };
            save().map_err(|error| SandboxError::host(&file.destination, error))?;
            Ok(content.len() as u64)
        });
        sizes.sum()
    };
    spawn_blocking(write).await?
}

/// A file beside the destination. Renaming it there replaces a symlink rather than following it.
fn scratch(file: &File) -> io::Result<NamedTempFile> {
    let folder = file.destination.parent().filter(|folder| !folder.as_os_str().is_empty());
    let scratch = NamedTempFile::with_prefix_in(
        sandbox_fs::SCRATCH_PREFIX,
        folder.unwrap_or(Path::new(".")),
    )?;
    scratch.as_file().set_permissions(Permissions::from_mode(file.mode & 0o777))?;
    Ok(scratch)
}
