//! Snapshots: paused commits, which exist for as long as their tags do.

use std::collections::HashMap;
use std::time::SystemTime;

use bollard::models::ContainerConfig;
use bollard::query_parameters::CommitContainerOptions;
use sandbox_core::backend::{Pending, SnapshotRecord, random_id};
use sandbox_core::{
    ErrorKind, Namespace, Result, Retention, SandboxError, SandboxState, SessionHandle,
};
use sandbox_core::{SnapshotId, SnapshotInfo, SnapshotOptions};

use crate::engine::Engine;
use crate::images::Image;
use crate::names::{self, BACKEND, DELETED, SCRATCH, SNAPSHOT_LABEL, SNAPSHOTS};
use crate::{DockerClient, spec};

/// An image with this many layers is flattened. Docker refuses the 125th, and deep stacks are slow.
const FLATTEN_AT_LAYERS: usize = 100;

impl DockerClient {
    pub(crate) async fn take_snapshot(
        &self,
        handle: &SessionHandle,
        options: SnapshotOptions,
    ) -> Result<SnapshotId> {
        let (backend, engine) = (self.backend.clone(), &self.backend.engine);
        let sandbox = engine.sandbox(handle).await?;
        let mut record =
            sandbox.record.snapshot(&backend.capabilities, handle, options, SystemTime::now())?;
        let image =
            engine.image_for(&sandbox.image, record.settings.platform()).await?.unwrap_or_default();
        let is_deep = image.layers() >= FLATTEN_AT_LAYERS;
        let volumes = image.config.volumes.into_keys();
        record.leave_out(spec::mounted_paths(&record.settings).into_iter().chain(volumes))?;
        // The engine lets a second commit start, and unpauses the container under it when the first ends.
        let hold = match sandbox.state {
            SandboxState::Stopped => None,
            _ => Some(self.link(&sandbox).hold().await?),
        };
        let id = SnapshotId::new(BACKEND, &random_id())?;
        let labels =
            names::labels(&record.namespace, [(SNAPSHOT_LABEL, names::encode(&record.to_json()?))]);
        let (remover, made) = (engine.clone(), id.clone());
        let commit = async move {
            let (container, tag) = (sandbox.handle.id(), made.id());
            let committed = backend
                .engine
                .commit(container, if is_deep { SCRATCH } else { SNAPSHOTS }, tag, labels.clone())
                .await;
            drop(hold);
            let finished = match committed {
                Ok(()) if is_deep => backend.flatten(tag, labels).await,
                committed => committed,
            };
            let Err(error) = finished else { return Ok(made) };
            // Only the answer may have been lost.
            for repository in [SNAPSHOTS, SCRATCH] {
                let _ = backend.engine.remove_tag(&format!("{repository}:{tag}")).await;
            }
            let lost = backend.engine.sandbox(&sandbox.handle).await.err();
            Err(lost.filter(|lost| lost.kind() == ErrorKind::SandboxNotFound).unwrap_or(error))
        };
        Ok(Pending::create(commit, |id| async move { remover.discard_snapshot(id.id()).await })
            .await?
            .keep())
    }
}

impl Engine {
    pub(crate) async fn commit(
        &self,
        container: &str,
        repository: &str,
        tag: &str,
        labels: HashMap<String, String>,
    ) -> Result<()> {
        // Docker takes the labels from the body, and Podman only from `changes`.
        let changes = labels
            .iter()
            .map(|(key, value)| format!("{key}={}", if value.is_empty() { "\"\"" } else { value }));
        let options = CommitContainerOptions {
            container: Some(container.into()),
            repo: Some(repository.into()),
            tag: Some(tag.into()),
            pause: true,
            changes: self
                .is_podman()
                .then(|| format!("LABEL {}", changes.collect::<Vec<_>>().join("\nLABEL "))),
            ..CommitContainerOptions::default()
        };
        let config = ContainerConfig { labels: Some(labels), ..ContainerConfig::default() };
        self.transfer(self.docker.commit_container(options, config)).await.map(drop)
    }

    pub(crate) async fn snapshot(&self, id: &SnapshotId) -> Result<(SnapshotRecord, Image)> {
        let image = self.image(&format!("{SNAPSHOTS}:{}", id.id_for(BACKEND)?)).await?;
        let found = image.and_then(|image| Some((record(&image.config.labels)?, image)));
        let (record, image) = found.ok_or_else(|| SandboxError::snapshot_not_found(id))?;
        Ok((record.map_err(|error| error.with_subject(id))?, image))
    }

    pub(crate) async fn snapshots(&self, namespace: &Namespace) -> Result<Vec<SnapshotInfo>> {
        let images = self.images(namespace).await?;
        let readable = images.iter().filter_map(|image| {
            let id = SnapshotId::new(BACKEND, image.tag_in(SNAPSHOTS)?).ok()?;
            let record = record(&image.labels)?
                .inspect_err(|error| tracing::warn!(%id, %error, "a snapshot is left unlisted"))
                .ok()?;
            (record.retention == Retention::Kept).then(|| record.into_info(id))
        });
        let mut snapshots: Vec<_> = readable.collect();
        snapshots.sort_by_key(|info| info.created);
        Ok(snapshots)
    }

    pub(crate) async fn delete_snapshot(
        &self,
        namespace: &Namespace,
        id: &SnapshotId,
    ) -> Result<()> {
        let (record, _) = self.snapshot(id).await?;
        // A fork's capture lies in its sandbox's namespace, which need not be the client's.
        if record.namespace != *namespace && record.retention == Retention::Kept {
            return Err(SandboxError::snapshot_not_found(id)
                .with_hint(format!("it is in the namespace {}", record.namespace)));
        }
        let (engine, id) = (self.clone(), id.clone());
        tokio::spawn(async move { engine.discard_snapshot(id.id()).await }).await?
    }

    /// An image in use cannot lose its last tag, and with no tag of ours it would be nobody's. So it
    /// gets another, which the last sandbox to stop removes.
    pub(crate) async fn discard_snapshot(&self, id: &str) -> Result<()> {
        let name = format!("{SNAPSHOTS}:{id}");
        match self.remove_tag(&name).await {
            Err(error) if error.kind() == ErrorKind::Conflict => {}
            removed => return removed,
        }
        self.tag_image(&name, DELETED, id).await?;
        self.remove_tag(&name).await?;
        self.free_deleted(id).await.map(drop)
    }
}

pub(crate) fn record(labels: &HashMap<String, String>) -> Option<Result<SnapshotRecord>> {
    let label = labels.get(SNAPSHOT_LABEL).filter(|label| !label.is_empty())?;
    Some(names::decode(label).and_then(|json| SnapshotRecord::from_json(&json)))
}
