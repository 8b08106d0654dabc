//! What listings and checks report.

use std::time::SystemTime;

use sandbox_fs::setters;
use serde::Serialize;

use crate::{Labels, Lifetime, Manifest, SessionHandle, SnapshotId, SnapshotScope};

/// Whether a sandbox can answer now.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum SandboxState {
    /// It can.
    Running,
    /// It is frozen, by a snapshot or from outside.
    Paused,
    /// Its engine stopped it. `start` brings it back with its files.
    Stopped,
}

/// One sandbox. A backend makes this from a [`SandboxRecord`](crate::backend::SandboxRecord).
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct SandboxInfo {
    /// Its handle.
    pub handle: SessionHandle,
    /// Its name, if it was given one.
    pub name: Option<String>,
    /// The caller's notes.
    pub labels: Labels,
    /// Whether it can answer now.
    pub state: SandboxState,
    /// When it was made.
    pub created: SystemTime,
    /// When its `ttl` ends.
    pub expires: Option<SystemTime>,
    /// What else ends it.
    pub lifetime: Lifetime,
    /// The snapshot that it was resumed from, which may since have been deleted.
    pub origin: Option<SnapshotId>,
    /// Its [settings](Manifest::settings).
    pub settings: Manifest,
}

/// One snapshot. A backend makes this from a [`SnapshotRecord`](crate::backend::SnapshotRecord).
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct SnapshotInfo {
    /// Its id.
    pub id: SnapshotId,
    /// The snapshot that its sandbox was resumed from, which may since have been deleted.
    pub parent: Option<SnapshotId>,
    /// The sandbox that it was taken of.
    pub sandbox: SessionHandle,
    /// When it was taken.
    pub created: SystemTime,
    /// Which files it keeps.
    pub scope: SnapshotScope,
    /// The mounts and other paths within that scope whose content it lacks.
    pub left_out: Vec<String>,
    /// The caller's notes.
    pub labels: Labels,
    /// The sandbox's [settings](Manifest::settings).
    pub settings: Manifest,
}

/// Something that `gc` freed, or would free.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Garbage {
    /// What it is in the backend's terms, such as `container`.
    pub kind: String,
    /// Its name there.
    pub name: String,
    /// Why it is garbage.
    pub reason: String,
}

impl Garbage {
    /// Describes one piece of garbage.
    pub fn new(
        kind: impl Into<String>,
        name: impl Into<String>,
        reason: impl Into<String>,
    ) -> Self {
        Self { kind: kind.into(), name: name.into(), reason: reason.into() }
    }
}

/// How a check went.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Health {
    /// All is well.
    Good,
    /// Some features will not work.
    Degraded,
    /// No sandbox will work.
    Broken,
}

/// The result of one check.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Finding {
    /// How it went.
    pub health: Health,
    /// What was checked.
    pub subject: String,
    /// What was found.
    pub detail: String,
    /// What to do about it.
    pub hint: Option<String>,
}

impl Finding {
    /// A finding with no hint.
    pub fn new(health: Health, subject: impl Into<String>, detail: impl Into<String>) -> Self {
        Self { health, subject: subject.into(), detail: detail.into(), hint: None }
    }

    setters!(hint: some_into String);
}
