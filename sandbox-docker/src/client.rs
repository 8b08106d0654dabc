//! The client contract, call by call.

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use sandbox_core::backend::{SandboxRecord, check_ttl};
use sandbox_core::{
    Capabilities, Finding, Garbage, GcOptions, Manifest, Namespace, Policy, ProvisionOptions,
    Result,
};
use sandbox_core::{
    ResumeOptions, SandboxClient, SandboxInfo, SandboxSession, SandboxState, SessionHandle,
    SnapshotId,
};
use sandbox_core::{SnapshotInfo, SnapshotOptions, StartOptions, async_trait};
use sandbox_link::{GuestBinary, Link, Links};
use tokio::sync::Semaphore;
use tracing::instrument;

use crate::DockerClientBuilder;
use crate::containers::Found;
use crate::engine::Engine;
use crate::launch::Plan;
use crate::names::BACKEND;
use crate::owner::Owner;

/// Sandboxes on one Docker or Podman engine. Clones share their connections and leases.
#[derive(Clone)]
pub struct DockerClient {
    pub(crate) backend: Arc<Backend>,
    pub(crate) links: Arc<Links>,
}

/// All of a client but its links, which hold this in turn.
pub(crate) struct Backend {
    pub(crate) engine: Engine,
    pub(crate) namespace: Namespace,
    pub(crate) policy: Policy,
    pub(crate) capabilities: Arc<Capabilities>,
    pub(crate) guest: GuestBinary,
    pub(crate) runtime: Option<String>,
    pub(crate) starts: Semaphore,
    /// Held while the guest's volume is filled.
    pub(crate) filling: tokio::sync::Mutex<()>,
    /// Users' numbers, by image id and name.
    pub(crate) owners: Mutex<HashMap<(String, String), Owner>>,
}

impl DockerClient {
    /// Connects with the defaults of [`DockerClientBuilder::connect`].
    pub async fn connect() -> Result<Self> {
        Self::builder().connect().await
    }

    /// Starts from the defaults.
    pub fn builder() -> DockerClientBuilder {
        DockerClientBuilder::default()
    }

    /// The link to a sandbox that exists.
    pub(crate) fn link(&self, sandbox: &Found) -> Link {
        self.links.get_or_insert(&sandbox.handle, || {
            Link::attach(self.backend.target(&sandbox.handle, &sandbox.record))
        })
    }
}

impl fmt::Debug for DockerClient {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let engine = self.backend.engine.endpoint().to_string();
        f.debug_struct("DockerClient")
            .field("engine", &engine)
            .field("namespace", &self.backend.namespace)
            .finish()
    }
}

#[async_trait]
impl SandboxClient for DockerClient {
    fn capabilities(&self) -> &Capabilities {
        &self.backend.capabilities
    }

    fn to_shared(&self) -> Arc<dyn SandboxClient> {
        Arc::new(self.clone())
    }

    #[instrument(name = "provision", skip_all, fields(image = manifest.image()))]
    async fn provision_with(
        &self,
        manifest: &Manifest,
        options: ProvisionOptions,
    ) -> Result<SessionHandle> {
        let backend = &self.backend;
        let secrets =
            backend.policy.admit_provision(&backend.capabilities, manifest, &options).await?;
        let image = backend.engine.ensure_image(manifest, &options.progress).await?;
        let record = SandboxRecord::new(&backend.namespace, manifest, &options, SystemTime::now());
        self.launch(Plan { manifest, record, image, source: None }, secrets, &options.progress)
            .await
    }

