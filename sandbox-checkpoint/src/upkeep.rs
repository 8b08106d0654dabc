//! Checking what a store holds, and freeing what nothing needs.

use std::collections::HashSet;

use sandbox_core::tree::Item;
use sandbox_core::{Digest, GcMode, GcOptions, Result};
use serde::Serialize;

use crate::compare::Delta;
use crate::forest::{Forest, empty};
use crate::objects::BATCH_COUNT;
use crate::storage::{Lock, OBJECTS, Role, digest_in, object_key};
use crate::{Checkpoint, Store};

/// What [`Store::gc`] did.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Collected {
    /// How many objects it removed.
    pub removed_objects: u64,
    /// The sum of their sizes.
    pub removed_bytes: u64,
    /// How many objects are left.
    pub kept_objects: u64,
    /// The sum of their sizes.
    pub kept_bytes: u64,
}

impl Store {
    /// Reads all of a checkpoint. The first missing or altered object is named in a `Corrupt` error.
    pub async fn verify(&self, checkpoint: &Checkpoint) -> Result<()> {
        let all = Forest::at(self, checkpoint).await?.compare(empty(), checkpoint.digest()).await?;
        self.check_blobs(all.iter().filter_map(Delta::new_blob).collect()).await
    }

    /// Removes the objects that no checkpoint or [record](crate::Record) needs.
    ///
    /// It waits for checkpoints that are being written, in any process, and new ones wait for it.
    /// If damage hides what something needs, it fails and removes nothing.
    pub async fn gc(&self) -> Result<Collected> {
        self.gc_with(GcOptions::default()).await
    }

    /// Like [`gc`](Self::gc), but it can be a dry run.
    pub async fn gc_with(&self, options: GcOptions) -> Result<Collected> {
        let lock = self.storage.lock(Role::Collector).await?;
        lock.during(async { self.sweep(&self.mark().await?, options.mode, &*lock).await }).await
    }

    async fn mark(&self) -> Result<HashSet<Digest>> {
        let kept = self.all_records().await?.into_iter().filter_map(|record| record.checkpoint);
        let roots = self.list().await?.into_iter().chain(kept);
        // A file can have the bytes of a tree, so being needed does not mean having been opened.
        let mut trees: HashSet<_> = roots.map(|checkpoint| checkpoint.digest()).collect();
        let (mut queue, mut files) = (Vec::from_iter(trees.iter().copied()), HashSet::new());
        while !queue.is_empty() {
            let batch = queue.split_off(queue.len().saturating_sub(64));
            for tree in self.read_trees(&batch).await? {
                queue.extend(tree.subtrees().filter(|digest| trees.insert(*digest)));
                files.extend(tree.entries().iter().filter_map(|entry| match entry.item {
                    Item::File { digest, .. } => Some(digest),
                    _ => None,
                }));
            }
        }
        files.extend(trees);
        Ok(files)
    }

    async fn sweep(
        &self,
        needed: &HashSet<Digest>,
        mode: GcMode,
        lock: &dyn Lock,
    ) -> Result<Collected> {
        let (mut report, mut garbage) = (Collected::default(), Vec::new());
        for (key, size) in self.storage.list(OBJECTS).await? {
            // Whatever else someone keeps here is not ours to remove.
            let Some(digest) = digest_in(&key).filter(|it| object_key(it) == key) else { continue };
            if needed.contains(&digest) {
                report.kept_objects += 1;
                report.kept_bytes += size;
            } else {
                report.removed_objects += 1;
                report.removed_bytes += size;
                garbage.push(key);
            }
        }
        if mode == GcMode::DryRun {
            return Ok(report);
        }
        for batch in garbage.chunks(BATCH_COUNT) {
            lock.check()?;
            self.storage.delete(batch.to_vec()).await?;
        }
        self.storage.tidy().await.map(|()| report)
    }
}
