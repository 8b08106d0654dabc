//! The fake as a [`SandboxClient`].

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use sandbox_core::backend::{SandboxRecord, apply_entries, check_ttl, run_setup};
use sandbox_core::limits::FORKS;
use sandbox_core::manifest::Entry;
use sandbox_core::{
    Capabilities, ErrorKind, Feature, Finding, ForkOptions, Garbage, GcMode, GcOptions, Health,
    Isolation, Lifetime, Manifest, ProvisionOptions, Result, ResumeOptions, Retention,
    SandboxClient, SandboxError, SandboxInfo, SandboxSession, Secrets, SessionHandle, SnapshotId,
    SnapshotInfo, SnapshotOptions, SnapshotScope, StartOptions, Support, async_trait,
};
use tracing::instrument;

use crate::FakeClient;
use crate::image::Root;
use crate::kernel::signal;
use crate::machine::{Machine, mount_points};
use crate::session::Session;
use crate::watched::{lock, yield_now};
use crate::world::{Snapshot, Unfinished};

pub(crate) static CAPABILITIES: LazyLock<Arc<Capabilities>> = LazyLock::new(|| {
    use Feature::{AtomicChanges, NativePrograms, NoNetwork, Snapshots, SurvivesOutOfMemory, Ttl};
    let capabilities = Capabilities::new("fake", Isolation::Simulated, SnapshotScope::FileSystem)
        .with(Support::Simulated, Feature::ALL)
        .with(Support::Enforced, &[AtomicChanges, NoNetwork, Snapshots, Ttl])
        .without(NativePrograms, "script the program with FakeClient::script")
        .without(SurvivesOutOfMemory, "memory is not counted; script it with Reply::out_of_memory");
    Arc::new(capabilities)
});

impl FakeClient {
    fn boot(&self, root: Root, record: SandboxRecord, secrets: Secrets) -> Result<Unfinished<'_>> {
        self.world.reserve(Machine::boot(&self.world, root, record, secrets)?)
    }

    fn publish(&self, sandbox: Unfinished<'_>) -> SessionHandle {
        let machine = sandbox.finish();
        if let Some(ttl) = machine.record.settings.ttl() {
            machine.expire_in(ttl);
        }
        if machine.record.lifetime != Lifetime::Independent {
            let mut owned = lock(&self.owner.0);
            if owned.len() == owned.capacity() {
                owned.retain(|machine| machine.strong_count() > 0);
            }
            owned.push(Arc::downgrade(&machine));
        }
        machine.handle.clone()
    }

    /// A manifest's entries, with each repository replaced by its registered files.
    fn entries(&self, manifest: &Manifest) -> Result<Vec<Entry>> {
        let mut entries = Vec::new();
        for entry in manifest.entries() {
            let Entry::GitRepo { url, path, reference, .. } = entry else {
                entries.push(entry.clone());
                continue;
            };
            let state = self.world.state();
            let mut known = state.repositories.iter().filter(|(_, known, _)| known == reference);
            let found =
                known.rfind(|(known, ..)| known == url.expose() || *known == url.to_string());
            let (.., files) = found.ok_or_else(|| {
                SandboxError::new(
                    ErrorKind::NotFound,
                    format!("the fake has no repository at {reference:?}"),
                )
                .with_subject(url)
                .with_hint("give it files with FakeClient::register_repo")
            })?;
            entries.extend(files.entries(path)?);
        }
        Ok(entries)
    }

    fn capture(&self, machine: &Machine, options: SnapshotOptions) -> Result<Snapshot> {
        let mut record =
            machine.record.snapshot(&CAPABILITIES, &machine.handle, options, self.world.now())?;
        record.leave_out(mount_points(&machine.record.settings).into_iter().map(String::from))?;
        Ok(Snapshot { record, root: machine.capture() })
    }
}

#[async_trait]
impl SandboxClient for FakeClient {
    fn capabilities(&self) -> &Capabilities {
        &CAPABILITIES
    }

    fn to_shared(&self) -> Arc<dyn SandboxClient> {
        Arc::new(self.clone())
    }

    #[instrument(name = "provision", skip_all, fields(image = manifest.image()))]
    async fn provision_with(
        &self,
        manifest: &Manifest,
        options: ProvisionOptions,
    ) -> Result<SessionHandle> {
        yield_now().await;
        let secrets = self.policy.admit_provision(&CAPABILITIES, manifest, &options).await?;
        let root = self.world.state().images.get(manifest.image()).cloned();
        let record = SandboxRecord::new(&self.namespace, manifest, &options, self.world.now());
        let sandbox = self.boot(root.unwrap_or_else(Root::base), record, secrets)?;
        let session = Session::new(sandbox.machine.clone());
        apply_entries(&session, &self.entries(manifest)?, &options.progress).await?;
        run_setup(&session, manifest, &options.progress).await?;
        if manifest.setup_network() != manifest.network() {
            sandbox.machine.kernel.processes().iter().for_each(|it| it.signal(signal::KILL));
        }
        Ok(self.publish(sandbox))
    }

    #[instrument(name = "start", skip_all, fields(sandbox = %handle))]
    async fn start_with(
        &self,
        handle: &SessionHandle,
        _: StartOptions,
    ) -> Result<Arc<dyn SandboxSession>> {
        yield_now().await;
        Ok(Arc::new(Session::new(self.world.machine(handle)?)))
    }

    #[instrument(skip_all, fields(sandbox = %handle))]
    async fn stop(&self, handle: &SessionHandle) -> Result<()> {
        yield_now().await;
        handle.id_for("fake")?;
        let machine = self.world.state().sandboxes.remove(handle);
        machine.inspect(|machine| machine.shut_down());
        Ok(())
    }

