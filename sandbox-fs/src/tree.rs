//! A workspace as content-addressed [`Tree`] objects, one for each folder.
//!
//! [`Workspace::scan`](crate::Workspace::scan) hashes a workspace where it lives, and returns only
//! the trees that the caller lacks. Equal workspaces have equal root digests on every backend.

mod cache;
mod object;
mod report;
mod scan;
#[cfg(test)]
mod tests;

pub use cache::ScanCache;
pub use object::{Entry, Item, Totals, Tree};
pub use report::{Scan, ScanOptions, SkipReason, Skipped};

/// The most files, folders and symlinks below one root.
pub const MAX_ENTRIES: u64 = 2_000_000;
/// The most bytes in one encoded [`Tree`], and in the trees of one [`Scan`].
pub const MAX_TREE_BYTES: usize = 32 << 20;
/// The most paths that [`Scan::skipped`] names.
pub const MAX_SKIPPED: usize = 1_000;
