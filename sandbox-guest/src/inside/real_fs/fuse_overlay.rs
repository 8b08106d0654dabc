//! Workarounds for fuse-overlayfs, which can forget that a name hides one of the image's.

use std::io;

use rustix::fs;
use sandbox_fs::{SCRATCH_PREFIX, SandboxPath};

use super::{at, now_nanos, stat_in, unlink};

const FUSE_MAGIC: fs::FsWord = 0x6573_5546;

#[derive(Clone, Copy)]
pub(super) struct FuseOverlay {
    /// Every file of the image is older than this.
    started_nanos: i64,
}

impl FuseOverlay {
    pub(super) fn detect() -> Option<Self> {
        let is_fuse = fs::statfs("/").is_ok_and(|root| root.f_type == FUSE_MAGIC);
        is_fuse.then(|| Self { started_nanos: now_nanos() })
    }

    /// Renaming a folder that replaced one of the image's brings the old one back. Moving it entry
    /// by entry does not, and that is what the caller does on `CrossesDevices`.
    pub(super) fn before_rename(self, from: &SandboxPath) -> io::Result<()> {
        if may_hide_image(from) && at(from, stat_in)?.metadata.is_dir() {
            return Err(io::ErrorKind::CrossesDevices.into());
        }
        Ok(())
    }

    pub(super) fn after_rename(self, from: &SandboxPath, to: &SandboxPath) {
        // After a move between folders, the mere look leaves the driver with a stale entry.
        if from.parent() == to.parent() {
            self.keep_absent(from);
        }
    }

    /// When a file that was renamed over one of the image's goes, the image's comes back. Its age
    /// tells it from one that a command has just made, and a second removal is final.
    pub(super) fn keep_absent(self, path: &SandboxPath) {
        let is_images = || {
            let stamp = at(path, stat_in).ok().and_then(|node| node.stamp);
            stamp.is_some_and(|stamp| stamp.changed_nanos < self.started_nanos)
        };
        if may_hide_image(path) && is_images() {
            let _ = unlink(path);
        }
    }
}

/// The image has no scratch names.
fn may_hide_image(path: &SandboxPath) -> bool {
    !path.file_name().is_some_and(|name| name.starts_with(SCRATCH_PREFIX.as_bytes()))
}
