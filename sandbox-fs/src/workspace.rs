//! A confined view of a file system, and the simple reads on it.

use std::io::{Read, Seek, SeekFrom};
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex};

use serde::{Deserialize, Serialize};

use crate::error::{Result, exceeded, invalid, on};
use crate::limits::{ENTRIES, RESULT_BYTES};
use crate::{DirEntry, FileAccess, FileReader, FileType, FsErrorKind, Metadata, ReadFs};
use crate::{SandboxPath, Symlinks};

/// Which bytes of a file to read. The default is all of them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ReadOptions {
    /// Where to start. Past the end there is nothing to read, which is no error.
    pub offset: u64,
    /// The most bytes to return.
    pub length: Option<u64>,
    /// Fail with `LimitExceeded`, before reading anything, if the whole file is larger than this.
    pub max_size: Option<u64>,
}

impl ReadOptions {
    crate::setters!(offset: u64, length: some u64, max_size: some u64);
}

/// The file calls of the contract, over any file system.
///
/// Clones share one write lock, so make one per sandbox and clone it for each session.
#[derive(Clone, Debug)]
pub struct Workspace<F> {
    pub(crate) fs: F,
    /// The workspace as the manifest names it.
    pub(crate) workdir: SandboxPath,
    /// The same folder with symlinks resolved.
    pub(crate) root: SandboxPath,
    pub(crate) access: FileAccess,
    pub(crate) writes: Arc<Writes>,
}

#[derive(Debug, Default)]
pub(crate) struct Writes {
    pub(crate) lock: Mutex<()>,
    pub(crate) scratch_names: AtomicU64,
}

impl<F: ReadFs> Workspace<F> {
    /// Confines `fs` to the absolute path `workdir`, whose symlinks are resolved now, once.
    pub fn new(fs: F, workdir: &SandboxPath) -> Result<Self> {
        let (top, access) = (SandboxPath::from("/"), FileAccess::Sandbox);
        let whole = Self { fs, workdir: top.clone(), root: top, access, writes: Arc::default() };
        let root = on(workdir, || whole.resolve(workdir, Symlinks::Follow))?.path;
        Ok(Self { workdir: workdir.clone(), root, access: FileAccess::Workspace, ..whole })
    }

    /// The same workspace with another reach.
    #[must_use]
    pub fn with_access(self, access: FileAccess) -> Self {
        Self { access, ..self }
    }

    /// Describes what is at `path`.
    pub fn metadata(&self, path: &SandboxPath, symlinks: Symlinks) -> Result<Metadata> {
        on(path, || self.resolve(path, symlinks)?.existing())
    }

    /// A symlink's target, as stored.
    pub fn read_link(&self, path: &SandboxPath) -> Result<SandboxPath> {
        on(path, || {
            let found = self.resolve(path, Symlinks::Keep)?;
            if !found.existing()?.is_symlink() {
                return Err(invalid("not a symbolic link"));
            }
            Ok(self.fs.read_link(&found.path)?)
        })
    }

    /// Opens part of a regular file. What is appended after this call is not read.
    pub fn read(
        &self,
        path: &SandboxPath,
        options: ReadOptions,
    ) -> Result<std::io::Take<Box<dyn FileReader>>> {
        on(path, || {
            let found = self.resolve(path, Symlinks::Follow)?;
            let size = regular(found.existing()?)?.size;
            if let Some(limit) = options.max_size.filter(|limit| size > *limit) {
                return Err(exceeded(format!(
                    "the file has {size} bytes, and the limit is {limit}"
                )));
            }
            // The path may be replaced between the look and the open, so ask the open file.
            let mut file = self.fs.open(&found.path)?;
            let size = file.seek(SeekFrom::End(0))?;
            let start = file.seek(SeekFrom::Start(options.offset.min(size)))?;
            Ok(file.take(size.saturating_sub(start).min(options.length.unwrap_or(u64::MAX))))
        })
    }

    /// A folder's entries, sorted by the bytes of their names.
    pub fn list_dir(&self, path: &SandboxPath) -> Result<Vec<DirEntry>> {
        on(path, || {
            let folder = self.folder(path)?;
            let mut nodes = self.fs.list(&folder)?;
            let bytes = nodes.iter().map(|(name, node)| listed_bytes(name, &node.metadata));
            if nodes.len() > ENTRIES || bytes.sum::<usize>() > RESULT_BYTES {
                return Err(exceeded(format!(
                    "{} entries are more than one listing holds; page through them with a walk",
                    nodes.len()
                )));
            }
            nodes.sort_unstable_by(|a, b| a.0.cmp(&b.0));
            let entries = nodes.into_iter().map(|(name, node)| DirEntry {
                target: self.target_of(&folder.join(&name), &node.metadata),
                name,
                metadata: node.metadata,
            });
            Ok(entries.collect())
        })
    }

    /// The real path of an existing folder.
    pub fn folder(&self, path: &SandboxPath) -> Result<SandboxPath> {
        on(path, || {
            let found = self.resolve(path, Symlinks::Follow)?;
            if !found.existing()?.is_dir() {
                return Err(FsErrorKind::NotADirectory.into());
            }
            Ok(found.path)
        })
    }

    pub(crate) fn target_of(&self, path: &SandboxPath, metadata: &Metadata) -> Option<SandboxPath> {
        metadata.is_symlink().then(|| self.fs.read_link(path).ok())?
    }

    /// A real path as results give it: relative inside the workspace, absolute outside.
    pub(crate) fn shown(&self, path: &SandboxPath) -> SandboxPath {
        path.strip_prefix(&self.root).unwrap_or_else(|| path.clone())
    }
}

/// What an entry counts against [`RESULT_BYTES`].
pub(crate) fn listed_bytes(path: &SandboxPath, metadata: &Metadata) -> usize {
    let target = if metadata.is_symlink() { metadata.size as usize } else { 0 };
    path.as_bytes().len().saturating_add(target)
}

pub(crate) fn regular(metadata: Metadata) -> Result<Metadata> {
    match metadata.file_type {
        FileType::File => Ok(metadata),
        FileType::Directory => Err(FsErrorKind::IsADirectory.into()),
        FileType::Symlink | FileType::Special => Err(invalid("not a regular file")),
    }
}
