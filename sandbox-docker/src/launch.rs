//! Makes a sandbox, for provision and resume alike.
//!
//! The container has an unfinished name until all is in place, so a half-made sandbox is never
//! listed or found. Until then its guest exits if this client dies.

use bollard::models::{ContainerCreateBody, NetworkConnectRequest, NetworkDisconnectRequest};
use bollard::query_parameters::{CreateContainerOptions, RenameContainerOptions};
use sandbox_core::backend::{Pending, SandboxRecord, apply_entries, random_id, run_setup};
use sandbox_core::manifest::Network;
use sandbox_core::{
    ErrorKind, Manifest, Progress, Result, SandboxError, Secrets, SessionHandle, SnapshotId,
};
use sandbox_link::{GUEST_PATH, Link};
use serde_json::Value;

use crate::DockerClient;
use crate::client::Backend;
use crate::engine::{Absent, Engine};
use crate::images::Image;
use crate::names::{self, BACKEND, ID_DIGITS, SNAPSHOTS};

/// A start fails once for an empty guest volume, and may again while another process fills it.
const START_ATTEMPTS: usize = 4;

pub(crate) struct Plan<'a> {
    pub(crate) manifest: &'a Manifest,
    pub(crate) record: SandboxRecord,
    pub(crate) image: Image,
    /// The snapshot that the image is.
    pub(crate) source: Option<&'a SnapshotId>,
}

impl Plan<'_> {
    /// A snapshot goes by its tag, so that one deleted meanwhile is not resumed. Any other image
    /// goes by its id, so that it is the one that was looked at.
    pub(crate) fn image_name(&self) -> String {
        self.source.map_or_else(
            || self.image.id.clone(),
            |snapshot| format!("{SNAPSHOTS}:{}", snapshot.id()),
        )
    }
}

/// A container that has just been created.
#[derive(Clone)]
pub(crate) struct Created {
    pub(crate) id: String,
    pub(crate) handle: SessionHandle,
}

impl DockerClient {
    pub(crate) async fn launch(
        &self,
        plan: Plan<'_>,
        secrets: Secrets,
        progress: &Progress,
    ) -> Result<SessionHandle> {
        let (backend, engine) = (&self.backend, &self.backend.engine);
        if let Some(name) = &plan.record.name {
            backend.claim_name(name).await?;
        }
        engine.check_network(plan.manifest.network()).await?;
        engine.check_network(plan.manifest.setup_network()).await?;
        let container = backend.boot(&plan).await.map_err(|error| match plan.source {
            Some(snapshot) if error.kind() == ErrorKind::ImageNotFound => {
                SandboxError::snapshot_not_found(snapshot)
            }
            _ => error,
        })?;
        let Created { id, handle } = Created::clone(&container);
        let furnish = async {
            let link = Link::create(backend.target(&handle, &plan.record), secrets).await?;
            let session = link.session();
            apply_entries(&*session, plan.manifest.entries(), progress).await?;
            run_setup(&*session, plan.manifest, progress).await?;
            if plan.manifest.setup_network() != plan.manifest.network() {
                link.end_all_processes().await?;
                engine.switch_network(&id, plan.manifest).await?;
            }
            if let Some(ttl) = plan.manifest.ttl() {
                engine.set_expiry(&backend.namespace, &handle, ttl).await?;
            }
            let name = plan.record.name.as_deref().unwrap_or(handle.id());
            let rename = RenameContainerOptions { name: names::ready(&backend.namespace, name) };
            engine.call(engine.docker.rename_container(&id, rename)).await.map_err(|error| {
                match error.kind() {
                    ErrorKind::Conflict => name_taken(name),
                    _ => error,
                }
            })?;
            link.finish(plan.record.lifetime).await?;
            Ok(link)
        };
        let link = container.settle(furnish.await).await?;
        self.links.get_or_insert(&handle, || link);
        Ok(handle)
    }
}

