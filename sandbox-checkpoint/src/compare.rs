//! Finds where two trees differ, opening only the folders that do.
//!
//! Every operation reaches paths through here, so this is where trees are held to the limits.

use std::cmp::Ordering;
use std::collections::HashSet;
use std::sync::Arc;

use sandbox_core::limits::{DEPTH, PATH_BYTES};
use sandbox_core::tree::{Item, Totals, Tree};
use sandbox_core::{Digest, ErrorKind, Result, SandboxError, SandboxPath};

use crate::error::exceeded;
use crate::forest::{Forest, empty};
use crate::objects::Blob;

/// The most bytes of paths and symlink targets in one comparison.
pub(crate) const PATHS_BYTES: usize = 256 << 20;

/// A path that differs. A folder differs if anything below it does.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Delta {
    pub(crate) path: SandboxPath,
    pub(crate) before: Option<Item>,
    pub(crate) after: Option<Item>,
}

impl Delta {
    pub(crate) fn old_blob(&self) -> Option<Blob> {
        Blob::of(&self.path, self.before.as_ref())
    }

    pub(crate) fn new_blob(&self) -> Option<Blob> {
        Blob::of(&self.path, self.after.as_ref())
    }

    pub(crate) fn was_folder(&self) -> bool {
        matches!(self.before, Some(Item::Directory { .. }))
    }

    pub(crate) fn is_folder(&self) -> bool {
        matches!(self.after, Some(Item::Directory { .. }))
    }

    fn weight(&self) -> usize {
        let target = |item: &Option<Item>| match item {
            Some(Item::Symlink { target }) => target.as_bytes().len(),
            _ => 0,
        };
        self.path.as_bytes().len() + target(&self.before) + target(&self.after)
    }
}

/// A folder as its parent describes it. Anything else counts as an empty one.
type Claim = (Digest, Totals);

fn claim(item: &Option<Item>) -> Claim {
    match *item {
        Some(Item::Directory { digest, totals, .. }) => (digest, totals),
        _ => (empty(), Totals::default()),
    }
}

impl Forest {
    /// Every path that differs, by name, each folder right before its entries.
    pub(crate) async fn compare(&mut self, from: Digest, to: Digest) -> Result<Vec<Delta>> {
        self.load(vec![from, to]).await?;
        let from = (from, self.tree(from).await?.totals());
        let mut level = vec![(SandboxPath::default(), from, (to, self.tree(to).await?.totals()))];
        let (mut deltas, mut bytes, mut depth) = (Vec::new(), 0, 0);
        while !level.is_empty() {
            depth += 1;
            self.load(level.iter().flat_map(|(_, from, to)| [from.0, to.0]).collect()).await?;
            for (folder, from, to) in std::mem::take(&mut level) {
                let (from, to) = (self.open(&folder, from).await?, self.open(&folder, to).await?);
                for delta in differences(&folder, &from, &to) {
                    bytes += delta.weight();
                    check_limits(&delta.path, depth, bytes)?;
                    if delta.was_folder() || delta.is_folder() {
                        let (from, to) = (claim(&delta.before), claim(&delta.after));
                        level.extend((from != to).then(|| (delta.path.clone(), from, to)));
                    }
                    deltas.push(delta);
                }
            }
        }
        deltas.sort_by(|a, b| a.path.components().cmp(b.path.components()));
        Ok(deltas)
    }

    /// Totals that are checked at each step down bound how many paths a few trees can spell.
    async fn open(&mut self, folder: &SandboxPath, (digest, totals): Claim) -> Result<Arc<Tree>> {
        let tree = self.tree(digest).await?;
        if tree.totals() != totals {
            let message = format!("the folder {folder} holds other totals than its parent says");
            return Err(SandboxError::new(ErrorKind::Corrupt, message));
        }
        Ok(tree)
    }
}

pub(crate) fn check_limits(path: &SandboxPath, depth: usize, bytes_so_far: usize) -> Result<()> {
    if depth > DEPTH || path.as_bytes().len() > PATH_BYTES {
        Err(exceeded(format!("{path:.80}… is over {DEPTH} deep or {PATH_BYTES} bytes long")))
    } else if bytes_so_far > PATHS_BYTES {
        Err(exceeded(format!("the paths take over {PATHS_BYTES} bytes")))
    } else {
        Ok(())
    }
}

fn differences<'a>(
    folder: &'a SandboxPath,
    from: &'a Tree,
    to: &'a Tree,
) -> impl Iterator<Item = Delta> {
    let (mut from, mut to) = (from.entries().iter().peekable(), to.entries().iter().peekable());
    let pairs = std::iter::from_fn(move || {
        let order = match (from.peek(), to.peek()) {
            (Some(before), Some(after)) => before.name.cmp(&after.name),
            (Some(_), None) => Ordering::Less,
            (None, _) => Ordering::Greater,
        };
        let (before, after) = (from.next_if(|_| order.is_le()), to.next_if(|_| order.is_ge()));
        Some((&before.or(after)?.name, before.map(|it| &it.item), after.map(|it| &it.item)))
    });
    pairs.filter(|(_, before, after)| before != after).map(|(name, before, after)| Delta {
        path: folder.join(name),
        before: before.cloned(),
        after: after.cloned(),
    })
}

/// Whether `path` is one of `places` or lies below one.
pub(crate) fn is_within(path: &SandboxPath, places: &HashSet<SandboxPath>) -> bool {
    !places.is_empty() && (places.contains(path) || above(path).any(|it| places.contains(&it)))
}

/// The folders above `path`, innermost first, down to the workspace's own empty path.
pub(crate) fn above(path: &SandboxPath) -> impl Iterator<Item = SandboxPath> + use<> {
    std::iter::successors(path.parent(), SandboxPath::parent)
}
