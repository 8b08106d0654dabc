//! From options to each backend's own builder.

use std::sync::Arc;

use sandbox_core::{ErrorKind, Policy, Result, SandboxClient, SandboxError};

use crate::Backend;

type Client = Arc<dyn SandboxClient>;

#[allow(unused_variables, reason = "every backend's feature may be off")]
pub(crate) async fn connect(backend: Backend, policy: Policy) -> Result<Client> {
    match backend.name() {
        #[cfg(feature = "docker")]
        "docker" => docker(backend, policy).await,
        #[cfg(feature = "fake")]
        "fake" => fake(backend, policy),
        #[cfg(feature = "kubernetes")]
        "kubernetes" => kubernetes(backend, policy).await,
        name => {
            let message = format!("this build has no {name} backend");
            let error = SandboxError::new(ErrorKind::Unsupported, message);
            Err(error.with_hint(format!("build with the feature `{name}`")))
        }
    }
}

#[cfg(feature = "docker")]
async fn docker(backend: Backend, policy: Policy) -> Result<Client> {
    let mut builder = sandbox_docker::DockerClient::builder();
    for (key, value) in backend.options {
        builder = match key {
            "host" => builder.host(value),
            "runtime" => builder.runtime(value),
            _ => builder.guest(value),
        };
    }
    Ok(Arc::new(builder.namespace(backend.namespace).policy(policy).connect().await?))
}

#[cfg(feature = "fake")]
fn fake(backend: Backend, policy: Policy) -> Result<Client> {
    use sandbox_local_fake::FakeClient;

    let seed = backend.get("seed").map(|seed| number("seed", seed)).transpose()?;
    let client = seed.map_or_else(FakeClient::new, FakeClient::with_seed);
    Ok(Arc::new(client.namespace(backend.namespace).policy(policy)))
}

#[cfg(feature = "kubernetes")]
async fn kubernetes(backend: Backend, policy: Policy) -> Result<Client> {
    use sandbox_core::manifest::parse_duration;
    use sandbox_kubernetes::{KubernetesClient, NetworkPolicy};

    let mut builder = KubernetesClient::builder().namespace(backend.namespace).policy(policy);
    if let Some(store) = backend.store {
        builder = builder.store(store);
    }
    for (key, value) in backend.options {
        let about_key = |error: SandboxError| error.with_subject(key);
        builder = match (key, value.split_once('=')) {
            ("kubeconfig", _) => builder.kubeconfig(value),
            ("context", _) => builder.context(value),
            ("pod_namespace", _) => builder.pod_namespace(value),
            ("network_policy", _) if value == "enforced" => {
                builder.network_policy(NetworkPolicy::Enforced)
            }
            ("network_policy", _) => Err(wrong(key, &value, "`enforced`"))?,
            ("store", _) => builder.store(sandbox_checkpoint::Store::open(&value).await?),
            ("runtime_class", _) => builder.runtime_class(value),
            ("node_selector", Some((label, wanted))) => builder.node_selector(label, wanted),
            ("node_selector", None) => Err(wrong(key, &value, "KEY=VALUE"))?,
            ("toleration", _) => builder.toleration(value),
            ("pull_secret", _) => builder.pull_secret(value),
            ("pod_patch", _) => {
                let patch = std::fs::read_to_string(&value).map_err(SandboxError::from);
                builder.pod_patch(patch.map_err(|error| error.with_subject(value))?)
            }
            ("installer_image", _) => builder.installer_image(value),
            ("start_timeout", _) => {
                builder.start_timeout(parse_duration(&value).map_err(about_key)?)
            }
            ("scheduling_timeout", _) => {
                builder.scheduling_timeout(parse_duration(&value).map_err(about_key)?)
            }
            ("concurrency", _) => builder.concurrency(number(key, &value)?),
            _ => builder.guest(value),
        };
    }
    Ok(Arc::new(builder.connect().await?))
}

#[cfg(any(feature = "fake", feature = "kubernetes"))]
fn number<T: std::str::FromStr>(key: &str, value: &str) -> Result<T> {
    value.trim().parse().map_err(|_| wrong(key, value, "a whole number"))
}

#[cfg(any(feature = "fake", feature = "kubernetes"))]
fn wrong(key: &str, value: &str, expected: &str) -> SandboxError {
    crate::options::invalid(format!("the option {key} takes {expected}, not {value:?}"))
}
