//! The volume through which the guest reaches every sandbox.
//!
//! It is filled once for each guest, is mounted read-only, and stays out of commits. Nothing checks
//! it beforehand: a start that fails for want of the guest leads here.

use bollard::models::{ContainerCreateBody, HostConfig};
use sandbox_core::Result;
use sandbox_core::backend::random_id;
use sandbox_core::manifest::MountAccess;
use sandbox_link::{GUEST_FOLDER, GUEST_PATH};
use tar::EntryType;

use crate::archive::{self, Item};
use crate::client::Backend;
use crate::launch::Plan;
use crate::names::GUEST_VOLUME_PREFIX;
use crate::owner::Owner;

impl Backend {
    pub(crate) fn guest_volume(&self) -> String {
        format!("{GUEST_VOLUME_PREFIX}{}", self.guest.id())
    }

    pub(crate) async fn fill_guest_volume(&self, plan: &Plan<'_>) -> Result<()> {
        let _turn = self.filling.lock().await;
        let host_config = HostConfig {
            mounts: Some(vec![self.guest_mount(MountAccess::ReadWrite)]),
            ..HostConfig::default()
        };
        let spec = ContainerCreateBody {
            host_config: Some(host_config),
            ..self.scratch_spec(&plan.image_name())
        };
        let scratch = self.create(spec, plan.manifest.platform()).await?;
        let fill = async {
            if self.engine.download(&scratch.id, GUEST_PATH, 1).await?.is_some() {
                return Ok(());
            }
            // Another process may be doing the same, or this one may die. Each writes a copy of its
            // own, and the real name is a link that appears only once that copy is whole.
            let copy = format!("copy-{}", random_id());
            let file = Item {
                name: &copy,
                kind: EntryType::Regular,
                mode: 0o111,
                owner: Owner::ROOT,
                content: self.guest.bytes(),
            };
            let name = GUEST_PATH.rsplit('/').next().unwrap_or_default();
            let link = Item { name, kind: EntryType::Link, content: copy.as_bytes(), ..file };
            self.engine.upload(&scratch.id, GUEST_FOLDER, archive::pack(&[file, link])?).await
        };
        let filled = fill.await;
        scratch.undo().await;
        filled
    }
}
