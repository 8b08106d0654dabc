//! Changes to files, as data.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::error::{Result, exceeded};
use crate::limits::{BATCH_BYTES, BATCH_CHANGES};
use crate::{Digest, SandboxPath};

/// One change. Those that make a name also make its missing parents, with mode `0o755`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Change {
    /// Replaces or creates a file in one step, through any symlink.
    Write {
        /// The file.
        path: SandboxPath,
        /// Its new bytes.
        content: Bytes,
        /// Its mode. By default an existing file keeps its own and a new one gets `0o644`.
        mode: Option<u32>,
    },
    /// Makes a folder. One that exists already is left as it is.
    CreateDir {
        /// The folder.
        path: SandboxPath,
    },
    /// Makes a symlink, or points an existing symlink elsewhere.
    Symlink {
        /// The link.
        path: SandboxPath,
        /// What it points to. This need not exist, or lie in the workspace.
        target: SandboxPath,
    },
    /// Removes a name. A symlink is removed, never followed.
    Remove {
        /// What to remove.
        path: SandboxPath,
        /// How much to remove.
        removal: Removal,
    },
    /// Moves a name as `rename(2)` does, and across mounts too.
    Rename {
        /// The present name.
        from: SandboxPath,
        /// The new name. A file or an empty folder there is replaced by one of its own kind.
        to: SandboxPath,
    },
    /// Sets permission bits, through any symlink.
    SetMode {
        /// The file or folder.
        path: SandboxPath,
        /// The bits, up to `0o7777`.
        mode: u32,
    },
}

impl Change {
    /// The path that the change starts from.
    pub fn path(&self) -> &SandboxPath {
        match self {
            Self::Write { path, .. }
            | Self::CreateDir { path }
            | Self::Symlink { path, .. }
            | Self::Remove { path, .. }
            | Self::Rename { from: path, .. }
            | Self::SetMode { path, .. } => path,
        }
    }

    /// What it counts against [`BATCH_BYTES`].
    pub fn weight(&self) -> usize {
        let payload = match self {
            Self::Write { content, .. } => content.len(),
            Self::Symlink { target: other, .. } | Self::Rename { to: other, .. } => {
                other.as_bytes().len()
            }
            _ => 0,
        };
        self.path().as_bytes().len() + payload
    }
}

/// How much [`Change::Remove`] removes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Removal {
    /// A file, a symlink or an empty folder, which must exist.
    Entry,
    /// Anything, with all that is in it. It must exist.
    Tree,
    /// Like [`Tree`](Self::Tree), but nothing there is no error.
    TreeIfPresent,
}

/// What a path must hold for a change to go ahead.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Expect {
    /// Nothing, not even a dangling symlink.
    Absent,
    /// A file with this hash, through any symlink.
    Content(Digest),
    /// A symlink with this target.
    Symlink(SandboxPath),
}

/// A path and what it must hold.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Condition {
    /// The path.
    pub path: SandboxPath,
    /// What it must hold.
    pub expect: Expect,
}

/// Changes that are made in order, all or none, if every condition holds beforehand.
///
/// No other file call's change comes between the check and the last change. A command running in
/// the sandbox is not held back, and can see the changes arrive one by one.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ChangeSet {
    /// What must hold first. Otherwise the error is `Conflict`.
    pub conditions: Vec<Condition>,
    /// What to do.
    pub changes: Vec<Change>,
}

impl ChangeSet {
    /// An empty set.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a condition.
    #[must_use]
    pub fn expect(mut self, path: impl Into<SandboxPath>, expect: Expect) -> Self {
        self.conditions.push(Condition { path: path.into(), expect });
        self
    }

    /// Adds a change.
    #[must_use]
    pub fn change(mut self, change: Change) -> Self {
        self.changes.push(change);
        self
    }

    /// Adds a [`Change::Write`] with the default mode.
    #[must_use]
    pub fn write(self, path: impl Into<SandboxPath>, content: impl Into<Bytes>) -> Self {
        self.change(Change::Write { path: path.into(), content: content.into(), mode: None })
    }

    /// Fails if the set is past [`BATCH_CHANGES`] or [`BATCH_BYTES`].
    pub fn check_limits(&self) -> Result<()> {
        let count = self.changes.len() + self.conditions.len();
        if count > BATCH_CHANGES {
            return Err(exceeded(format!(
                "a batch holds at most {BATCH_CHANGES} changes and conditions, not {count}"
            )));
        }
        let bytes: usize = self.changes.iter().map(Change::weight).sum();
        if bytes > BATCH_BYTES {
            return Err(exceeded(format!(
                "a batch holds at most {BATCH_BYTES} bytes, not {bytes}; stream large files"
            )));
        }
        Ok(())
    }
}

impl From<Change> for ChangeSet {
    fn from(change: Change) -> Self {
        Self::new().change(change)
    }
}

impl FromIterator<Change> for ChangeSet {
    fn from_iter<I: IntoIterator<Item = Change>>(changes: I) -> Self {
        Self { conditions: Vec::new(), changes: changes.into_iter().collect() }
    }
}

/// How a streamed write lands.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct WriteOptions {
    /// The file's mode. By default an existing file keeps its own and a new one gets `0o644`.
    pub mode: Option<u32>,
    /// What the path must hold once all bytes have arrived. Otherwise the error is `Conflict`.
    pub expect: Option<Expect>,
}

impl WriteOptions {
    crate::setters!(mode: some u32, expect: some Expect);
}
