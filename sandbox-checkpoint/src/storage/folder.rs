//! Storage in a local folder, which several processes can share.

use std::fs::{self, File, TryLockError};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};
use sandbox_core::{Digest, Result};
use tempfile::TempPath;
use tokio::io::AsyncWriteExt;
use tokio_util::io::ReaderStream;
use uuid::Uuid;

use super::{CHUNK, Chunks, Lock, Role, Storage, object_key};
use crate::error::{at, blocking, unless_absent};

/// Values are written here, then renamed into place.
const INCOMING: &str = "incoming";
/// How often a held lock is tried again. Polling, unlike a blocked thread, can be cancelled.
const LOCK_POLL: Duration = Duration::from_millis(5);

#[derive(Clone)]
pub(crate) struct Folder {
    root: Arc<Path>,
}

impl Folder {
    pub(crate) async fn open(root: &Path) -> Result<Self> {
        let root: Arc<Path> = std::path::absolute(root).map_err(at(root))?.into();
        blocking(move || {
            let mut folder = fs::DirBuilder::new();
            // Workspaces hold secrets.
            std::os::unix::fs::DirBuilderExt::mode(&mut folder, 0o700);
            folder.recursive(true).create(&root).map_err(at(&root))?;
            Ok(Self { root })
        })
        .await
    }

    /// Runs `call` on each key's path, all on one blocking thread.
    async fn each<A: Send + 'static, T: Send + 'static>(
        &self,
        keys: impl IntoIterator<Item = (String, A)>,
        call: fn(&Self, &Path, A) -> io::Result<T>,
    ) -> Result<Vec<T>> {
        let paths: Vec<_> = keys.into_iter().map(|(key, it)| (self.root.join(key), it)).collect();
        if paths.is_empty() {
            return Ok(Vec::new());
        }
        let this = self.clone();
        let one = move |(path, it): (PathBuf, A)| call(&this, &path, it).map_err(at(&path));
        blocking(move || paths.into_iter().map(one).collect()).await
    }

    fn incoming(&self) -> io::Result<(File, TempPath)> {
        let path = self.root.join(INCOMING).join(Uuid::new_v4().to_string());
        let file = with_parent(&path, || File::create_new(&path))?;
        Ok((file, TempPath::try_from_path(path)?))
    }

    async fn lock_file(&self, name: &str, role: Role) -> Result<File> {
        let path = self.root.join(name);
        let file = File::options().read(true).append(true).create(true).open(&path);
        let file = file.map_err(at(&path))?;
        loop {
            match if role == Role::Writer { file.try_lock_shared() } else { file.try_lock() } {
                Ok(()) => return Ok(file),
                Err(TryLockError::WouldBlock) => tokio::time::sleep(LOCK_POLL).await,
                Err(TryLockError::Error(error)) => return Err(at(&path)(error)),
            }
        }
    }
}

/// Runs `create`, making the folder that `path` is in only if that turns out to be missing.
fn with_parent<T>(path: &Path, create: impl Fn() -> io::Result<T>) -> io::Result<T> {
    create().or_else(|error| match path.parent() {
        Some(parent) if error.kind() == io::ErrorKind::NotFound => {
            fs::create_dir_all(parent).and_then(|()| create())
        }
        _ => Err(error),
    })
}

fn install(mut finished: TempPath, path: &Path) -> io::Result<()> {
    with_parent(path, || fs::rename(&finished, path))?;
    finished.disable_cleanup(true);
    Ok(())
}

fn list(path: &Path, key: &str, found: &mut Vec<(String, u64)>) -> io::Result<()> {
    for entry in unless_absent(fs::read_dir(path))?.into_iter().flatten() {
        let entry = entry?;
        let key = format!("{key}/{}", entry.file_name().to_string_lossy());
        match unless_absent(entry.metadata())? {
            Some(metadata) if metadata.is_dir() => list(&entry.path(), &key, found)?,
            Some(metadata) => found.push((key, metadata.len())),
            None => {}
        }
    }
    Ok(())
}

