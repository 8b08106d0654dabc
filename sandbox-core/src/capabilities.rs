//! What a backend enforces, and what its snapshots keep.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::manifest::{Mount, Network};
use crate::{ErrorKind, Manifest, Result, SandboxError};

macro_rules! features {
    ($($(#[$doc:meta])* $name:ident => $words:literal,)*) => {
        /// Something that a backend may or may not provide.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(rename_all = "snake_case")]
        #[non_exhaustive]
        pub enum Feature {
            $($(#[$doc])* $name,)*
        }

        impl Feature {
            /// Every feature that this release knows.
            pub const ALL: &[Self] = &[$(Self::$name,)*];
        }

        impl fmt::Display for Feature {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(match self { $(Self::$name => $words,)* })
            }
        }
    };
}

features! {
    /// The manifest's `image`.
    Image => "image",
    /// The manifest's `platform`.
    Platform => "platform",
    /// The manifest's `user`.
    User => "user",
    /// `network = "none"` cuts the sandbox off.
    NoNetwork => "network = \"none\"",
    /// `network = "bridge"`.
    BridgeNetwork => "network = \"bridge\"",
    /// A network chosen by name.
    NamedNetwork => "a named network",
    /// A `setup_network` that differs from `network`.
    SetupNetwork => "setup_network",
    /// The manifest's `secrets`.
    Secrets => "secrets",
    /// The manifest's `add_capabilities`.
    AddCapabilities => "add_capabilities",
    /// The manifest's `read_only_root`.
    ReadOnlyRoot => "read_only_root",
    /// `limits.memory`.
    MemoryLimit => "limits.memory",
    /// `limits.cpus`.
    CpuLimit => "limits.cpus",
    /// `limits.pids`.
    PidsLimit => "limits.pids",
    /// Host folders as mounts.
    BindMounts => "bind mounts",
    /// In-memory mounts.
    TmpfsMounts => "tmpfs mounts",
    /// The manifest's `ttl`, and renewing it.
    Ttl => "ttl",
    /// An owned sandbox goes when its owning process is killed.
    OwnerLease => "owned sandboxes",
    /// Snapshot, resume and fork.
    Snapshots => "snapshots",
    /// Commands are real programs of the image, in real processes.
    NativePrograms => "native programs",
    /// A command's background children outlive it.
    BackgroundJobs => "background jobs",
    /// A timeout or kill ends the whole process tree, children that called `setsid` included.
    KillTree => "ending whole process trees",
    /// Signals can be sent, and death by a signal is told apart from an exit code.
    Signals => "signals",
    /// A command that exceeds the memory limit is reported as such, and the sandbox lives on.
    SurvivesOutOfMemory => "surviving out-of-memory",
    /// A [`ChangeSet`](crate::ChangeSet) is atomic against other clients' file calls.
    AtomicChanges => "atomic changes",
    /// Processes that outlive their client; see [`ProcessManager`](crate::ProcessManager).
    ManagedProcesses => "managed processes",
    /// Commands on a terminal.
    Terminals => "terminals",
    /// Connections to the sandbox's loopback.
    Ports => "ports",
}

/// How far a backend provides a [`Feature`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Support {
    /// Not at all. Asking for it is an error, and a default that needs it is not enforced.
    Unsupported,
    /// It is accepted, and recorded or imitated, but nothing real stands behind it.
    Simulated,
    /// For real.
    Enforced,
}

/// What stands between commands and the host.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Isolation {
    /// Real commands run, and the backend cannot vouch for any boundary.
    None,
    /// No real command runs.
    Simulated,
    /// A container, which shares the host's kernel unless its runtime says otherwise.
    Container,
}

/// Which files a snapshot keeps. None keeps processes or what is on a mount.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum SnapshotScope {
    /// The workspace only. The rest is the image's again on resume.
    Workspace,
    /// The whole file system.
    FileSystem,
}

/// What a backend can do.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Capabilities {
    /// The backend's name, with which its handles start.
    pub backend: String,
    /// What stands between commands and the host.
    pub isolation: Isolation,
    /// What its snapshots keep, if it has [`Feature::Snapshots`].
    pub snapshot_scope: SnapshotScope,
    features: BTreeMap<Feature, Support>,
    /// Why a feature is missing, or how to get it.
    notes: BTreeMap<Feature, String>,
}

