//! The guest's way into pods.
//!
//! It is uploaded once for each Kubernetes namespace and release, in pieces that fit ConfigMaps. A
//! busybox init container joins them on a volume, so the sandbox's image needs nothing, and the
//! user needs no registry.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use sandbox_core::Result;
use sandbox_link::GuestBinary;
use serde::de::IgnoredAny;
use serde_json::json;
use tokio::sync::Mutex;
use tokio::time::Instant;

use crate::api::{Api, CONFIG_MAPS};
use crate::labels;
use crate::pod::status::Object;

/// A ConfigMap holds 1 MiB.
const PIECE_BYTES: usize = 1_000_000;
/// After this long we look again, in case the pieces have been deleted.
const TRUSTED_FOR: Duration = Duration::from_secs(60);

/// Each piece with its ConfigMap's name, which sorts in their order.
pub(crate) fn pieces(binary: &GuestBinary) -> impl Iterator<Item = (String, &[u8])> {
    let numbered = binary.bytes().chunks(PIECE_BYTES).enumerate();
    numbered.map(|(index, piece)| (format!("sandbox-guest-{}-{index:03}", binary.id()), piece))
}

pub(crate) struct Guests {
    prebuilt: Option<PathBuf>,
    /// By architecture, with when it was last seen in the cluster.
    installed: Mutex<BTreeMap<String, (GuestBinary, Instant)>>,
}

impl Guests {
    pub(crate) fn new(prebuilt: Option<PathBuf>) -> Self {
        Self { prebuilt, installed: Mutex::default() }
    }

    pub(crate) fn load(&self, architecture: &str) -> Result<GuestBinary> {
        GuestBinary::load(architecture, self.prebuilt.as_deref())
    }

    /// The guest for `architecture`, uploaded if the cluster lacks it.
    pub(crate) async fn install(&self, api: &Api, architecture: &str) -> Result<GuestBinary> {
        let mut installed = self.installed.lock().await;
        let binary = match installed.get(architecture) {
            Some((binary, seen)) if seen.elapsed() < TRUSTED_FOR => return Ok(binary.clone()),
            Some((binary, _)) => binary.clone(),
            None => self.load(architecture)?,
        };
        let selector = format!("{}={}", labels::GUEST, binary.id());
        let present: Vec<Object> = api.list_metadata(CONFIG_MAPS, &selector).await?;
        let is_missing = |name: &str| present.iter().all(|it| it.metadata.name != name);
        for (name, piece) in Vec::from_iter(pieces(&binary).filter(|(name, _)| is_missing(name))) {
            let object = json!({
                "apiVersion": "v1",
                "kind": "ConfigMap",
                "metadata": { "name": name, "labels": { labels::GUEST: binary.id() } },
                "immutable": true,
                "binaryData": { &name: BASE64_STANDARD.encode(piece) },
            });
            api.create::<IgnoredAny>(CONFIG_MAPS, &object).await?;
        }
        installed.insert(architecture.into(), (binary.clone(), Instant::now()));
        Ok(binary)
    }
}