struct FileLock {
    _held: Vec<File>,
}

impl Lock for FileLock {}

#[async_trait]
impl Storage for Folder {
    fn locate(&self, key: &str) -> String {
        self.root.join(key).display().to_string()
    }

    async fn sizes(&self, keys: Vec<String>) -> Result<Vec<Option<u64>>> {
        let keys = keys.into_iter().map(|key| (key, ()));
        self.each(keys, |_, path, ()| unless_absent(fs::metadata(path).map(|it| it.len()))).await
    }

    async fn read(&self, keys: Vec<(String, u64)>) -> Result<Vec<Option<Bytes>>> {
        self.each(keys, |_, path, limit| {
            let Some(file) = unless_absent(File::open(path))? else { return Ok(None) };
            let size = file.metadata()?.len().min(limit);
            let mut value = Vec::with_capacity(size as usize);
            file.take(size).read_to_end(&mut value)?;
            Ok(Some(value.into()))
        })
        .await
    }

    async fn read_stream(&self, key: String) -> Result<Option<Chunks<'static>>> {
        let path = self.root.join(key);
        let file = unless_absent(tokio::fs::File::open(&path).await).map_err(at(&path))?;
        let chunks = file.map(|file| ReaderStream::with_capacity(file, CHUNK));
        Ok(chunks.map(|chunks| chunks.map_err(move |error| at(&path)(error)).boxed()))
    }

    async fn write(&self, values: Vec<(String, Bytes)>) -> Result<()> {
        let written = self.each(values, |this, path, value| {
            let (mut file, incoming) = this.incoming()?;
            io::Write::write_all(&mut file, &value)?;
            drop(file);
            install(incoming, path)
        });
        written.await.map(drop)
    }

    async fn write_object(&self, content: Chunks<'_>) -> Result<(Digest, u64)> {
        let (file, incoming) = self.incoming().map_err(at(&self.root))?;
        let (digest, size) = spool(content, &mut file.into(), &incoming).await?;
        self.each([(object_key(&digest), incoming)], |_, path, it| install(it, path)).await?;
        Ok((digest, size))
    }

    async fn list(&self, folder: &str) -> Result<Vec<(String, u64)>> {
        let (path, key, mut found) = (self.root.join(folder), folder.to_owned(), Vec::new());
        blocking(move || list(&path, &key, &mut found).map(|()| found).map_err(at(&path))).await
    }

    async fn delete(&self, keys: Vec<String>) -> Result<()> {
        let keys = keys.into_iter().map(|key| (key, ()));
        self.each(keys, |_, path, ()| unless_absent(fs::remove_file(path))).await.map(drop)
    }

    async fn lock(&self, role: Role) -> Result<Box<dyn Lock>> {
        // A collector shuts the gate while it waits, or overlapping writers would starve it.
        let gate = self.lock_file("gate.lock", role).await?;
        let mut held = vec![self.lock_file("store.lock", role).await?];
        held.extend((role == Role::Collector).then_some(gate));
        Ok(Box::new(FileLock { _held: held }))
    }

    async fn tidy(&self) -> Result<()> {
        let keys = self.list(INCOMING).await?.into_iter().map(|(key, _)| key);
        let ours =
            |key: &String| key.split_once('/').is_some_and(|it| it.1.parse::<Uuid>().is_ok());
        self.delete(keys.filter(ours).collect()).await
    }
}

/// Copies `content` to `file`, and returns its hash and size. `path` is for errors.
pub(super) async fn spool(
    mut content: Chunks<'_>,
    file: &mut tokio::fs::File,
    path: &Path,
) -> Result<(Digest, u64)> {
    let mut hasher = blake3::Hasher::new();
    let mut file = tokio::io::BufWriter::with_capacity(CHUNK, file);
    while let Some(chunk) = content.try_next().await? {
        hasher.update(&chunk);
        file.write_all(&chunk).await.map_err(at(path))?;
    }
    file.flush().await.map_err(at(path))?;
    Ok((Digest::from_bytes(hasher.finalize().into()), hasher.count()))
}