impl Capabilities {
    /// A backend with no features yet.
    pub fn new(
        backend: impl Into<String>,
        isolation: Isolation,
        snapshot_scope: SnapshotScope,
    ) -> Self {
        let features =
            Feature::ALL.iter().map(|feature| (*feature, Support::Unsupported)).collect();
        Self {
            backend: backend.into(),
            isolation,
            snapshot_scope,
            features,
            notes: BTreeMap::new(),
        }
    }

    /// Declares features.
    #[must_use]
    pub fn with(mut self, support: Support, features: &[Feature]) -> Self {
        self.features.extend(features.iter().map(|feature| (*feature, support)));
        self
    }

    /// Declares a feature missing, with the reason or the way to get it.
    #[must_use]
    pub fn without(mut self, feature: Feature, note: impl Into<String>) -> Self {
        self.notes.insert(feature, note.into());
        self.with(Support::Unsupported, &[feature])
    }

    /// How far the backend provides `feature`.
    pub fn support(&self, feature: Feature) -> Support {
        self.features.get(&feature).copied().unwrap_or(Support::Unsupported)
    }

    /// Whether `feature` is accepted, for real or simulated.
    pub fn accepts(&self, feature: Feature) -> bool {
        self.support(feature) != Support::Unsupported
    }

    /// Whether `feature` is there for real.
    pub fn enforces(&self, feature: Feature) -> bool {
        self.support(feature) == Support::Enforced
    }

    /// Why `feature` is missing, if the backend says.
    pub fn note(&self, feature: Feature) -> Option<&str> {
        self.notes.get(&feature).map(String::as_str)
    }

    /// An `Unsupported` error unless `feature` is accepted.
    pub fn require(&self, feature: Feature) -> Result<()> {
        if self.accepts(feature) { Ok(()) } else { Err(self.refusal(feature)) }
    }

    /// Refuses a manifest whose network or explicit settings the backend cannot honour.
    pub fn check(&self, manifest: &Manifest) -> Result<()> {
        needs(manifest).try_for_each(|feature| self.require(feature))
    }

    /// The defaults that `manifest` leaves in place and that the backend does not enforce.
    pub fn unenforced_defaults(&self, manifest: &Manifest) -> Vec<Feature> {
        let limits = manifest.limits();
        let defaults = [
            (Feature::MemoryLimit, limits.memory.is_none()),
            (Feature::PidsLimit, limits.pids.is_none()),
        ];
        let unenforced =
            defaults.into_iter().filter(|(feature, unset)| *unset && !self.enforces(*feature));
        unenforced.map(|(feature, _)| feature).collect()
    }

    /// The `Unsupported` error for `feature`, with its note as the hint.
    pub fn refusal(&self, feature: Feature) -> SandboxError {
        let message = format!("the {} backend does not support {feature}", self.backend);
        let hint = self.note(feature).unwrap_or("leave it out, or use another backend");
        SandboxError::new(ErrorKind::Unsupported, message).with_hint(hint)
    }
}

fn needs(manifest: &Manifest) -> impl Iterator<Item = Feature> {
    let limits = manifest.limits();
    let settings = [
        (Feature::Image, manifest.explicit_image().is_some()),
        (Feature::Platform, manifest.platform().is_some()),
        (Feature::User, manifest.user().is_some()),
        (Feature::SetupNetwork, manifest.setup_network() != manifest.network()),
        (Feature::Secrets, !manifest.secrets().is_empty()),
        (Feature::AddCapabilities, !manifest.add_capabilities().is_empty()),
        (Feature::ReadOnlyRoot, manifest.read_only_root()),
        (Feature::MemoryLimit, limits.memory.is_some()),
        (Feature::CpuLimit, limits.cpus.is_some()),
        (Feature::PidsLimit, limits.pids.is_some()),
        (Feature::Ttl, manifest.ttl().is_some()),
    ];
    let networks = [manifest.network(), manifest.setup_network()].map(|network| match network {
        Network::None => Feature::NoNetwork,
        Network::Bridge => Feature::BridgeNetwork,
        Network::Named(_) => Feature::NamedNetwork,
    });
    let mounts = manifest.mounts().iter().map(|mount| match mount {
        Mount::Bind { .. } => Feature::BindMounts,
        Mount::Tmpfs { .. } => Feature::TmpfsMounts,
    });
    let settings = settings.into_iter().filter_map(|(feature, set)| set.then_some(feature));
    settings.chain(networks).chain(mounts)
}
