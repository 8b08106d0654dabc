//! A sandbox with a history, and ways to look at a workspace that do not rely on scans.

use std::collections::BTreeMap;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use sandbox_checkpoint::{Checkpoint, Checkpointer, Store};
use sandbox_core::prelude::*;
use sandbox_core::{Digest, FileType};
use sandbox_local_fake::FakeClient;

use crate::meddler::Meddler;

pub(crate) struct Fixture {
    pub(crate) store: Store,
    /// For the test's own calls.
    pub(crate) session: Arc<dyn SandboxSession>,
    /// What `history` reaches the sandbox through.
    pub(crate) meddler: Meddler,
    pub(crate) history: Checkpointer,
}

impl Fixture {
    pub(crate) async fn new(files: &[(&str, &str)]) -> Self {
        Self::in_store(&Store::memory(), files).await
    }

    pub(crate) async fn in_store(store: &Store, files: &[(&str, &str)]) -> Self {
        let session = FakeClient::new().sandbox(&Manifest::default()).to_shared();
        let meddler = Meddler::new(session.clone());
        let history = Checkpointer::new(store, Arc::new(meddler.clone()));
        let fixture = Self { store: store.clone(), session, meddler, history };
        fixture.write(files).await;
        fixture
    }

    pub(crate) async fn write(&self, files: &[(&str, &str)]) {
        for (path, content) in files {
            self.session.write_file(path, content).await.unwrap();
        }
    }

    pub(crate) async fn save(&self) -> Checkpoint {
        self.history.checkpoint().await.unwrap()
    }

    pub(crate) async fn state(&self) -> State {
        state(&*self.session).await
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Node {
    File(u32, SandboxPath),
    Folder(u32),
    Symlink(SandboxPath),
}

/// Contents are held as paths, which print readably.
pub(crate) type State = BTreeMap<SandboxPath, Node>;

pub(crate) async fn state(session: &dyn SandboxSession) -> State {
    let mut state = State::new();
    for entry in session.walk(".").await.unwrap().entries {
        let node = match entry.metadata.file_type {
            FileType::Directory => Node::Folder(entry.metadata.mode),
            FileType::Symlink => Node::Symlink(entry.target.unwrap()),
            _ => Node::File(
                entry.metadata.mode,
                session.read_file(&entry.path).await.unwrap().into(),
            ),
        };
        state.insert(entry.path, node);
    }
    state
}

pub(crate) fn host_state(root: &Path) -> State {
    let (mut state, mut queue) = (State::new(), vec![root.to_owned()]);
    while let Some(folder) = queue.pop() {
        for path in folder.read_dir().unwrap().map(|entry| entry.unwrap().path()) {
            let found = path.symlink_metadata().unwrap();
            let mode = found.permissions().mode() & 0o7777;
            let node = if found.is_dir() {
                queue.push(path.clone());
                Node::Folder(mode)
            } else if found.is_symlink() {
                Node::Symlink(path.read_link().unwrap().as_os_str().as_bytes().into())
            } else {
                Node::File(mode, std::fs::read(&path).unwrap().into())
            };
            state.insert(path.strip_prefix(root).unwrap().as_os_str().as_bytes().into(), node);
        }
    }
    state
}

/// What git keeps of a state.
pub(crate) fn as_git_sees(state: State) -> State {
    let seen = |(path, node)| match node {
        Node::File(mode, content) => Some((path, Node::File(mode & 0o100, content))),
        Node::Folder(_) => None,
        link => Some((path, link)),
    };
    state.into_iter().filter_map(seen).collect()
}

/// Where a folder store keeps `content`.
pub(crate) fn object_path(store: &Path, content: impl AsRef<[u8]>) -> PathBuf {
    let digest = Digest::of(content.as_ref());
    store.join(format!("objects/{digest:.2}/{digest}"))
}

/// Too large to travel in a batch.
pub(crate) fn large_content(seed: u8) -> Vec<u8> {
    (0..=250).map(|byte| byte ^ seed).collect::<Vec<u8>>().repeat(12_000)
}

/// Runs a host program in `folder`, away from the user's git settings, and returns its output.
pub(crate) fn run(folder: &Path, argv: &[&str]) -> Vec<u8> {
    let mut command = std::process::Command::new(argv[0]);
    command
        .env("GIT_CONFIG_GLOBAL", "/dev/null")
        .env("GIT_CEILING_DIRECTORIES", folder.parent().unwrap());
    let output = command.args(&argv[1..]).current_dir(folder).output().unwrap();
    assert!(output.status.success(), "{argv:?}: {}", String::from_utf8_lossy(&output.stderr));
    output.stdout
}

/// Unpacks a checkpoint with the host's `tar`.
pub(crate) async fn unpacked(store: &Store, checkpoint: &Checkpoint) -> tempfile::TempDir {
    let (folder, archive) = (tempfile::tempdir().unwrap(), tempfile::NamedTempFile::new().unwrap());
    store.export(checkpoint, tokio::fs::File::create(&archive).await.unwrap()).await.unwrap();
    run(folder.path(), &["tar", "-xpf", archive.path().to_str().unwrap()]);
    folder
}

/// What `git apply` makes of a checkpoint.
pub(crate) async fn git_applied(store: &Store, checkpoint: &Checkpoint, patch: &str) -> State {
    let (folder, file) =
        (unpacked(store, checkpoint).await, tempfile::NamedTempFile::new().unwrap());
    std::fs::write(&file, patch).unwrap();
    run(folder.path(), &["git", "apply", file.path().to_str().unwrap()]);
    as_git_sees(host_state(folder.path()))
}
