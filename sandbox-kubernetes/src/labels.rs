//! The names, labels and annotations by which any process finds a sandbox.

use sandbox_core::backend::random_id;
use sandbox_core::{Digest, Namespace, Result, SessionHandle};

use crate::BACKEND;

/// Labels.
pub(crate) const ID: &str = "sandbox.id";
pub(crate) const NAMESPACE: &str = "sandbox.namespace";
pub(crate) const NETWORK: &str = "sandbox.network";
pub(crate) const GUEST: &str = "sandbox.guest";

/// Annotations. A pod gets `READY` when provisioning ends.
pub(crate) const RECORD: &str = "sandbox.record";
pub(crate) const READY: &str = "sandbox.ready";
pub(crate) const EXPIRES: &str = "sandbox.expires";

const HALF: usize = 12;

/// An id has two halves. The first is random, and names the container. The second names the pod,
/// and follows from the sandbox's name if it has one.
///
/// So the API server keeps names unique, and an exec for a sandbox that is gone can never reach a
/// later one of the same name.
pub(crate) fn new_handle(namespace: &Namespace, name: Option<&str>) -> Result<SessionHandle> {
    let mut id = random_id();
    if let Some(name) = name {
        id = format!("{id:.HALF$}{:.HALF$}", Digest::of(format!("{namespace}/{name}").as_bytes()));
    }
    SessionHandle::new(BACKEND, &id)
}

pub(crate) fn pod_name(id: &str) -> String {
    format!("sandbox-{}", id.get(HALF..).filter(|half| !half.is_empty()).unwrap_or(id))
}

pub(crate) fn container_name(id: &str) -> String {
    format!("sandbox-{id:.HALF$}")
}
