//! The volume through which the guest reaches every sandbox.
//!
//! It is filled once for each guest, is mounted read-only, and stays out of commits. Nothing checks
//! it beforehand: a start that fails for want of the guest leads here.

use std::collections::HashMap;

use bollard::models::{ContainerCreateBody, HostConfig, Mount, MountType, MountVolumeOptions};
use sandbox_core::Result;
use sandbox_core::backend::random_id;
use sandbox_core::manifest::MountAccess;
use sandbox_link::{GUEST_FOLDER, GUEST_PATH};
use tar::EntryType;

use crate::archive::{self, Item};
use crate::client::Backend;
use crate::launch::Plan;
use crate::names::{GUEST_LABEL, GUEST_VOLUME_PREFIX};
use crate::owner::Owner;

impl Backend {
    pub(crate) fn guest_volume(&self) -> String {
        format!("{GUEST_VOLUME_PREFIX}{}", self.guest.id())
    }

    fn guest_labels(&self) -> HashMap<String, String> {
        [(GUEST_LABEL.into(), self.guest.id().into())].into()
    }

    /// Mounts the volume, which the engine makes if it is missing. It must never copy into it, or an
    /// image could supply the guest of all later sandboxes.
    pub(crate) fn with_guest(&self, mut config: HostConfig, access: MountAccess) -> HostConfig {
        let (volume, is_read_only) = (self.guest_volume(), access == MountAccess::ReadOnly);
        if self.engine.is_podman() {
            // It ignores a mount's volume options.
            let mode = if is_read_only { "ro" } else { "rw" };
            config.binds = Some(vec![format!("{volume}:{GUEST_FOLDER}:{mode},nocopy")]);
            return config;
        }
        config.mounts.get_or_insert_default().push(Mount {
            typ: Some(MountType::VOLUME),
            source: Some(volume),
            target: Some(GUEST_FOLDER.into()),
            read_only: Some(is_read_only),
            volume_options: Some(MountVolumeOptions {
                no_copy: Some(true),
                labels: Some(self.guest_labels()),
                ..MountVolumeOptions::default()
            }),
            ..Mount::default()
        });
        config
    }

    /// Podman would make the volume without its label, and `gc` would never find it.
    pub(crate) async fn label_guest_volume(&self) -> Result<()> {
        if !self.engine.is_podman() {
            return Ok(());
        }
        let volume = self.guest_volume();
        match self.engine.create_volume(volume, self.guest_labels()).await {
            // Of two that race, one is told so.
            Err(error) if error.message().contains("already exists") => Ok(()),
            created => created,
        }
    }

    pub(crate) async fn fill_guest_volume(&self, plan: &Plan<'_>) -> Result<()> {
        let _turn = self.filling.lock().await;
        let spec = ContainerCreateBody {
            host_config: Some(self.with_guest(HostConfig::default(), MountAccess::ReadWrite)),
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
