//! What a sandbox is made from.
//!
//! ```
//! use sandbox_core::Manifest;
//!
//! let built = Manifest::builder().image("debian:12").memory(512 << 20).build()?;
//! let parsed = Manifest::from_toml("image = 'debian:12'\nlimits = { memory = '512m' }")?;
//! assert_eq!(built, parsed);
//! # Ok::<(), sandbox_core::SandboxError>(())
//! ```

mod builder;
mod entry;
mod fields;
mod mount;
mod network;
mod parse;
mod scalars;
#[cfg(test)]
mod tests;
mod validate;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

pub use builder::ManifestBuilder;
pub use entry::{Entry, GitRef, GitUrl};
use fields::Fields;
pub use fields::Limits;
pub use mount::{Mount, MountAccess};
pub use network::Network;
pub use scalars::{parse_duration, parse_size};

use crate::FileAccess;

/// The version of the manifest format that this release writes, and the newest that it reads.
pub const VERSION: u32 = 1;
/// The image of a manifest that names none.
pub const DEFAULT_IMAGE: &str = "debian:stable-slim";

/// A validated description of a sandbox. It is cheap to clone, and remembers which fields were
/// left unset.
///
/// A manifest can name host paths, so trust it as you would a compose file.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Manifest(Arc<Fields>);

impl Manifest {
    /// Starts from the defaults.
    pub fn builder() -> ManifestBuilder {
        ManifestBuilder::default()
    }

    /// Starts from this manifest.
    pub fn to_builder(&self) -> ManifestBuilder {
        ManifestBuilder(Fields::clone(&self.0))
    }

    /// What still applies once the sandbox exists: everything but `entries` and setup.
    #[must_use]
    pub fn settings(&self) -> Self {
        let (entries, setup) = Default::default();
        let fields = Fields::clone(&self.0);
        Self(Arc::new(Fields {
            entries,
            setup,
            setup_network: None,
            setup_timeout: None,
            ..fields
        }))
    }

    /// The image; by default [`DEFAULT_IMAGE`].
    pub fn image(&self) -> &str {
        self.explicit_image().unwrap_or(DEFAULT_IMAGE)
    }

    /// The image, if the manifest names one.
    pub fn explicit_image(&self) -> Option<&str> {
        self.0.image.as_deref()
    }

    /// The image's platform, such as `linux/amd64`; by default the engine's.
    pub fn platform(&self) -> Option<&str> {
        self.0.platform.as_deref()
    }

    /// The workspace's absolute path; by default `/workspace`.
    pub fn workdir(&self) -> &str {
        self.0.workdir.as_deref().unwrap_or("/workspace")
    }

    /// The program and arguments that a shell line is appended to; by default `/bin/sh -c`.
    pub fn shell(&self) -> Vec<String> {
        self.explicit_shell().map_or_else(|| vec!["/bin/sh".into(), "-c".into()], <[_]>::to_vec)
    }

    /// The shell, if the manifest names one.
    pub fn explicit_shell(&self) -> Option<&[String]> {
        self.0.shell.as_deref()
    }

    /// How long `exec` lets a command run; by default 120 s.
    pub fn command_timeout(&self) -> Duration {
        self.0.command_timeout.map_or(Duration::from_secs(120), |span| span.0)
    }

    /// How long each setup command may run; by default 30 min.
    pub fn setup_timeout(&self) -> Duration {
        self.0.setup_timeout.map_or(Duration::from_secs(30 * 60), |span| span.0)
    }

    /// Who runs commands and owns written files, as `user[:group]`; by default the image's user.
    pub fn user(&self) -> Option<&str> {
        self.0.user.as_ref().map(|user| user.0.as_str())
    }

    /// The network; by default none.
    pub fn network(&self) -> &Network {
        self.0.network.as_ref().unwrap_or(&Network::None)
    }

    /// The network while setup runs; by default, and with no setup, [`network`](Self::network).
    pub fn setup_network(&self) -> &Network {
        let during_setup = self.0.setup_network.as_ref().filter(|_| !self.0.setup.is_empty());
        during_setup.unwrap_or(self.network())
    }

    /// Shell lines that run in order after the entries are in place.
    pub fn setup(&self) -> &[String] {
        &self.0.setup
    }

    /// The names of the secrets that commands get as environment variables.
    pub fn secrets(&self) -> &[String] {
        &self.0.secrets
    }

    /// The Linux capabilities to keep, in upper case and without `CAP_`.
    pub fn add_capabilities(&self) -> &[String] {
        &self.0.add_capabilities
    }

    /// Whether only the workspace, `/tmp` and mounts are writable.
    pub fn read_only_root(&self) -> bool {
        self.0.read_only_root.unwrap_or(false)
    }

    /// How far file calls reach; by default the workspace.
    pub fn file_access(&self) -> FileAccess {
        self.0.file_access.unwrap_or_default()
    }

    /// How long the sandbox lives unless renewed; by default until it is stopped.
    pub fn ttl(&self) -> Option<Duration> {
        self.0.ttl.map(|span| span.0)
    }

    /// Environment variables, on top of the image's.
    pub fn env(&self) -> &BTreeMap<String, String> {
        &self.0.env
    }

    /// The resource limits.
    pub fn limits(&self) -> &Limits {
        &self.0.limits
    }

    /// What is put in the workspace, in order.
    pub fn entries(&self) -> &[Entry] {
        &self.0.entries
    }

    /// What is mounted.
    pub fn mounts(&self) -> &[Mount] {
        &self.0.mounts
    }
}

/// Writes only the fields that are set, and `version`.
impl Serialize for Manifest {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0.serialize(serializer)
    }
}

/// Validates. Relative host paths are taken from the current folder.
impl<'de> Deserialize<'de> for Manifest {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let built = ManifestBuilder(Fields::deserialize(deserializer)?).build();
        built.map_err(serde::de::Error::custom)
    }
}
