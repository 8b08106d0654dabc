//! What a backend stores about a sandbox or a snapshot, as versioned JSON.

use std::time::SystemTime;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::{
    Capabilities, ErrorKind, Labels, Lifetime, Manifest, Namespace, ProvisionOptions, Result,
    Retention,
};
use crate::{SandboxError, SandboxInfo, SandboxState, SessionHandle, SnapshotId, SnapshotInfo};
use crate::{SnapshotOptions, SnapshotScope};

const VERSION: u32 = 1;

/// The facts about a sandbox that never change. It holds no secret.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct SandboxRecord {
    version: u32,
    /// The namespace that it was made in.
    pub namespace: Namespace,
    /// Its name.
    pub name: Option<String>,
    /// The caller's notes.
    pub labels: Labels,
    /// When it was made.
    pub created: SystemTime,
    /// What ends it.
    pub lifetime: Lifetime,
    /// The snapshot that it was resumed from.
    pub origin: Option<SnapshotId>,
    /// Its settings.
    pub settings: Manifest,
}

impl SandboxRecord {
    /// The record of a sandbox made at `now` from a manifest.
    pub fn new(
        namespace: &Namespace,
        manifest: &Manifest,
        options: &ProvisionOptions,
        now: SystemTime,
    ) -> Self {
        Self {
            version: VERSION,
            namespace: namespace.clone(),
            name: options.name.clone(),
            labels: options.labels.clone(),
            created: now,
            lifetime: options.lifetime,
            origin: None,
            settings: manifest.settings(),
        }
    }

    /// Starts the record of a snapshot of this sandbox, after checking the options.
    pub fn snapshot(
        &self,
        capabilities: &Capabilities,
        handle: &SessionHandle,
        options: SnapshotOptions,
        now: SystemTime,
    ) -> Result<SnapshotRecord> {
        options.check(capabilities)?;
        Ok(SnapshotRecord {
            version: VERSION,
            namespace: self.namespace.clone(),
            parent: self.origin.clone(),
            sandbox: handle.clone(),
            created: now,
            scope: capabilities.snapshot_scope,
            left_out: Vec::new(),
            labels: options.labels,
            retention: options.retention,
            settings: self.settings.clone(),
        })
    }

    /// Adds the facts that do change.
    pub fn into_info(
        self,
        handle: SessionHandle,
        state: SandboxState,
        expires: Option<SystemTime>,
    ) -> SandboxInfo {
        let Self { name, labels, created, lifetime, origin, settings, .. } = self;
        SandboxInfo { handle, name, labels, state, created, expires, lifetime, origin, settings }
    }

    /// The stored form.
    pub fn to_json(&self) -> Result<String> {
        encode(self)
    }

    /// Reads the stored form. One from a newer release is `Unsupported`, and a broken one `Corrupt`.
    pub fn from_json(json: &[u8]) -> Result<Self> {
        decode(json)
    }
}

/// The facts about a snapshot. It holds no secret.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct SnapshotRecord {
    version: u32,
    /// Its sandbox's namespace.
    pub namespace: Namespace,
    /// The snapshot that its sandbox was resumed from.
    pub parent: Option<SnapshotId>,
    /// The sandbox that it was taken of.
    pub sandbox: SessionHandle,
    /// When it was taken.
    pub created: SystemTime,
    /// Which files it keeps.
    pub scope: SnapshotScope,
    /// The paths whose content it lacks.
    pub left_out: Vec<String>,
    /// The caller's notes.
    pub labels: Labels,
    /// Whether it is meant to stay, and so is listed.
    pub retention: Retention,
    /// The sandbox's settings.
    pub settings: Manifest,
}

impl SnapshotRecord {
    /// Notes the mounts that the snapshot leaves out, and refuses if the workspace is on one.
    pub fn leave_out(&mut self, mounts: impl IntoIterator<Item = String>) -> Result<()> {
        let workdir = crate::SandboxPath::from(self.settings.workdir());
        self.left_out.extend(mounts);
        self.left_out.sort();
        self.left_out.dedup();
        match self.left_out.iter().find(|mount| workdir.starts_with(&mount.into())) {
            None => Ok(()),
            Some(mount) => Err(SandboxError::new(
                ErrorKind::Unsupported,
                format!("the workspace is on the mount {mount}, which a snapshot would leave out"),
            )
            .with_hint("save the workspace with a checkpoint, or use a workdir that no mount, image VOLUME or read_only_root covers")),
        }
    }

