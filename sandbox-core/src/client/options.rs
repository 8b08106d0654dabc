//! One options struct for each lifecycle call.

use std::collections::BTreeMap;
use std::time::Duration;

use sandbox_fs::setters;
use serde::{Deserialize, Serialize};

use crate::{
    Capabilities, ErrorKind, Feature, Grants, Progress, Result, SandboxError, SnapshotScope,
};

/// The caller's own notes on a sandbox or a snapshot: any text, up to 16 KiB in all.
pub type Labels = BTreeMap<String, String>;

const LABEL_BYTES: usize = 16 << 10;

/// What, besides `stop` and its `ttl`, ends a sandbox.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Lifetime {
    /// Nothing.
    #[default]
    Independent,
    /// Losing the client that made it, or an engine restart. It then removes itself.
    Owned {
        /// How long the owner may be away, as when it reconnects. Time spent paused does not count.
        grace: Duration,
    },
}

impl Lifetime {
    /// Owned, with a grace of 20 s: gone within 30 s of its owner's death.
    pub const OWNED: Self = Self::Owned { grace: Duration::from_secs(20) };
}

/// How a new sandbox is named, tied and reported on.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ProvisionOptions {
    /// A name to find it by, unique in the namespace: up to 63 letters, digits, `.`, `_` and `-`,
    /// starting with a letter or digit.
    pub name: Option<String>,
    /// Notes that listings give back.
    pub labels: Labels,
    /// What ends it.
    pub lifetime: Lifetime,
    /// Where news of pulls, copies and setup goes.
    pub progress: Progress,
}

impl ProvisionOptions {
    setters!(name: some_into String, labels: Labels, lifetime: Lifetime, progress: Progress);

    /// Adds a label.
    #[must_use]
    pub fn label(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.labels.insert(key.into(), value.into());
        self
    }

    pub(crate) fn check(&self) -> Result<()> {
        if let Some(name) = &self.name {
            let valid = name.len() <= 63
                && name.starts_with(|c: char| c.is_ascii_alphanumeric())
                && name.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
            if !valid {
                return Err(SandboxError::invalid("not a sandbox name")
                    .with_subject(format!("{name:?}"))
                    .with_hint("use up to 63 letters, digits, `.`, `_` and `-`, and start with a letter or digit"));
            }
        }
        check_labels(&self.labels)
    }
}

/// How to attach. There is nothing to choose yet.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct StartOptions {}

/// Whether a snapshot is meant to stay.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Retention {
    /// Until it is deleted.
    #[default]
    Kept,
    /// It is a step in another call, such as `fork`, which deletes it. It is not listed, sandboxes
    /// resumed from it take its parent as their origin, and `gc` frees one that a crash left.
    Transient,
}

/// What a snapshot must keep, and how it is noted.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct SnapshotOptions {
    /// Notes that listings give back.
    pub labels: Labels,
    /// Fail with `Unsupported` rather than keep less than this.
    pub require: Option<SnapshotScope>,
    /// Whether it is meant to stay.
    pub retention: Retention,
}

impl SnapshotOptions {
    setters!(labels: Labels, require: some SnapshotScope, retention: Retention);

    /// Adds a label.
    #[must_use]
    pub fn label(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.labels.insert(key.into(), value.into());
        self
    }

    pub(crate) fn check(&self, capabilities: &Capabilities) -> Result<()> {
        capabilities.require(Feature::Snapshots)?;
        if self.require == Some(SnapshotScope::FileSystem)
            && capabilities.snapshot_scope == SnapshotScope::Workspace
        {
            let message = format!(
                "snapshots on the {} backend keep only the workspace",
                capabilities.backend
            );
            return Err(SandboxError::new(ErrorKind::Unsupported, message)
                .with_hint("build what lies outside the workspace into the image"));
        }
        check_labels(&self.labels)
    }
}

/// What a resumed sandbox may have, and how it is named.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ResumeOptions {
    /// What the snapshot's settings may use, beyond what the client's policy allows.
    pub allow: Grants,
    /// The new sandbox's name, labels, lifetime and progress. None of these is inherited.
    pub sandbox: ProvisionOptions,
}

impl ResumeOptions {
    setters!(allow: into Grants, sandbox: ProvisionOptions);
}

/// How forks are started.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ForkOptions {
    /// How many start at a time; 4 by default.
    pub concurrency: usize,
}

impl Default for ForkOptions {
    fn default() -> Self {
        Self { concurrency: 4 }
    }
}

impl ForkOptions {
    setters!(concurrency: usize);
}

/// Whether `gc` acts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum GcMode {
    /// It removes what it finds.
    #[default]
    Remove,
    /// It only reports it.
    DryRun,
}

/// What `gc` does.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct GcOptions {
    /// Whether it acts.
    pub mode: GcMode,
    /// How old a half-made thing must be to count as abandoned, rather than as another client's
    /// work in progress; an hour by default.
    pub abandoned_after: Duration,
}

impl Default for GcOptions {
    fn default() -> Self {
        Self { mode: GcMode::Remove, abandoned_after: Duration::from_secs(3600) }
    }
}

impl GcOptions {
    setters!(mode: GcMode, abandoned_after: Duration);
}

fn check_labels(labels: &Labels) -> Result<()> {
    if labels.iter().map(|(key, value)| key.len() + value.len() + 8).sum::<usize>() > LABEL_BYTES {
        return Err(SandboxError::exceeded(format!(
            "labels may hold {} KiB in all",
            LABEL_BYTES >> 10
        )));
    }
    Ok(())
}
