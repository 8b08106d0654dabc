//! Following one pod by a watch.

use std::future::pending;
use std::pin::pin;
use std::time::Duration;

use futures::{AsyncBufReadExt, StreamExt};
use sandbox_core::{ErrorKind, Progress, ProgressEvent, Result, SandboxError};
use serde::Deserialize;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::status::{Pod, Stage, cannot_start};
use crate::api::{Api, PODS, decode};

/// A pod is deleted within seconds, unless its node is out of reach.
const DELETION: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug)]
pub(crate) struct Timeouts {
    pub(crate) scheduling: Duration,
    pub(crate) start: Duration,
}

#[derive(Deserialize)]
struct Event {
    r#type: String,
    object: serde_json::Value,
}

/// Shows `decide` the pod and each later state of it, or `None` once it is gone, until it decides.
async fn follow<T>(
    api: &Api,
    mut pod: Pod,
    mut decide: impl FnMut(Option<&Pod>) -> Option<T>,
) -> Result<T> {
    let (name, uid) = (pod.metadata.name.clone(), pod.metadata.uid.clone());
    let mut show = |pod: Option<&Pod>| decide(pod.filter(|pod| pod.metadata.uid == uid));
    if let Some(decision) = show(Some(&pod)) {
        return Ok(decision);
    }
    loop {
        let opened = api.watch(PODS, &name, &pod.metadata.resource_version).await?;
        let mut lines = pin!(opened.lines());
        while let Some(Ok(line)) = lines.next().await {
            let Ok(Event { r#type, object }) = decode(&line) else { break };
            let state = match r#type.as_str() {
                "ADDED" | "MODIFIED" => Some(decode::<Pod>(&object.to_string())?),
                "DELETED" => None,
                _ => break,
            };
            if let Some(decision) = show(state.as_ref()) {
                return Ok(decision);
            }
        }
        // The watch timed out, broke, or fell too far behind: look afresh.
        sleep(Duration::from_millis(500)).await;
        let now = api.get::<Pod>(PODS, &name).await?;
        if let Some(decision) = show(now.as_ref()) {
            return Ok(decision);
        }
        pod = now.unwrap_or(pod);
    }
}

/// Waits until a new pod runs, or until it is clear that it will not.
pub(crate) async fn running(
    api: &Api,
    pod: &Pod,
    timeouts: Timeouts,
    progress: &Progress,
) -> Result<()> {
    let (unplaced, mut is_unplaced) = watch::channel(None::<String>);
    let started = follow(api, pod.clone(), |pod| {
        let reason = match pod.map(Pod::stage) {
            None => return Some(Err(cannot_start(ErrorKind::Other, "it was deleted"))),
            Some(Stage::Running) => return Some(Ok(())),
            Some(Stage::Failed(error)) => return Some(Err(error)),
            Some(Stage::Unschedulable(reason)) => Some(reason),
            Some(Stage::Starting) => None,
        };
        if let Some(reason) = reason.clone() {
            progress.emit(ProgressEvent::Waiting { reason });
        }
        unplaced.send_replace(reason);
        None
    });
    let unschedulable = async {
        if is_unplaced.wait_for(Option::is_some).await.is_ok() {
            sleep(timeouts.scheduling).await;
        }
        let reason = is_unplaced.borrow().clone();
        match reason {
            Some(reason) => {
                cannot_start(ErrorKind::Unavailable, &format!("Unschedulable: {reason}"))
                    .with_hint("if the cluster adds nodes on demand, raise scheduling_timeout")
            }
            None => pending().await,
        }
    };
    tokio::select! {
        started = started => started?,
        error = unschedulable => Err(error),
        () = sleep(timeouts.start.max(timeouts.scheduling)) => {
            let (namespace, name) = (&api.namespace, &pod.metadata.name);
            let waited = humantime::format_duration(timeouts.start.max(timeouts.scheduling));
            Err(cannot_start(ErrorKind::TimedOut, &format!("it did not run within {waited}")).with_hint(
                format!("see why with `kubectl -n {namespace} events --for pod/{name}`, or raise start_timeout"),
            ))
        }
    }
}

/// Waits until a pod that is being deleted is gone.
pub(crate) async fn gone(api: &Api, pod: &Pod) -> Result<()> {
    let gone = follow(api, pod.clone(), |pod| pod.is_none().then_some(()));
    timeout(DELETION, gone).await.unwrap_or_else(|_| {
        let message = "the pod is marked for deletion, but its node has not confirmed that";
        Err(SandboxError::new(ErrorKind::TimedOut, message).with_subject(&pod.metadata.name))
    })
}
