//! The cluster is the only record of which sandboxes exist.

use std::time::SystemTime;

use sandbox_core::backend::SandboxRecord;
use sandbox_core::{
    ErrorKind, Namespace, Result, SandboxError, SandboxInfo, SandboxState, SessionHandle,
};
use serde_json::json;

use crate::api::{Api, PODS};
use crate::pod::status::Pod;
use crate::pod::wait;
use crate::{BACKEND, labels};

/// A sandbox that is ready and has not ended.
pub(crate) struct Found {
    pub(crate) handle: SessionHandle,
    pub(crate) record: SandboxRecord,
    pub(crate) pod: Pod,
}

impl Pod {
    /// Its sandbox, if it has both our label and the name that goes with it.
    pub(crate) fn handle(&self) -> Option<SessionHandle> {
        let id = self.metadata.labels.get(labels::ID)?;
        SessionHandle::new(BACKEND, id).ok().filter(|_| labels::pod_name(id) == self.metadata.name)
    }

    pub(crate) fn is_ready(&self) -> bool {
        self.metadata.annotations.contains_key(labels::READY)
    }

    fn expires(&self) -> Option<SystemTime> {
        humantime::parse_rfc3339(self.metadata.annotations.get(labels::EXPIRES)?).ok()
    }

    /// Why its sandbox is over, if it is. The deadline is known sooner than the guest's exit.
    pub(crate) fn loss(&self) -> Option<String> {
        let is_due = self.expires().is_some_and(|time| time <= SystemTime::now());
        self.ending().or_else(|| is_due.then(|| "its ttl ran out".into()))
    }
}

impl Found {
    fn new(handle: SessionHandle, pod: Pod) -> Result<Self> {
        if let Some(reason) =
            pod.loss().or_else(|| (!pod.is_ready()).then(|| "it is half made".into()))
        {
            return Err(
                SandboxError::sandbox_not_found(handle).with_source(format!("{reason:.500}"))
            );
        }
        let stored = pod.metadata.annotations.get(labels::RECORD).map(String::as_bytes);
        let record = SandboxRecord::from_json(stored.unwrap_or_default());
        Ok(Self { record: record.map_err(|error| error.with_subject(&handle))?, handle, pod })
    }

    pub(crate) fn into_info(self) -> SandboxInfo {
        self.record.into_info(self.handle, SandboxState::Running, self.pod.expires())
    }
}

/// A sandbox's pod in any state, and never a later one of the same name.
pub(crate) async fn pod(api: &Api, handle: &SessionHandle) -> Result<Option<Pod>> {
    let pod = api.get::<Pod>(PODS, &labels::pod_name(handle.id_for(BACKEND)?)).await?;
    Ok(pod.filter(|pod| pod.handle().as_ref() == Some(handle)))
}

pub(crate) async fn find(api: &Api, handle: &SessionHandle) -> Result<Found> {
    let pod = pod(api, handle).await?.ok_or_else(|| SandboxError::sandbox_not_found(handle))?;
    Found::new(handle.clone(), pod)
}

/// A namespace's pods in any state.
pub(crate) async fn pods(api: &Api, namespace: &Namespace) -> Result<Vec<Pod>> {
    let mut pods: Vec<Pod> = api.list(PODS, &format!("{}={namespace}", labels::NAMESPACE)).await?;
    pods.retain(|pod| pod.handle().is_some());
    Ok(pods)
}

pub(crate) async fn list(api: &Api, namespace: &Namespace) -> Result<Vec<SandboxInfo>> {
    let pods = pods(api, namespace).await?.into_iter();
    // One record that this release cannot read must not hide the others.
    let found = pods.filter_map(|pod| Found::new(pod.handle()?, pod).ok());
    let mut all = Vec::from_iter(found.map(Found::into_info));
    all.sort_by_key(|info| info.created);
    Ok(all)
}

/// Lists a sandbox as ready, and notes when its guest will exit.
pub(crate) async fn publish(api: &Api, pod: &Pod, expires: Option<SystemTime>) -> Result<()> {
    let expires = expires.map(|time| humantime::format_rfc3339_nanos(time).to_string());
    let annotations = json!({ labels::READY: "true", labels::EXPIRES: expires });
    let patch = json!({ "metadata": { "uid": pod.metadata.uid, "annotations": annotations } });
    api.merge(PODS, &pod.metadata.name, &patch).await.map_err(|error| {
        match (error.kind(), pod.handle()) {
            (ErrorKind::NotFound, Some(handle)) => SandboxError::sandbox_not_found(handle),
            _ => error,
        }
    })
}

/// When a `ttl` that starts now ends; `None` if that is past the years that can be written.
pub(crate) fn deadline(ttl: Option<std::time::Duration>) -> Option<SystemTime> {
    let ttl = ttl.filter(|ttl| ttl.as_secs() < 5_000 * 365 * 86_400)?;
    SystemTime::now().checked_add(ttl)
}

/// Asks for a pod's deletion. It is never forced, which would let the pod run on unseen, and without
/// its NetworkPolicy.
pub(crate) async fn delete(api: &Api, pod: &Pod) -> Result<()> {
    api.delete(PODS, &pod.metadata.name, &pod.metadata.uid).await
}

pub(crate) async fn destroy(api: &Api, pod: &Pod) -> Result<()> {
    delete(api, pod).await?;
    wait::gone(api, pod).await
}
