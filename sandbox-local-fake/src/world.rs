//! What clients of one fake share: the part that an engine would keep.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::SystemTime;

use sandbox_core::backend::SnapshotRecord;
use sandbox_core::manifest::GitRef;
use sandbox_core::{ErrorKind, Result, SandboxError, SessionHandle, SnapshotId};

use crate::Files;
use crate::clock::{Clock, Random, system_time};
use crate::image::Root;
use crate::machine::Machine;
use crate::script::Scripts;
use crate::watched::lock;

pub(crate) struct World {
    pub(crate) clock: Arc<Clock>,
    pub(crate) random: Random,
    pub(crate) scripts: Arc<Scripts>,
    state: Mutex<State>,
}

#[derive(Default)]
pub(crate) struct State {
    pub(crate) sandboxes: BTreeMap<SessionHandle, Arc<Machine>>,
    /// Still being provisioned: they hold their names, but are not listed.
    unfinished: BTreeMap<SessionHandle, Arc<Machine>>,
    pub(crate) snapshots: BTreeMap<SnapshotId, Arc<Snapshot>>,
    pub(crate) images: BTreeMap<String, Root>,
    pub(crate) repositories: Vec<(String, GitRef, Files)>,
    pub(crate) host_folders: BTreeMap<PathBuf, Files>,
}

pub(crate) struct Snapshot {
    pub(crate) record: SnapshotRecord,
    pub(crate) root: Root,
}

impl World {
    pub(crate) fn new(seed: u64) -> Self {
        let (scripts, state) = Default::default();
        Self { clock: Arc::new(Clock::new(seed)), random: Random::new(seed), scripts, state }
    }

    pub(crate) fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    pub(crate) fn new_id(&self) -> String {
        format!("{:016x}", self.random.next())
    }

    /// A time later than any given out before, which orders listings.
    pub(crate) fn now(&self) -> SystemTime {
        system_time(self.clock.tick())
    }

    pub(crate) fn host_folder(&self, source: &Path) -> Files {
        self.state().host_folders.get(source).cloned().unwrap_or_default()
    }

    pub(crate) fn machine(&self, handle: &SessionHandle) -> Result<Arc<Machine>> {
        handle.id_for("fake")?;
        let machine = self.state().sandboxes.get(handle).cloned();
        let machine = machine.ok_or_else(|| SandboxError::sandbox_not_found(handle))?;
        machine.check().map(|()| machine)
    }

    /// The sandboxes that have not expired, oldest first.
    pub(crate) fn machines(&self) -> Vec<Arc<Machine>> {
        let mut machines: Vec<_> = self.state().sandboxes.values().cloned().collect();
        machines.retain(|machine| machine.check().is_ok());
        machines.sort_by_key(|machine| machine.record.created);
        machines
    }

    /// Claims a new sandbox's name.
    pub(crate) fn reserve(&self, machine: Arc<Machine>) -> Result<Unfinished<'_>> {
        let (mut state, record) = (self.state(), &machine.record);
        if let Some(name) = &record.name {
            let mut others = state.sandboxes.values().chain(state.unfinished.values());
            let same = |it: &Machine| {
                it.record.name == record.name && it.record.namespace == record.namespace
            };
            if others.any(|other| same(other) && other.check().is_ok()) {
                return Err(SandboxError::new(
                    ErrorKind::AlreadyExists,
                    "a sandbox has this name already",
                )
                .with_subject(name));
            }
        }
        state.unfinished.insert(machine.handle.clone(), machine.clone());
        Ok(Unfinished { world: self, machine })
    }
}

/// A sandbox that vanishes unless it is [finished](Self::finish).
pub(crate) struct Unfinished<'a> {
    world: &'a World,
    pub(crate) machine: Arc<Machine>,
}

impl Unfinished<'_> {
    pub(crate) fn finish(self) -> Arc<Machine> {
        let (mut state, handle) = (self.world.state(), &self.machine.handle);
        state.unfinished.remove(handle);
        state.sandboxes.insert(handle.clone(), self.machine.clone());
        self.machine.clone()
    }
}

impl Drop for Unfinished<'_> {
    fn drop(&mut self) {
        if self.world.state().unfinished.remove(&self.machine.handle).is_some() {
            self.machine.shut_down();
        }
    }
}
