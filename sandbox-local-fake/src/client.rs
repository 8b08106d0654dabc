//! The client, and what a test sets up and reads back through it.

use std::fmt;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, Weak};

use sandbox_core::manifest::GitRef;
use sandbox_core::{Lifetime, Namespace, Policy, Result, SessionHandle, SnapshotId};

use crate::image::Root;
use crate::machine::Machine;
use crate::script::Behavior;
use crate::watched::lock;
use crate::world::World;
use crate::{Call, CallRecord, Files, Image, Reply};

/// A backend whose sandboxes live in this process's memory. Clones are the same client.
///
/// It starts no process, and touches no file or socket of the host except to read a manifest's
/// `host` entry. Ids, times and the order in which commands interleave follow from the seed.
#[derive(Clone)]
pub struct FakeClient {
    pub(crate) world: Arc<World>,
    pub(crate) namespace: Namespace,
    pub(crate) policy: Policy,
    pub(crate) owner: Arc<Owner>,
}

/// The sandboxes that are tied to one client.
#[derive(Default)]
pub(crate) struct Owner(pub(crate) Mutex<Vec<Weak<Machine>>>);

impl Drop for Owner {
    fn drop(&mut self) {
        for machine in lock(&self.0).iter().filter_map(Weak::upgrade) {
            if let Lifetime::Owned { grace } = machine.record.lifetime {
                machine.abandon(grace);
            }
        }
    }
}

/// Something that is still there.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Leak {
    /// A sandbox that was not stopped.
    Sandbox(SessionHandle),
    /// A snapshot that was not deleted.
    Snapshot(SnapshotId),
    /// A process that still runs.
    #[non_exhaustive]
    Process {
        /// Where.
        sandbox: SessionHandle,
        /// Its program and arguments.
        argv: Vec<String>,
    },
}

impl FakeClient {
    /// An empty fake with seed 0.
    pub fn new() -> Self {
        Self::with_seed(0)
    }

    /// An empty fake. Two with the same seed give the same answers to the same calls.
    pub fn with_seed(seed: u64) -> Self {
        let (namespace, policy, owner) = Default::default();
        Self { world: Arc::new(World::new(seed)), namespace, policy, owner }
    }

    /// Sets the namespace that it lists and cleans up in.
    #[must_use]
    pub fn namespace(self, namespace: Namespace) -> Self {
        Self { namespace, ..self }
    }

    /// Sets where secrets come from, and what snapshots may have.
    #[must_use]
    pub fn policy(self, policy: Policy) -> Self {
        Self { policy, ..self }
    }

    /// A new client of the same sandboxes, snapshots, scripts and fixtures, as your program would
    /// have after a restart. It keeps the namespace, owns nothing, and has the default policy.
    #[must_use]
    pub fn reconnect(&self) -> Self {
        let (policy, owner) = Default::default();
        Self { policy, owner, ..self.clone() }
    }

    /// Gives the image `name` files, variables and a user. Any other name gets the bare base.
    pub fn register_image(&self, name: impl Into<String>, image: Image) -> Result<()> {
        let root = Root::build(image, self.world.clock.clone())?;
        self.world.state().images.insert(name.into(), root);
        Ok(())
    }

    /// Sets what a `git_repo` entry with this address and reference checks out. One that is not
    /// registered fails to provision.
    pub fn register_repo(&self, url: impl Into<String>, reference: GitRef, files: Files) {
        self.world.state().repositories.push((url.into(), reference, files));
    }

    /// Sets what a bind mount of the host folder `source` starts with; otherwise it is empty. Each
    /// sandbox gets its own copy.
    pub fn register_host_folder(&self, source: impl Into<PathBuf>, files: Files) {
        self.world.state().host_folders.insert(source.into(), files);
    }

    /// Answers every run of a program that matches `pattern` with `reply`.
    ///
    /// A pattern is matched against the program's name and its leading arguments, joined by spaces,
    /// with the shell's `*`, `?` and `[...]`. So `cargo` matches any use of cargo, `cargo test`
    /// matches `cargo test --all`, and `python* *.py` matches `/usr/bin/python3 app.py`.
    ///
    /// Scripts apply in every sandbox, wherever the program is started from, and go before the
    /// built-in utilities. Of several that match, the latest wins.
    pub fn script(&self, pattern: &str, reply: Reply) {
        self.world.scripts.add(pattern, Behavior::Fixed(reply));
    }

    /// Answers matching runs with `replies` in turn. A run after the last one is refused.
    pub fn script_sequence(&self, pattern: &str, replies: impl IntoIterator<Item = Reply>) {
        self.world
            .scripts
            .add(pattern, Behavior::Sequence(Mutex::new(replies.into_iter().collect())));
    }

    /// Runs `program` for each matching run. It returns the exit code; an error is printed to
    /// stderr and is exit code 1. A kill or a timeout drops its future.
    ///
    /// ```
    /// # let client = sandbox_local_fake::FakeClient::new();
    /// client.script_fn("python3", |call| async move {
    ///     call.print(">>> ").await?;
    ///     while let Some(line) = call.read_line().await? {
    ///         call.print(format!("{}\n>>> ", line.len())).await?;
    ///     }
    ///     Ok(0)
    /// });
    /// ```
    pub fn script_fn<F>(&self, pattern: &str, program: impl Fn(Call) -> F + Send + Sync + 'static)
    where
        F: Future<Output = Result<u8>> + Send + 'static,
    {
        let program = Box::new(move |call| futures::FutureExt::boxed(program(call)));
        self.world.scripts.add(pattern, Behavior::Function(program));
    }

    /// Every run of a scripted program so far, in order.
    pub fn calls(&self) -> Vec<CallRecord> {
        self.world.scripts.log().calls.clone()
    }

    /// Every command that a session was asked to run so far, setup included, in order. A shell line
    /// is the last argument of the manifest's shell.
    pub fn commands(&self) -> Vec<CallRecord> {
        self.world.scripts.log().commands.clone()
    }

    /// Everything that the fake could not do so far: unknown programs, flags and syntax that it does
    /// not simulate, caps that were hit, and scripts that ran out or panicked.
    ///
    /// An agent may shrug a failed command off. If this is empty, none failed for the fake's sake.
    pub fn refusals(&self) -> Vec<String> {
        self.world.scripts.log().refusals.clone()
    }

    /// The sandboxes, processes and snapshots that exist, in every namespace.
    pub fn leaks(&self) -> Vec<Leak> {
        let mut leaks = Vec::new();
        for machine in self.world.machines() {
            leaks.push(Leak::Sandbox(machine.handle.clone()));
            leaks.extend(machine.kernel.processes().iter().filter(|it| !it.is_ending()).map(
                |process| Leak::Process {
                    sandbox: machine.handle.clone(),
                    argv: crate::script::texts(&process.argv()),
                },
            ));
        }
        leaks.extend(self.world.state().snapshots.keys().cloned().map(Leak::Snapshot));
        leaks
    }

    /// Checks that every sandbox was stopped and every snapshot deleted.
    ///
    /// # Panics
    ///
    /// With the list of [`leaks`](Self::leaks), if there are any.
    #[track_caller]
    pub fn assert_no_leaks(&self) {
        let leaks = self.leaks();
        assert!(leaks.is_empty(), "left behind in the fake: {leaks:#?}");
    }
}

impl Default for FakeClient {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for FakeClient {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FakeClient").field("namespace", &self.namespace).finish_non_exhaustive()
    }
}
