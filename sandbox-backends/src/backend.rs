//! A parsed configuration.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use percent_encoding::percent_decode_str;
use sandbox_checkpoint::Store;
use sandbox_core::{Grants, Namespace, Policy, Result, SandboxClient, SandboxError};

use crate::connectors;
use crate::options::{BACKENDS, backend_named, invalid, key_named};

/// A backend and its options, not yet connected. What is set last stands.
///
/// ```no_run
/// use sandbox_backends::Backend;
///
/// # async fn demo() -> Result<(), sandbox_core::SandboxError> {
/// let backend: Backend = "docker?runtime=runsc".parse()?;
/// let client = backend.namespace("evals".parse()?).connect().await?;
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
#[must_use]
pub struct Backend {
    name: &'static str,
    pub(crate) namespace: Namespace,
    policy: Policy,
    allow: Option<Grants>,
    pub(crate) store: Option<Store>,
    /// The backend's own options, in the order given.
    pub(crate) options: Vec<(&'static str, String)>,
}

impl Backend {
    /// The name of every backend, whether or not its feature is on.
    pub const NAMES: &[&str] = BACKENDS;

    /// The backend's name, with which its handles start.
    pub fn name(&self) -> &str {
        self.name
    }

    /// The last value given for one of the backend's own options.
    pub fn get(&self, key: &str) -> Option<&str> {
        self.options.iter().rfind(|(name, _)| *name == key).map(|(_, value)| value.as_str())
    }

    /// Sets the namespace that the client lists, names and cleans up in.
    pub fn namespace(self, namespace: Namespace) -> Self {
        Self { namespace, ..self }
    }

    /// Sets the secret source and what snapshots may have. An `allow` option replaces the latter.
    pub fn policy(self, policy: Policy) -> Self {
        Self { policy, ..self }
    }

    /// Sets where snapshots go on a backend that keeps them as checkpoints, as Kubernetes does.
    /// By default that is [`Store::open_default`].
    pub fn store(mut self, store: Store) -> Self {
        self.options.retain(|(key, _)| *key != "store");
        Self { store: Some(store), ..self }
    }

    /// Sets an option as the string would, but with no escapes in `value`.
    pub fn option(mut self, key: &str, value: impl Into<String>) -> Result<Self> {
        let (key, value) = (key_named(self.name, key)?, value.into());
        match key {
            "allow" => self.allow = Some(value.parse()?),
            _ if value.is_empty() => {
                let error = invalid(format!("the option {key} has no value"));
                return Err(error.with_hint(format!("write {key}=VALUE")));
            }
            "namespace" => self.namespace = value.parse()?,
            _ => self.options.push((key, value)),
        }
        Ok(self)
    }

    /// Connects. A backend whose feature is off is `Unsupported`.
    pub async fn connect(self) -> Result<Arc<dyn SandboxClient>> {
        let policy = self.allow.iter().cloned().fold(self.policy.clone(), Policy::allow);
        connectors::connect(self, policy).await
    }
}

impl FromStr for Backend {
    type Err = SandboxError;

    fn from_str(text: &str) -> Result<Self> {
        let (name, query) = text.trim().split_once('?').unwrap_or((text, ""));
        let (namespace, policy, allow, store, options) = Default::default();
        let bare = Self { name: backend_named(name)?, namespace, policy, allow, store, options };
        query.split('&').filter(|pair| !pair.is_empty()).try_fold(bare, |backend, pair| {
            let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
            let value = percent_decode_str(value).decode_utf8();
            backend.option(key, value.map_err(|_| invalid(format!("{key:?} is not UTF-8")))?)
        })
    }
}

/// Leaves out the options' values, since an address may hold a password.
impl fmt::Debug for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let keys: Vec<_> = self.options.iter().map(|(key, _)| key).collect();
        let mut fields = f.debug_struct("Backend");
        fields.field("name", &self.name).field("namespace", &self.namespace);
        fields.field("store", &self.store).field("options", &keys).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use sandbox_core::ErrorKind;

    use super::*;

    fn refusal(text: &str) -> String {
        let error = text.parse::<Backend>().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidInput);
        format!("{error:#}")
    }

    #[test]
    fn options_are_read_as_in_a_query() {
        let text = " Docker?host=unix:///a%26b+c&namespace=evals&runtime=a&runtime=b&\n";
        let backend: Backend = text.parse().unwrap();
        assert_eq!((backend.name(), backend.namespace.as_str()), ("docker", "evals"));
        assert_eq!(backend.get("host"), Some("unix:///a&b+c"));
        assert_eq!(backend.get("runtime"), Some("b"));
    }

    #[test]
    fn a_value_may_hold_an_equals_sign() {
        let backend: Backend = "kubernetes?node-selector=pool=gpu".parse().unwrap();
        assert_eq!(backend.get("node_selector"), Some("pool=gpu"));
    }

    #[test]
    fn a_mistake_is_refused_with_the_next_step() {
        assert!(refusal("dokcer").contains("did you mean docker?"));
        assert!(refusal("").contains("choose from docker, fake, kubernetes"));
        assert!(refusal("docker?runtme=runsc").contains("did you mean runtime?"));
        assert!(refusal("fake?context=a").contains("not an option of the fake backend"));
        assert!(refusal("docker?host").contains("write host=VALUE"));
        assert!(refusal("docker?host=%ff").contains("not UTF-8"));
        assert!(refusal("docker?namespace=A_B").contains("not a namespace"));
        assert!(refusal("docker?allow=root").contains("not something to allow"));
    }

    #[test]
    fn a_password_in_an_address_is_never_shown() {
        let backend: Backend = "docker?host=tcp://me:canary7@engine".parse().unwrap();
        assert!(!format!("{backend:?}").contains("canary7"));
        assert!(!refusal("tcp://me:canary7@engine").contains("canary7"));
    }
}
