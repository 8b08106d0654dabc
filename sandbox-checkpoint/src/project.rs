//! A local folder that a sandbox works on a copy of.

mod host;
mod selection;

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures::TryStreamExt;
use sandbox_core::backend::Pending;
use sandbox_core::{ClientExt, Digest, ErrorKind, Manifest, ProvisionOptions, Result};
use sandbox_core::{SandboxClient, SandboxError, SandboxPath, SandboxSession, SessionHandle};
use serde::{Deserialize, Serialize};
use tokio::io::AsyncWriteExt;

use self::host::{HostFolder, Survey};
use crate::checkpoint::LeftOut;
use crate::compare::Delta;
use crate::diff::Source;
use crate::error::{at, blocking, damaged, exceeded, invalid};
use crate::fetch::{Fetcher, moved_on};
use crate::forest::Forest;
use crate::storage::Role;
use crate::{Checkpoint, CheckpointOptions, Checkpointer, Diff, DiffOptions, Record, Store};

pub(crate) const PROJECTS: &str = "project";
/// Past this many, a path that only the sandbox had counts as one that the user removed.
const MAX_ABSENT: usize = 20_000;

/// What is stored beside the baseline.
#[derive(Serialize, Deserialize)]
struct Notes {
    folder: SandboxPath,
    /// What the image, the manifest or setup put in the baseline, and the folder never had.
    absent: BTreeSet<SandboxPath>,
}

/// A local folder, the sandbox that has a copy of it, and the baseline at which they last agreed.
pub struct Project {
    store: Store,
    session: Arc<dyn SandboxSession>,
    notes: Notes,
    baseline: Checkpoint,
}

impl Project {
    /// Makes a sandbox with a copy of `folder`: [`manifest`](Self::manifest), then
    /// [`begin`](Self::begin). A failed or dropped call leaves no sandbox behind.
    pub async fn provision(
        store: &Store,
        client: &dyn SandboxClient,
        manifest: &Manifest,
        folder: impl AsRef<Path>,
        options: ProvisionOptions,
    ) -> Result<SessionHandle> {
        let folder = folder.as_ref();
        let handle =
            client.provision_with(&Self::manifest(manifest, folder).await?, options).await?;
        let guard = Pending::sandbox(client.to_shared(), handle.clone());
        let begun = async { Self::begin(store, client.start(&handle).await?, folder).await }.await;
        guard.settle(begun).await.map(|_| handle)
    }

    /// `manifest` with one more entry, which copies `folder` into the workspace before setup runs.
    /// The copy has `.git`, and lacks what git ignores.
    pub async fn manifest(manifest: &Manifest, folder: impl AsRef<Path>) -> Result<Manifest> {
        let (manifest, folder) = (manifest.to_builder(), real_folder(folder.as_ref()).await?);
        blocking(move || {
            let ignored = selection::ignored_paths(&folder)?;
            manifest.host_excluding(folder, ".", ignored).build()
        })
        .await
    }

    /// Records the workspace, as it is now, as the baseline for pulling into `folder`.
    /// [`Store::forget_sandbox`] removes it.
    pub async fn begin(
        store: &Store,
        session: Arc<dyn SandboxSession>,
        folder: impl AsRef<Path>,
    ) -> Result<Self> {
        let folder = real_folder(folder.as_ref()).await?.as_os_str().as_bytes().into();
        let options = scope();
        let baseline = Checkpoint::new(&Default::default(), None, &options, LeftOut::default())?;
        let notes = Notes { folder, absent: BTreeSet::new() };
        let mut project = Self { store: store.clone(), session, notes, baseline };
        let all = project.changes().await?;
        let (host, deltas) = (project.host(), all.deltas.clone());
        let absent = blocking(move || host.absent(deltas)).await?;
        project.notes.absent = absent.into_iter().take(MAX_ABSENT).collect();
        let lock = store.storage.lock(Role::Writer).await?;
        lock.during(async {
            project.baseline = project.advanced(&all).await?;
            store.publish_record(&project.record().await?, &*lock).await
        })
        .await?;
        Ok(project)
    }

    /// The project that this sandbox began with, in any process; `NotFound` if it has none here.
    pub async fn find(store: &Store, session: Arc<dyn SandboxSession>) -> Result<Self> {
        let handle = session.identity().await?.handle;
        let record = store.record(PROJECTS, handle.as_str()).await?.ok_or_else(|| {
            let message = format!("has no project in the store {}", store.location());
            SandboxError::new(ErrorKind::NotFound, message)
                .with_subject(&handle)
                .with_hint("make the sandbox from a project, and use the same store")
        })?;
        let found = serde_json::from_slice(&record.data).ok().zip(record.checkpoint);
        let (notes, baseline) =
            found.ok_or_else(|| damaged(handle.as_str(), "has a bad project record"))?;
        Ok(Self { store: store.clone(), session, notes, baseline })
    }

    /// The local folder.
    pub fn folder(&self) -> &Path {
        Path::new(OsStr::from_bytes(self.notes.folder.as_bytes()))
    }

    /// What changed in the sandbox since the baseline, without `.git` and new files that git ignores.
    pub async fn changes(&self) -> Result<Diff> {
        self.changes_below(Vec::new()).await
    }

