//! The little that we read of a pod, and what it means.

use std::collections::BTreeMap;
use std::time::SystemTime;

use sandbox_core::{ErrorKind, SandboxError};
use serde::Deserialize;

use super::spec::INSTALLER;
use crate::labels;

/// Any object, as far as its metadata goes.
#[derive(Clone, Debug, Deserialize)]
pub(crate) struct Object {
    pub(crate) metadata: Metadata,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Metadata {
    pub(crate) name: String,
    pub(crate) uid: String,
    pub(crate) resource_version: String,
    pub(crate) labels: BTreeMap<String, String>,
    pub(crate) annotations: BTreeMap<String, String>,
    creation_timestamp: Option<String>,
    deletion_timestamp: Option<String>,
}

impl Metadata {
    pub(crate) fn created(&self) -> Option<SystemTime> {
        humantime::parse_rfc3339(self.creation_timestamp.as_ref()?).ok()
    }

    pub(crate) fn is_being_deleted(&self) -> bool {
        self.deletion_timestamp.is_some()
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Pod {
    pub(crate) metadata: Metadata,
    status: Status,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    phase: String,
    #[serde(flatten)]
    why: Why,
    conditions: Vec<Why>,
    init_container_statuses: Vec<Container>,
    container_statuses: Vec<Container>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Why {
    reason: String,
    message: String,
    exit_code: i32,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Container {
    name: String,
    image: String,
    state: State,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct State {
    waiting: Option<Why>,
    running: Option<Why>,
    terminated: Option<Why>,
}

/// How far a new pod has come.
#[derive(Debug)]
pub(crate) enum Stage {
    /// No node can take it, for this reason.
    Unschedulable(String),
    Starting,
    Running,
    Failed(SandboxError),
}

impl Why {
    fn text(&self) -> String {
        let code = if self.exit_code == 0 {
            String::new()
        } else {
            format!("exit code {}", self.exit_code)
        };
        let parts = [self.reason.as_str(), &code, self.message.trim()];
        Vec::from_iter(parts.into_iter().filter(|part| !part.is_empty())).join(": ")
    }
}

impl Pod {
    fn sandbox(&self) -> Option<&State> {
        let name = labels::container_name(self.metadata.labels.get(labels::ID)?);
        let found = self.status.container_statuses.iter().find(|it| it.name == name);
        found.map(|container| &container.state)
    }

    /// Why it is over, if it is. Its container is never restarted, since that would lose its files.
    pub(crate) fn ending(&self) -> Option<String> {
        let Status { phase, why, init_container_statuses: earlier, .. } = &self.status;
        let exit = self.sandbox().and_then(|state| state.terminated.as_ref());
        if !why.reason.is_empty() && phase == "Failed" {
            return Some(why.text());
        }
        if self.metadata.is_being_deleted() {
            return Some("it was deleted".into());
        }
        if exit.is_none() && phase != "Failed" && phase != "Succeeded" {
            return None;
        }
        let mut failed =
            earlier.iter().filter_map(|it| Some((&it.name, it.state.terminated.as_ref()?)));
        Some(match (failed.find(|(_, why)| why.exit_code != 0), exit) {
            (Some((name, why)), _) => format!("its container {name} failed: {}", why.text()),
            (_, Some(why)) if why.exit_code == i32::from(sandbox_link::EXPIRED_EXIT_CODE) => {
                "its ttl or its owner's lease ran out".into()
            }
            (_, Some(why)) => format!("its container ended: {}", why.text()),
            _ => format!("its phase is {phase}"),
        })
    }

    pub(crate) fn stage(&self) -> Stage {
        if let Some(reason) = self.ending() {
            return Stage::Failed(cannot_start(ErrorKind::Other, &reason));
        }
        if self.sandbox().is_some_and(|state| state.running.is_some()) {
            return Stage::Running;
        }
        let Status { init_container_statuses, container_statuses, conditions, .. } = &self.status;
        if let Some(error) =
            init_container_statuses.iter().chain(container_statuses).find_map(stuck)
        {
            return Stage::Failed(error);
        }
        match conditions.iter().find(|condition| condition.reason == "Unschedulable") {
            Some(condition) => Stage::Unschedulable(condition.message.clone()),
            None => Stage::Starting,
        }
    }
}

/// The kubelet would try these again for ever.
fn stuck(container: &Container) -> Option<SandboxError> {
    let why = container.state.waiting.as_ref()?;
    match why.reason.as_str() {
        // The node's own throttle, which passes.
        _ if why.message.contains("pull QPS exceeded") => None,
        "ErrImagePull" | "ImagePullBackOff" | "ErrImageNeverPull" | "InvalidImageName" => {
            let hint = match container.name.as_str() {
                INSTALLER => "set installer_image to a busybox that the nodes can pull",
                _ => "check the image's name, and give a pull secret for a private one",
            };
            let error = cannot_start(ErrorKind::ImageNotFound, &why.text());
            Some(error.with_subject(&container.image).with_hint(hint))
        }
        "CreateContainerConfigError" | "CreateContainerError" | "RunContainerError" => {
            Some(cannot_start(ErrorKind::InvalidInput, &why.text()))
        }
        _ => None,
    }
}

pub(crate) fn cannot_start(kind: ErrorKind, reason: &str) -> SandboxError {
    SandboxError::new(kind, format!("the pod cannot start: {reason:.2000}"))
}