    /// The record of a sandbox resumed from this snapshot, whose id is `id`, at `now`.
    pub fn resumed(
        &self,
        id: &SnapshotId,
        namespace: &Namespace,
        options: &ProvisionOptions,
        now: SystemTime,
    ) -> SandboxRecord {
        let origin = match self.retention {
            Retention::Kept => Some(id.clone()),
            Retention::Transient => self.parent.clone(),
        };
        SandboxRecord { origin, ..SandboxRecord::new(namespace, &self.settings, options, now) }
    }

    /// The form that listings give.
    pub fn into_info(self, id: SnapshotId) -> SnapshotInfo {
        let Self { parent, sandbox, created, scope, left_out, labels, settings, .. } = self;
        SnapshotInfo { id, parent, sandbox, created, scope, left_out, labels, settings }
    }

    /// The stored form.
    pub fn to_json(&self) -> Result<String> {
        encode(self)
    }

    /// Reads the stored form. One from a newer release is `Unsupported`, and a broken one `Corrupt`.
    pub fn from_json(json: &[u8]) -> Result<Self> {
        decode(json)
    }
}

fn encode(record: &impl Serialize) -> Result<String> {
    serde_json::to_string(record)
        .map_err(|error| SandboxError::invalid("the record cannot be stored").with_source(error))
}

fn decode<T: DeserializeOwned>(json: &[u8]) -> Result<T> {
    #[derive(Deserialize)]
    struct Header {
        version: u32,
    }
    let corrupt = |error| {
        SandboxError::new(ErrorKind::Corrupt, "the stored record is broken").with_source(error)
    };
    let Header { version } = serde_json::from_slice(json).map_err(corrupt)?;
    if version > VERSION {
        let message = format!("stored in format {version}, and this release reads up to {VERSION}");
        return Err(SandboxError::new(ErrorKind::Unsupported, message).with_hint("upgrade"));
    }
    serde_json::from_slice(json).map_err(corrupt)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Users have this on disk: it must open in every later release.
    const SNAPSHOT_V1: &str = r#"{"version":1,"namespace":"default","parent":"docker-snap-aa","sandbox":"docker-bb","created":{"secs_since_epoch":1798000000,"nanos_since_epoch":5},"scope":"file_system","left_out":["/data"],"labels":{"a b":"c"},"retention":"kept","settings":{"version":1,"image":"debian:12","ttl":"2h"}}"#;

    const SANDBOX_V1: &str = r#"{"version":1,"namespace":"default","name":"dev","labels":{"a b":"c"},"created":{"secs_since_epoch":1798000000,"nanos_since_epoch":5},"lifetime":{"owned":{"grace":{"secs":20,"nanos":0}}},"origin":"docker-snap-aa","settings":{"version":1,"image":"debian:12"}}"#;

    #[test]
    fn a_version_1_sandbox_record_opens_whole() {
        let record = SandboxRecord::from_json(SANDBOX_V1.as_bytes()).unwrap();
        assert_eq!(record.lifetime, Lifetime::OWNED);
        assert_eq!(record.to_json().unwrap(), SANDBOX_V1);
    }

    #[test]
    fn a_version_1_snapshot_record_opens_whole() {
        let record = SnapshotRecord::from_json(SNAPSHOT_V1.as_bytes()).unwrap();
        assert_eq!(record.settings.image(), "debian:12");
        assert_eq!(record.to_json().unwrap(), SNAPSHOT_V1);
    }

    #[test]
    fn newer_and_broken_records_are_told_apart() {
        let kind = |json: &str| SnapshotRecord::from_json(json.as_bytes()).unwrap_err().kind();
        assert_eq!(kind(r#"{"version":2}"#), ErrorKind::Unsupported);
        assert_eq!(kind(r#"{"version":1}"#), ErrorKind::Corrupt);
    }
}
