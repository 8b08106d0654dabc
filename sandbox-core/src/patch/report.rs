//! What a patch did.

use std::fmt;

use serde::Serialize;

use crate::SandboxPath;

/// What a patch did. `Display` gives a line for each file, such as `M a.txt (+1 -1)`, and its notes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct PatchReport {
    /// One entry for each section of the patch, in its order.
    pub files: Vec<PatchedFile>,
}

/// What a patch did to one file.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct PatchedFile {
    /// The file, by its new name if it has one.
    pub path: SandboxPath,
    /// What happened to it.
    #[serde(flatten)]
    pub action: FileAction,
    /// How many lines its hunks add.
    pub added: usize,
    /// How many lines its hunks remove.
    pub removed: usize,
    /// Where a hunk was not taken at its word: it matched loosely, fitted in several places, or
    /// was miscounted.
    pub notes: Vec<String>,
}

/// What happened to a file.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "action", rename_all = "snake_case")]
#[non_exhaustive]
pub enum FileAction {
    /// It is new.
    Added,
    /// Its content, mode or link target changed.
    Modified,
    /// It is gone.
    Deleted,
    /// It was moved, and perhaps changed.
    Renamed {
        /// Its old name.
        from: SandboxPath,
    },
    /// It is a copy, perhaps changed.
    Copied {
        /// The original.
        from: SandboxPath,
    },
}

impl fmt::Display for PatchReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.files.iter().try_for_each(|file| writeln!(f, "{file}"))
    }
}

impl fmt::Display for PatchedFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { path, action, added, removed, notes } = self;
        match action {
            FileAction::Added => write!(f, "A {path}")?,
            FileAction::Modified => write!(f, "M {path}")?,
            FileAction::Deleted => write!(f, "D {path}")?,
            FileAction::Renamed { from } => write!(f, "R {from} -> {path}")?,
            FileAction::Copied { from } => write!(f, "C {from} -> {path}")?,
        }
        if added + removed > 0 {
            write!(f, " (+{added} -{removed})")?;
        }
        notes.iter().try_for_each(|note| write!(f, "\n  note: {note}"))
    }
}