    /// Like [`changes`](Self::changes), but only at or below `paths`, if there are any.
    pub async fn changes_below(&self, paths: Vec<SandboxPath>) -> Result<Diff> {
        let options = DiffOptions { paths, ..DiffOptions::default() };
        let history = Checkpointer::new(&self.store, self.session.clone());
        history.diff_with(&self.baseline, options).await
    }

    /// The paths among `changes` that the user has changed in another way, so that a pull would refuse.
    pub async fn conflicts(&self, changes: &Diff) -> Result<Vec<SandboxPath>> {
        Ok(self.survey(changes).await?.conflicts)
    }

    /// Makes exactly these [`changes`](Self::changes) in the folder, and moves the baseline past them.
    ///
    /// If the user has changed one of the paths in another way, or the sandbox has changed one
    /// again, the error is `Conflict` and nothing has changed. Nothing is ever written in `.git`
    /// or through a symlink.
    pub async fn pull(&mut self, changes: &Diff) -> Result<()> {
        let store = self.store.clone();
        let lock = store.storage.lock(Role::Writer).await?;
        let pulled = lock.during(async {
            self.survey(changes).await?.agreed()?;
            let baseline = self.advanced(changes).await?;
            let staging = self.stage(&changes.deltas).await?;
            // Staging takes time, in which the user may have saved a file.
            let (to_do, host) = (self.survey(changes).await?.agreed()?, self.host());
            blocking(move || host.apply(&to_do, staging.path())).await?;
            changes.deltas.iter().for_each(|delta| _ = self.notes.absent.remove(&delta.path));
            self.baseline = baseline;
            store.publish_record(&self.record().await?, &*lock).await
        });
        pulled.await.map_err(|error| error.with_operation("pull"))
    }

    fn host(&self) -> HostFolder {
        HostFolder(self.folder().to_owned())
    }

    async fn survey(&self, changes: &Diff) -> Result<Survey> {
        if changes.from != self.baseline.digest() || !matches!(changes.source, Source::Live(_)) {
            return Err(invalid(
                "these are not the sandbox's changes since the project's baseline",
            ));
        }
        if !changes.left_out.is_complete() {
            return Err(exceeded(
                "the sandbox has too many unreadable or special files to tell what was removed",
            ));
        }
        real_folder(self.folder()).await?;
        let (host, mut deltas) = (self.host(), changes.deltas.clone());
        let new_here = deltas.iter_mut().filter(|delta| self.notes.absent.contains(&delta.path));
        new_here.for_each(|delta| delta.before = None);
        blocking(move || host.survey(&deltas)).await
    }

    /// The baseline with `changes` made, all in the store. Needs the writer's lock.
    async fn advanced(&self, changes: &Diff) -> Result<Checkpoint> {
        let (options, mut forest) = (scope(), Forest::new(&self.store));
        let edits = changes.deltas.iter().map(|delta| (delta.path.clone(), delta.after.clone()));
        let root = forest.graft(self.baseline.digest(), edits.collect()).await?;
        options.check_total(root.totals().bytes)?;
        let blobs = changes.deltas.iter().filter_map(Delta::new_blob).collect();
        let surprises = Fetcher::run(&self.store, &*self.session, &options, blobs).await?;
        if let Some((blob, _)) = surprises.first() {
            return Err(moved_on(blob));
        }
        forest.save(root.digest(), false).await?;
        Checkpoint::new(&root, None, &options, LeftOut::default())
    }

    /// Puts the new files beside their places, so that each can be moved in by a rename.
    async fn stage(&self, deltas: &[Delta]) -> Result<tempfile::TempDir> {
        let staging = tempfile::Builder::new().prefix(".sandbox-tmp-").tempdir_in(self.folder());
        let staging = staging.map_err(at(self.folder()))?;
        let blobs: Vec<_> = deltas.iter().filter_map(Delta::new_blob).collect();
        let paths: Vec<_> = blobs.iter().map(|it| staged(staging.path(), &it.path)).collect();
        let mut contents = self.store.contents(blobs);
        for path in paths {
            let Some(content) = contents.try_next().await? else { break };
            let mut file = tokio::fs::File::create_new(&path).await.map_err(at(&path))?;
            let mut chunks = content.into_chunks();
            while let Some(chunk) = chunks.try_next().await? {
                file.write_all(&chunk).await.map_err(at(&path))?;
            }
            file.flush().await.map_err(at(&path))?;
        }
        Ok(staging)
    }

    async fn record(&self) -> Result<Record> {
        let handle = self.session.identity().await?.handle;
        let notes = serde_json::to_vec(&self.notes).map_err(|error| invalid(error.to_string()))?;
        Ok(Record::new(PROJECTS, handle.as_str(), notes).checkpoint(self.baseline.clone()))
    }
}

impl fmt::Debug for Project {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Project").field("folder", &self.folder()).finish_non_exhaustive()
    }
}

/// Of a repository, only its own ignore rules are worth a look.
fn scope() -> CheckpointOptions {
    CheckpointOptions::default().exclude(["**/.git/*", "!**/.git/info"])
}

/// Where the new version of `path` waits. The sandbox has no say in the name.
fn staged(staging: &Path, path: &SandboxPath) -> PathBuf {
    staging.join(Digest::of(path.as_bytes()).to_string())
}

async fn real_folder(folder: &Path) -> Result<PathBuf> {
    let real = tokio::fs::canonicalize(folder).await.map_err(at(folder))?;
    tokio::fs::read_dir(&real).await.map(|_| real.clone()).map_err(at(folder))
}