impl Backend {
    /// Creates an unfinished container, which is removed again unless it is kept.
    pub(crate) async fn create(
        &self,
        spec: ContainerCreateBody,
        platform: Option<&str>,
    ) -> Result<Pending<Created>> {
        let name = names::unfinished(&self.namespace, &random_id());
        let options = CreateContainerOptions {
            name: Some(name.clone()),
            platform: platform.unwrap_or_default().into(),
        };
        let (engine, remover) = (self.engine.clone(), self.engine.clone());
        let create = async move {
            let id = match engine.call(engine.docker.create_container(Some(options), spec)).await {
                Ok(created) => created.id,
                Err(error) if error.kind() == ErrorKind::NotFound => {
                    return Err(SandboxError::new(ErrorKind::ImageNotFound, error.message()));
                }
                Err(error) => {
                    // Only the answer may have been lost.
                    if error.is_retryable() {
                        let _ = engine.remove_container(&name).await;
                    }
                    return Err(error);
                }
            };
            Ok(Created {
                handle: SessionHandle::new(BACKEND, id.get(..ID_DIGITS).unwrap_or_default())?,
                id,
            })
        };
        Pending::create(create, |created| async move { remover.destroy(&created.handle).await })
            .await
    }

    /// Creates and starts a sandbox's container.
    async fn boot(&self, plan: &Plan<'_>) -> Result<Pending<Created>> {
        let _turn = self.starts.acquire().await;
        let owner = self.owner(plan).await?;
        self.label_guest_volume().await?;
        let mut attempts = 0;
        loop {
            let container =
                self.create(self.sandbox_spec(plan, owner)?, plan.manifest.platform()).await?;
            let start = async {
                self.prepare_workspace(&container.id, plan, owner).await?;
                self.engine.start_container(&container.id).await
            };
            let Err(error) = start.await else { return Ok(container) };
            container.undo().await;
            attempts += 1;
            if attempts == START_ATTEMPTS || !error.message().contains(GUEST_PATH) {
                return Err(error);
            }
            self.fill_guest_volume(plan).await?;
        }
    }

    /// Fails early if a live sandbox has the name, and frees it from one that has expired.
    async fn claim_name(&self, name: &str) -> Result<()> {
        let Some(holder) = self.engine.container(&names::ready(&self.namespace, name)).await?
        else {
            return Ok(());
        };
        if !holder.is_over(&self.engine.expiries_of(&holder.handle).await?) {
            return Err(name_taken(name));
        }
        self.engine.destroy(&holder.handle).await
    }
}

fn name_taken(name: &str) -> SandboxError {
    SandboxError::new(ErrorKind::AlreadyExists, "a sandbox has this name already")
        .with_subject(name)
        .with_hint("attach to it, stop it, or choose another name")
}

impl Engine {
    /// The host's network can also be named by its id.
    async fn check_network(&self, network: &Network) -> Result<()> {
        let Network::Named(name) = network else { return Ok(()) };
        let error = match self.get::<Value>(&format!("/networks/{name}")).await.or_absent()? {
            None => SandboxError::new(ErrorKind::NotFound, "the engine has no such network")
                .with_hint("make it with `docker network create`"),
            Some(found) if found["Driver"] == "host" => {
                SandboxError::new(ErrorKind::InvalidInput, "the host's network is never available")
            }
            Some(_) => return Ok(()),
        };
        Err(error.with_subject(name))
    }

    /// Moves a container from its setup network to its real one.
    async fn switch_network(&self, container: &str, manifest: &Manifest) -> Result<()> {
        let name = |network: &Network| match network {
            Network::Bridge if self.is_podman() => "podman".to_owned(),
            network => network.to_string(),
        };
        let leave = NetworkDisconnectRequest { container: container.into(), force: Some(true) };
        self.call(self.docker.disconnect_network(&name(manifest.setup_network()), leave)).await?;
        // Docker must be told "none" too: at a restart it gives a container with no network its first one back.
        if *manifest.network() != Network::None || !self.is_podman() {
            let join = NetworkConnectRequest { container: container.into(), endpoint_config: None };
            self.call(self.docker.connect_network(&name(manifest.network()), join)).await?;
        }
        Ok(())
    }
}
