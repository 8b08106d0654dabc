//! Freeing what is ours and over.

use std::collections::BTreeSet;
use std::time::SystemTime;

use futures::{StreamExt, TryStreamExt, stream};
use sandbox_core::{ErrorKind, Garbage, GcMode, GcOptions, Manifest, Result, Retention};

use crate::api::{CONFIG_MAPS, PODS};
use crate::client::Inner;
use crate::error::unless;
use crate::pod::status::{Object, Pod};
use crate::{labels, registry};

const DELETIONS_AT_A_TIME: usize = 16;

fn is_abandoned(created: Option<SystemTime>, options: &GcOptions) -> bool {
    created.and_then(|time| time.elapsed().ok()).is_some_and(|age| age >= options.abandoned_after)
}

impl Inner {
    pub(crate) async fn gc(&self, options: GcOptions) -> Result<Vec<Garbage>> {
        let mut garbage = self.collect_pods(&options).await?;
        garbage.extend(self.collect_guests(&options).await?);
        garbage.extend(self.collect_snapshots(&options).await?);
        Ok(garbage)
    }

    async fn collect_pods(&self, options: &GcOptions) -> Result<Vec<Garbage>> {
        let verdict = |pod: Pod| {
            let is_left = !pod.is_ready() && is_abandoned(pod.metadata.created(), options);
            let reason = pod.loss().or_else(|| is_left.then(|| "it was left half made".into()))?;
            (!pod.metadata.is_being_deleted()).then_some((pod, reason))
        };
        let pods = registry::pods(&self.api, &self.namespace).await?;
        let collect = |(pod, reason): (Pod, String)| async move {
            if options.mode == GcMode::Remove {
                registry::delete(&self.api, &pod).await?;
                pod.handle().inspect(|handle| self.links.close(handle));
            }
            Ok(Garbage::new("pod", pod.metadata.name, format!("{reason:.500}")))
        };
        let work = Vec::from_iter(pods.into_iter().filter_map(verdict).map(collect));
        stream::iter(work).buffered(DELETIONS_AT_A_TIME).try_collect().await
    }

    /// Other releases' guests, once no pod of any namespace of ours has them.
    async fn collect_guests(&self, options: &GcOptions) -> Result<Vec<Garbage>> {
        let pieces: Vec<Object> = self.api.list_metadata(CONFIG_MAPS, labels::GUEST).await?;
        let pods: Vec<Object> = self.api.list_metadata(PODS, labels::GUEST).await?;
        let guest_of = |object: &Object| object.metadata.labels.get(labels::GUEST).cloned();
        let mut needed: BTreeSet<_> = pods.iter().filter_map(guest_of).collect();
        let own = self.guests.load(self.template.architecture(&Manifest::default()));
        needed.extend(own.map(|guest| guest.id().to_owned()));
        let mut garbage = Vec::new();
        for piece in pieces {
            let Some(guest) = guest_of(&piece).filter(|it| !needed.contains(it)) else { continue };
            let metadata = piece.metadata;
            if metadata.name.starts_with(&format!("sandbox-guest-{guest}-"))
                && is_abandoned(metadata.created(), options)
            {
                if options.mode == GcMode::Remove {
                    self.api.delete(CONFIG_MAPS, &metadata.name, &metadata.uid).await?;
                }
                garbage.push(Garbage::new("configmap", metadata.name, "no pod uses this guest"));
            }
        }
        Ok(garbage)
    }

    async fn collect_snapshots(&self, options: &GcOptions) -> Result<Vec<Garbage>> {
        let mut garbage = Vec::new();
        for (id, record) in self.all_snapshots().await? {
            if record.retention == Retention::Transient
                && is_abandoned(Some(record.created), options)
            {
                if options.mode == GcMode::Remove {
                    unless(ErrorKind::SnapshotNotFound, self.delete_snapshot(&id).await)?;
                }
                garbage.push(Garbage::new("snapshot", id.as_str(), "a fork left it behind"));
            }
        }
        let store = self.store().await?;
        let found = store.gc_with(options.clone()).await?;
        if found.removed_objects > 0 {
            let (count, bytes) = (found.removed_objects, found.removed_bytes);
            let reason = format!("{count} that nothing needs, {bytes} bytes");
            garbage.push(Garbage::new("objects", store.location(), reason));
        }
        Ok(garbage)
    }
}