    #[instrument(name = "start", skip_all, fields(sandbox = %handle))]
    async fn start_with(
        &self,
        handle: &SessionHandle,
        _: StartOptions,
    ) -> Result<Arc<dyn SandboxSession>> {
        if let Some(link) = self.links.get(handle).filter(Link::is_connected)
            && link.ping().await.is_ok()
        {
            return Ok(link.session());
        }
        let sandbox = self.backend.engine.sandbox(handle).await?;
        if sandbox.state == SandboxState::Stopped {
            // A missing secret should fail before anything has changed.
            self.backend.policy.secrets(&sandbox.record.settings).await?;
            self.backend.engine.start_container(handle.id()).await?;
        }
        let link = self.link(&sandbox);
        // The first try may be the end of one that began while the sandbox was stopped.
        if let Err(error) = link.ping().await {
            if sandbox.state != SandboxState::Stopped || !error.is_retryable() {
                return Err(error);
            }
            link.ping().await?;
        }
        Ok(link.session())
    }

    #[instrument(skip_all, fields(sandbox = %handle))]
    async fn stop(&self, handle: &SessionHandle) -> Result<()> {
        handle.id_for(BACKEND)?;
        let (client, handle) = (self.clone(), handle.clone());
        // A task of its own, so that a dropped call does not leave half of it done.
        let stop = async move {
            let destroyed = client.backend.engine.destroy(&handle).await;
            destroyed.map_err(|error| error.with_operation("stop").with_subject(&handle))?;
            client.links.close(&handle);
            Ok(())
        };
        tokio::spawn(tracing::Instrument::in_current_span(stop)).await?
    }

    #[instrument(name = "snapshot", skip_all, fields(sandbox = %handle))]
    async fn snapshot_with(
        &self,
        handle: &SessionHandle,
        options: SnapshotOptions,
    ) -> Result<SnapshotId> {
        self.take_snapshot(handle, options).await
    }

    #[instrument(name = "resume", skip_all, fields(%snapshot))]
    async fn resume_with(
        &self,
        snapshot: &SnapshotId,
        options: ResumeOptions,
    ) -> Result<SessionHandle> {
        let backend = &self.backend;
        let (saved, image) = backend.engine.snapshot(snapshot).await?;
        let secrets =
            backend.policy.admit_resume(&backend.capabilities, &saved.settings, &options).await?;
        let record =
            saved.resumed(snapshot, &backend.namespace, &options.sandbox, SystemTime::now());
        let plan = Plan { manifest: &saved.settings, record, image, source: Some(snapshot) };
        self.launch(plan, secrets, &options.sandbox.progress).await
    }

    async fn sandboxes(&self) -> Result<Vec<SandboxInfo>> {
        self.backend.engine.sandboxes(&self.backend.namespace).await
    }

    async fn snapshots(&self) -> Result<Vec<SnapshotInfo>> {
        self.backend.engine.snapshots(&self.backend.namespace).await
    }

    #[instrument(skip_all, fields(%snapshot))]
    async fn delete_snapshot(&self, snapshot: &SnapshotId) -> Result<()> {
        let deleted = self.backend.engine.delete_snapshot(&self.backend.namespace, snapshot).await;
        deleted.map_err(|error| error.with_operation("delete_snapshot").with_subject(snapshot))
    }

    async fn inspect(&self, handle: &SessionHandle) -> Result<SandboxInfo> {
        Ok(self.backend.engine.sandbox(handle).await?.into_info())
    }

    #[instrument(skip_all, fields(sandbox = %handle))]
    async fn renew(&self, handle: &SessionHandle, ttl: Duration) -> Result<()> {
        check_ttl(ttl)?;
        let sandbox = self.backend.engine.sandbox(handle).await?;
        if sandbox.state != SandboxState::Stopped {
            self.link(&sandbox).renew(ttl).await?;
        }
        self.backend.engine.set_expiry(&sandbox.record.namespace, handle, ttl).await
    }

    #[instrument(name = "gc", skip_all)]
    async fn gc_with(&self, options: GcOptions) -> Result<Vec<Garbage>> {
        self.backend.collect_garbage(&options).await
    }

    async fn diagnose(&self) -> Vec<Finding> {
        self.backend.diagnose().await
    }
}
