//! The calls that a file system must supply.
//!
//! Every path given to them is absolute and already resolved: it has no `.` or `..`, and no symlink
//! before its last name. None of them follows a symlink.

use std::io::{self, Read, Seek, Write};

use crate::{FileType, Metadata, SandboxPath};

/// An open regular file.
pub trait FileReader: Read + Seek + Send {}

impl<T: Read + Seek + Send> FileReader for T {}

/// Identifies one version of a file in a way that a program cannot set back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stamp {
    /// The inode number.
    pub inode: u64,
    /// The status change time, in nanoseconds since the Unix epoch.
    pub changed_nanos: i64,
}

impl Stamp {
    /// A stamp from `st_ino` and `st_ctim`.
    pub fn new(inode: u64, changed_nanos: i64) -> Self {
        Self { inode, changed_nanos }
    }
}

/// The result of `lstat`.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Node {
    /// What callers see.
    pub metadata: Metadata,
    /// Lets a scan skip an unchanged file. Without one, the file is hashed every time.
    pub stamp: Option<Stamp>,
}

impl Node {
    /// A node with no stamp.
    pub fn new(metadata: Metadata) -> Self {
        Self { metadata, stamp: None }
    }

    crate::setters!(stamp: some Stamp);
}

/// A file system that can be read. Paths are absolute and resolved, and no call follows a symlink.
pub trait ReadFs: Send + Sync {
    /// `lstat`.
    fn stat(&self, path: &SandboxPath) -> io::Result<Node>;

    /// `readlink`.
    fn read_link(&self, path: &SandboxPath) -> io::Result<SandboxPath>;

    /// A folder's names with their `lstat`, in any order.
    fn list(&self, path: &SandboxPath) -> io::Result<Vec<(SandboxPath, Node)>>;

    /// Opens a regular file. It must not block on anything else.
    fn open(&self, path: &SandboxPath) -> io::Result<Box<dyn FileReader>>;

    /// A folder's names with only their types, where that is cheaper than [`list`](Self::list).
    fn list_types(&self, path: &SandboxPath) -> io::Result<Vec<(SandboxPath, FileType)>> {
        let entries = self.list(path)?.into_iter();
        Ok(entries.map(|(name, node)| (name, node.metadata.file_type)).collect())
    }

    /// How many threads a search or a scan may use.
    fn parallelism(&self) -> usize {
        1
    }

    /// The time on the clock that makes [`Stamp`]s, in nanoseconds since the Unix epoch.
    fn now_nanos(&self) -> Option<i64> {
        None
    }
}

/// A file system that can be changed. Modes are exact: no umask applies.
pub trait WriteFs: ReadFs {
    /// Creates a file that must not exist yet. Its bytes are all there once `flush` returns.
    fn create_file(&self, path: &SandboxPath, mode: u32) -> io::Result<Box<dyn Write + Send>>;

    /// `mkdir`.
    fn create_dir(&self, path: &SandboxPath, mode: u32) -> io::Result<()>;

    /// `symlink`.
    fn symlink(&self, target: &SandboxPath, path: &SandboxPath) -> io::Result<()>;

    /// `rename`. It may fail with [`io::ErrorKind::CrossesDevices`].
    fn rename(&self, from: &SandboxPath, to: &SandboxPath) -> io::Result<()>;

    /// `link`. It only keeps a replaced file for undoing, so a copy will do, and so will failing.
    fn hard_link(&self, from: &SandboxPath, to: &SandboxPath) -> io::Result<()>;

    /// `unlink`.
    fn remove_file(&self, path: &SandboxPath) -> io::Result<()>;

    /// `rmdir`.
    fn remove_dir(&self, path: &SandboxPath) -> io::Result<()>;

    /// `chmod`.
    fn set_mode(&self, path: &SandboxPath, mode: u32) -> io::Result<()>;

    /// `access(W_OK)`.
    fn check_writable(&self, path: &SandboxPath) -> io::Result<()>;
}
