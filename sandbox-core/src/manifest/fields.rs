//! The manifest as it is stored.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize};

use super::scalars::{self, Span, Text, Version};
use super::{Entry, Mount, Network};
use crate::FileAccess;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table of manifest keys")]
pub(super) struct Fields {
    pub(super) version: Version,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) image: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) platform: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) workdir: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) shell: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) command_timeout: Option<Span>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) setup_timeout: Option<Span>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) user: Option<Text>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) network: Option<Network>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) setup: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) setup_network: Option<Network>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) secrets: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) add_capabilities: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) read_only_root: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) file_access: Option<FileAccess>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) ttl: Option<Span>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty", deserialize_with = "variables")]
    pub(super) env: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "Limits::is_unset")]
    pub(super) limits: Limits,
    /// Shared, so that taking a manifest's settings does not copy its files.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) entries: Arc<Vec<Entry>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) mounts: Vec<Mount>,
}

/// A sandbox's resource limits. `None` is a limit left at its default.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table of limits")]
#[non_exhaustive]
pub struct Limits {
    /// Bytes of memory, with no swap on top.
    #[serde(skip_serializing_if = "Option::is_none", deserialize_with = "scalars::size")]
    pub memory: Option<u64>,
    /// Cores' worth of CPU time. By default there is no limit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpus: Option<f64>,
    /// Processes and threads.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pids: Option<u32>,
    /// Live [managed processes](crate::ProcessManager).
    #[serde(skip_serializing_if = "Option::is_none")]
    pub processes: Option<u32>,
}

impl Limits {
    /// The memory limit; by default 4 GiB.
    pub fn memory_or_default(&self) -> u64 {
        self.memory.unwrap_or(4 << 30)
    }

    /// The limit on processes and threads; by default 512.
    pub fn pids_or_default(&self) -> u32 {
        self.pids.unwrap_or(512)
    }

    /// The limit on live managed processes; by default 128.
    pub fn processes_or_default(&self) -> u32 {
        self.processes.unwrap_or(128)
    }

    fn is_unset(&self) -> bool {
        *self == Self::default()
    }
}

fn variables<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<BTreeMap<String, String>, D::Error> {
    let variables = BTreeMap::<String, Text>::deserialize(deserializer)?;
    Ok(variables.into_iter().map(|(name, value)| (name, value.0)).collect())
}
