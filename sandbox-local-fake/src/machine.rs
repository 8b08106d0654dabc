//! One sandbox: its files, its processes and its lifetime.

use std::io;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use sandbox_core::SessionHandle;
use sandbox_core::backend::SandboxRecord;
use sandbox_core::manifest::{Mount, MountAccess};
use sandbox_core::{Manifest, Result, SandboxError, SandboxInfo, SandboxState, Secrets};
use sandbox_fs::tree::ScanCache;
use sandbox_fs::{Symlinks, Workspace};
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use crate::clock::system_time;
use crate::image::{Root, SEARCH_PATH, login};
use crate::kernel::{Env, Kernel};
use crate::run::Managed;
use crate::tree::{Disk, User};
use crate::watched::{lock, yield_now};
use crate::world::World;

pub(crate) struct Machine {
    pub(crate) handle: SessionHandle,
    pub(crate) record: SandboxRecord,
    pub(crate) secrets: Secrets,
    /// What every command starts with.
    pub(crate) env: Env,
    pub(crate) kernel: Arc<Kernel>,
    pub(crate) workspace: Workspace<Disk>,
    pub(crate) scans: ScanCache,
    pub(crate) managed: Mutex<Vec<Arc<Managed>>>,
    root: Root,
    life: Mutex<Life>,
    turn: Mutex<()>,
}

#[derive(Default)]
struct Life {
    over: bool,
    ttl: Option<Deadline>,
    lease: Option<Deadline>,
}

struct Deadline {
    at: Instant,
    shown: SystemTime,
    /// Ends the sandbox's processes on time, even if nobody asks after it.
    _alarm: Option<AbortOnDropHandle<()>>,
}

impl Machine {
    pub(crate) fn boot(
        world: &World,
        root: Root,
        record: SandboxRecord,
        secrets: Secrets,
    ) -> Result<Arc<Self>> {
        let (handle, settings) = (SessionHandle::new("fake", &world.new_id())?, &record.settings);
        let disk = Disk::new(root.tree.clone(), world.clock.clone(), User::ENGINE);
        let (user, home) = login(&disk, settings, root.user.as_deref())?;
        mount(world, &disk, settings, user)?;
        let disk = disk.as_user(user);
        let workspace = Workspace::new(disk.clone(), &settings.workdir().into())?;
        let machine = Arc::new_cyclic(|machine| {
            let (clock, scripts, seed) =
                (world.clock.clone(), world.scripts.clone(), world.random.next());
            let pids = record.settings.limits().pids_or_default() as usize;
            let kernel = Arc::new(Kernel::new(machine.clone(), disk, clock, scripts, seed, pids));
            let defaults =
                [("HOME", home.as_str()), ("HOSTNAME", &kernel.hostname), ("PATH", SEARCH_PATH)];
            let given = root
                .env
                .iter()
                .chain(record.settings.env())
                .map(|(name, value)| (name.as_str(), value.as_str()));
            let env = defaults.into_iter().chain(given).chain(secrets.expose());
            let env = env.map(|(name, value)| (name.to_owned(), value.into())).collect();
            let (scans, managed, life, turn) = Default::default();
            Self {
                handle,
                record,
                secrets,
                env,
                kernel,
                workspace,
                scans,
                managed,
                root,
                life,
                turn,
            }
        });
        Ok(machine)
    }

    /// The start of every call: it lets other tasks run, as a real call would, and fails once the
    /// sandbox is gone.
    pub(crate) async fn enter(&self) -> Result<()> {
        yield_now().await;
        self.check()
    }

    pub(crate) fn check(&self) -> Result<()> {
        let life = lock(&self.life);
        if !life.over && !life.ttl.iter().chain(&life.lease).any(|it| it.at <= Instant::now()) {
            return Ok(());
        }
        drop(life);
        self.shut_down();
        Err(SandboxError::sandbox_not_found(&self.handle))
    }

