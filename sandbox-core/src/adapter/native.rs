//! File operations that a backend does better than a command.

use async_trait::async_trait;
use bytes::Bytes;

use crate::{Metadata, Result, SandboxPath};

/// The result of a native operation, or `None` to leave this call to a command.
pub type Native<T> = Option<Result<T>>;

/// Replaces any of the steps that the adapter builds file calls from. The rest stay commands.
///
/// Every path is absolute, already confined, and has no symlink before its last name, so
/// confinement, atomic writes and rollback hold whichever steps are replaced. No step follows a
/// symlink, and each acts as the sandbox's user.
#[async_trait]
pub trait NativeFiles: Send + Sync {
    /// `lstat`.
    async fn stat(&self, _path: &SandboxPath) -> Native<Metadata> {
        None
    }

    /// A folder's names with their `lstat`, in any order.
    async fn list(&self, _path: &SandboxPath) -> Native<Vec<(SandboxPath, Metadata)>> {
        None
    }

    /// `readlink`.
    async fn read_link(&self, _path: &SandboxPath) -> Native<SandboxPath> {
        None
    }

    /// `length` bytes of a regular file from `offset` on, or fewer at its end.
    async fn read(&self, _path: &SandboxPath, _offset: u64, _length: u64) -> Native<Bytes> {
        None
    }

    /// Makes an empty file with mode `0o600`. If anything is there, the error is `AlreadyExists`.
    async fn create_file(&self, _path: &SandboxPath) -> Native<()> {
        None
    }

    /// Adds bytes to the end of a file.
    async fn append(&self, _path: &SandboxPath, _bytes: Bytes) -> Native<()> {
        None
    }

    /// `mkdir`, with exactly this mode.
    async fn create_dir(&self, _path: &SandboxPath, _mode: u32) -> Native<()> {
        None
    }

    /// Makes a symlink at `path`.
    async fn symlink(&self, _path: &SandboxPath, _target: &SandboxPath) -> Native<()> {
        None
    }

    /// `rename`, and across mounts too.
    async fn rename(&self, _from: &SandboxPath, _to: &SandboxPath) -> Native<()> {
        None
    }

    /// `unlink`.
    async fn remove_file(&self, _path: &SandboxPath) -> Native<()> {
        None
    }

    /// `rmdir`.
    async fn remove_dir(&self, _path: &SandboxPath) -> Native<()> {
        None
    }

    /// `chmod`.
    async fn set_mode(&self, _path: &SandboxPath, _mode: u32) -> Native<()> {
        None
    }
}