    #[instrument(name = "snapshot", skip_all, fields(sandbox = %handle))]
    async fn snapshot_with(
        &self,
        handle: &SessionHandle,
        options: SnapshotOptions,
    ) -> Result<SnapshotId> {
        yield_now().await;
        let snapshot = self.capture(&*self.world.machine(handle)?, options)?;
        let id = SnapshotId::new("fake", &self.world.new_id())?;
        self.world.state().snapshots.insert(id.clone(), Arc::new(snapshot));
        Ok(id)
    }

    #[instrument(name = "resume", skip_all, fields(snapshot = %id))]
    async fn resume_with(&self, id: &SnapshotId, options: ResumeOptions) -> Result<SessionHandle> {
        yield_now().await;
        id.id_for("fake")?;
        let snapshot = self.world.state().snapshots.get(id).cloned();
        let snapshot = snapshot.ok_or_else(|| SandboxError::snapshot_not_found(id))?;
        let secrets =
            self.policy.admit_resume(&CAPABILITIES, &snapshot.record.settings, &options).await?;
        let record =
            snapshot.record.resumed(id, &self.namespace, &options.sandbox, self.world.now());
        Ok(self.publish(self.boot(snapshot.root.clone(), record, secrets)?))
    }

    async fn sandboxes(&self) -> Result<Vec<SandboxInfo>> {
        yield_now().await;
        let ours =
            self.world.machines().into_iter().filter(|it| it.record.namespace == self.namespace);
        Ok(ours.map(|machine| machine.info()).collect())
    }

    async fn snapshots(&self) -> Result<Vec<SnapshotInfo>> {
        yield_now().await;
        let state = self.world.state();
        let listed = state.snapshots.iter().filter(|(_, snapshot)| {
            snapshot.record.namespace == self.namespace
                && snapshot.record.retention == Retention::Kept
        });
        let mut infos: Vec<_> =
            listed.map(|(id, it)| it.record.clone().into_info(id.clone())).collect();
        infos.sort_by_key(|info| info.created);
        Ok(infos)
    }

    #[instrument(skip_all, fields(snapshot = %id))]
    async fn delete_snapshot(&self, id: &SnapshotId) -> Result<()> {
        yield_now().await;
        id.id_for("fake")?;
        let mut state = self.world.state();
        if state.snapshots.get(id).is_none_or(|it| it.record.namespace != self.namespace) {
            return Err(SandboxError::snapshot_not_found(id));
        }
        state.snapshots.remove(id);
        Ok(())
    }

    async fn inspect(&self, handle: &SessionHandle) -> Result<SandboxInfo> {
        yield_now().await;
        Ok(self.world.machine(handle)?.info())
    }

    #[instrument(name = "fork", skip_all, fields(sandbox = %handle, count = count))]
    async fn fork_with(
        &self,
        handle: &SessionHandle,
        count: usize,
        _: ForkOptions,
    ) -> Result<Vec<SessionHandle>> {
        yield_now().await;
        if count > FORKS {
            return Err(SandboxError::new(
                ErrorKind::LimitExceeded,
                format!("one call makes at most {FORKS} forks"),
            ));
        }
        let parent = self.world.machine(handle)?;
        if count == 0 {
            return Ok(Vec::new());
        }
        let root = self.capture(&parent, SnapshotOptions::default())?.root;
        let secrets = self.policy.secrets(&parent.record.settings).await?;
        let boot = |_| {
            let mut record = parent.record.clone();
            (record.namespace, record.name, record.created) =
                (self.namespace.clone(), None, self.world.now());
            self.boot(root.clone(), record, secrets.clone())
        };
        let forks = (0..count).map(boot).collect::<Result<Vec<_>>>()?;
        Ok(forks.into_iter().map(|fork| self.publish(fork)).collect())
    }

    #[instrument(skip_all, fields(sandbox = %handle))]
    async fn renew(&self, handle: &SessionHandle, ttl: Duration) -> Result<()> {
        yield_now().await;
        check_ttl(ttl)?;
        self.world.machine(handle).map(|machine| machine.expire_in(ttl))
    }

    #[instrument(name = "gc", skip_all)]
    async fn gc_with(&self, options: GcOptions) -> Result<Vec<Garbage>> {
        yield_now().await;
        let (mut state, mut garbage) = (self.world.state(), Vec::new());
        let now = crate::clock::system_time(self.world.clock.now());
        let mut keep = |found: Option<Garbage>| {
            garbage.extend(found.clone());
            found.is_none() || options.mode == GcMode::DryRun
        };
        state.sandboxes.retain(|handle, machine| {
            let expired = machine.record.namespace == self.namespace && machine.check().is_err();
            keep(expired.then(|| Garbage::new("sandbox", handle.as_str(), "expired")))
        });
        state.snapshots.retain(|id, snapshot| {
            let record = &snapshot.record;
            let old =
                now.duration_since(record.created).is_ok_and(|age| age >= options.abandoned_after);
            let abandoned =
                old && record.namespace == self.namespace && record.retention != Retention::Kept;
            keep(abandoned.then(|| Garbage::new("snapshot", id.as_str(), "abandoned")))
        });
        Ok(garbage)
    }

    async fn diagnose(&self) -> Vec<Finding> {
        let shell = match cfg!(feature = "shell") {
            true => {
                Finding::new(Health::Good, "shell", "built in; other programs must be scripted")
            }
            false => {
                Finding::new(Health::Degraded, "shell", "left out; only scripted programs run")
                    .hint("enable the `shell` feature of sandbox-local-fake")
            }
        };
        vec![Finding::new(Health::Good, "engine", "in this process's memory"), shell]
    }
}