    pub(crate) fn shut_down(&self) {
        *lock(&self.life) = Life { over: true, ..Life::default() };
        self.kernel.shut_down();
        lock(&self.managed).clear();
    }

    pub(crate) fn expire_in(self: &Arc<Self>, ttl: Duration) {
        lock(&self.life).ttl = self.deadline(ttl);
    }

    /// Starts the grace of an owned sandbox whose owner is gone.
    pub(crate) fn abandon(self: &Arc<Self>, grace: Duration) {
        lock(&self.life).lease = self.deadline(grace);
    }

    /// `None` if it is too far away to tell from never.
    fn deadline(self: &Arc<Self>, after: Duration) -> Option<Deadline> {
        let (at, machine) = (Instant::now().checked_add(after)?, Arc::downgrade(self));
        let alarm = tokio::runtime::Handle::try_current().ok().map(|runtime| {
            AbortOnDropHandle::new(runtime.spawn(async move {
                tokio::time::sleep_until(at).await;
                let _ = machine.upgrade().map(|machine| machine.check());
            }))
        });
        Some(Deadline {
            at,
            shown: system_time(self.kernel.clock.now()).checked_add(after)?,
            _alarm: alarm,
        })
    }

    pub(crate) fn info(&self) -> SandboxInfo {
        let expires = lock(&self.life).ttl.as_ref().map(|deadline| deadline.shown);
        self.record.clone().into_info(self.handle.clone(), SandboxState::Running, expires)
    }

    /// The files as they are now, with the image's settings.
    pub(crate) fn capture(&self) -> Root {
        Root { tree: self.undivided(|| self.kernel.disk.capture()), ..self.root.clone() }
    }

    /// Keeps a capture on another thread from seeing half of a batch of changes.
    pub(crate) fn undivided<T>(&self, work: impl FnOnce() -> T) -> T {
        let _turn = lock(&self.turn);
        work()
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        self.kernel.shut_down();
    }
}

/// The paths that are file systems of their own, parents first.
pub(crate) fn mount_points(settings: &Manifest) -> Vec<&str> {
    let writable = [settings.workdir(), "/tmp"].into_iter().filter(|_| settings.read_only_root());
    let mut paths: Vec<_> = settings.mounts().iter().map(Mount::path).chain(writable).collect();
    paths.sort_unstable();
    paths.dedup();
    paths
}

/// Makes the workspace and the mounts.
fn mount(world: &World, disk: &Disk, settings: &Manifest, user: User) -> Result<()> {
    let make = |path: &str, owner: User| {
        if disk.stat(path.as_bytes(), Symlinks::Follow).is_ok_and(|found| found.is_dir()) {
            return Ok(());
        }
        disk.create_folders(path.as_bytes(), 0o755)?;
        disk.alter(path.as_bytes(), Symlinks::Follow, |it| {
            (it.uid, it.gid) = (owner.uid, owner.gid)
        })
    };
    let failed = |path: &str, errno| SandboxError::from(io::Error::from(errno)).with_subject(path);
    let (workdir, mut frozen) =
        (settings.workdir(), Vec::from_iter(settings.read_only_root().then_some("/")));
    make(workdir, user).map_err(|errno| failed(workdir, errno))?;
    for path in mount_points(settings) {
        let mount = settings.mounts().iter().find(|mount| mount.path() == path);
        let mounted = make(path, user).and_then(|()| disk.mount(path.as_bytes(), mount.is_none()));
        mounted.map_err(|errno| failed(path, errno))?;
        if let Some(Mount::Bind { source, access, .. }) = mount {
            world.host_folder(source).write_to(
                &disk.as_user(User { uid: user.uid, gid: user.gid, ..User::ENGINE }),
                &path.into(),
            )?;
            frozen.extend((*access == MountAccess::ReadOnly).then_some(path));
        }
    }
    make(workdir, user).map_err(|errno| failed(workdir, errno))?;
    frozen
        .into_iter()
        .try_for_each(|path| disk.freeze(path.as_bytes()).map_err(|errno| failed(path, errno)))
}
