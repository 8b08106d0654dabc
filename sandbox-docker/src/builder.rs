//! How a client is set up.

use std::path::PathBuf;
use std::sync::Arc;

use sandbox_core::{Namespace, Policy, Result};
use sandbox_link::{GuestBinary, Timeouts};
use tokio::sync::Semaphore;

use crate::client::Backend;
use crate::engine::{Candidates, Engine};
use crate::{DockerClient, capabilities};

/// More at once only makes each slower, until requests time out.
const CONCURRENT_STARTS: usize = 8;

/// Builds a [`DockerClient`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct DockerClientBuilder {
    namespace: Namespace,
    policy: Policy,
    host: Option<String>,
    certificates: Option<PathBuf>,
    runtime: Option<String>,
    guest: Option<PathBuf>,
    timeouts: Timeouts,
}

impl DockerClientBuilder {
    /// Sets the namespace that listings, names and `gc` stay within.
    pub fn namespace(self, namespace: Namespace) -> Self {
        Self { namespace, ..self }
    }

    /// Sets where secrets come from, and what snapshots may have.
    pub fn policy(self, policy: Policy) -> Self {
        Self { policy, ..self }
    }

    /// Names the engine, as `unix:///path` or `tcp://host:port`, instead of looking for it.
    pub fn host(self, host: impl Into<String>) -> Self {
        Self { host: Some(host.into()), ..self }
    }

    /// Uses TLS for a `tcp://` host, with the `ca.pem`, `cert.pem` and `key.pem` in `folder`.
    pub fn certificates(self, folder: impl Into<PathBuf>) -> Self {
        Self { certificates: Some(folder.into()), ..self }
    }

    /// Picks one of the engine's OCI runtimes, such as `runsc`.
    pub fn runtime(self, runtime: impl Into<String>) -> Self {
        Self { runtime: Some(runtime.into()), ..self }
    }

    /// Uses a prebuilt guest instead of the embedded one, as `SANDBOX_GUEST` does.
    pub fn guest(self, path: impl Into<PathBuf>) -> Self {
        Self { guest: Some(path.into()), ..self }
    }

    /// Sets how long to wait for the engine and for sandboxes.
    pub fn timeouts(self, timeouts: Timeouts) -> Self {
        Self { timeouts, ..self }
    }

    /// Finds the engine, agrees on an API version, and checks that there is a guest for it.
    ///
    /// It tries the [`host`](Self::host), `DOCKER_HOST` or the current Docker context if one is set,
    /// and otherwise the usual sockets of Docker, rootless Docker, Docker Desktop and Podman. With
    /// no engine the error is `Unavailable`, and lists what was tried.
    #[tracing::instrument(name = "connect", skip_all)]
    pub async fn connect(self) -> Result<DockerClient> {
        let connect = async {
            let candidates =
                Candidates::discover(self.host.as_deref(), self.certificates.as_deref())?;
            let engine = Engine::find(candidates, self.timeouts).await?;
            let guest = GuestBinary::load(&engine.version.arch, self.guest.as_deref())?;
            let capabilities =
                Arc::new(capabilities::discover(&engine, self.runtime.as_deref()).await?);
            let Self { namespace, policy, runtime, .. } = self;
            let (starts, (filling, owners)) =
                (Semaphore::new(CONCURRENT_STARTS), Default::default());
            let backend = Backend {
                engine,
                namespace,
                policy,
                capabilities,
                guest,
                runtime,
                starts,
                filling,
                owners,
            };
            Ok(DockerClient { backend: Arc::new(backend), links: Arc::default() })
        };
        connect.await.map_err(|error: sandbox_core::SandboxError| error.with_operation("connect"))
    }
}
