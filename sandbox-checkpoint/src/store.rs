//! Opening a store.

use std::ffi::OsString;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use sandbox_core::{ErrorKind, Result, SandboxError};

use crate::error::{damaged, invalid};
use crate::storage::{Folder, Memory, Storage};

const FORMAT_KEY: &str = "format";
const FORMAT_NAME: &str = "sandbox-checkpoint-store ";
const FORMAT_VERSION: &str = "1";

/// Where checkpoints are kept. Clones share it, and so can other processes unless it is in memory.
#[derive(Clone)]
pub struct Store {
    pub(crate) storage: Arc<dyn Storage>,
}

impl Store {
    /// A new, empty store that lasts until its last clone is dropped.
    pub fn memory() -> Self {
        Self { storage: Arc::new(Memory::default()) }
    }

    /// The store in a local folder, which is made, for its owner's eyes only, if it is missing.
    pub async fn folder(path: impl AsRef<Path>) -> Result<Self> {
        Self::versioned(Folder::open(path.as_ref()).await?).await
    }

    /// The store at a folder's path, `file://PATH`, `memory:` or `s3://BUCKET/PREFIX`.
    ///
    /// A bucket needs the feature `s3`. Its credentials, region and endpoint come from the usual
    /// `AWS_*` variables, or from a query such as `?endpoint=http://localhost:8333&region=eu`.
    pub async fn open(location: &str) -> Result<Self> {
        match location.split_once("://") {
            _ if location.is_empty() => Err(invalid("a store needs a folder or a URL")),
            _ if matches!(location, "memory:" | "memory://") => Ok(Self::memory()),
            None => Self::folder(location).await,
            Some(("file", path)) => Self::folder(path).await,
            #[cfg(feature = "s3")]
            Some(("s3", address)) => Self::versioned(crate::storage::Bucket::open(address)?).await,
            #[cfg(not(feature = "s3"))]
            Some(("s3", _)) => {
                Err(SandboxError::new(ErrorKind::Unsupported, "this build has no S3 stores")
                    .with_hint("build with the feature `s3`"))
            }
            Some((scheme, _)) => Err(invalid(format!("no store has the scheme {scheme:?}"))
                .with_hint("give a folder, memory: or s3://BUCKET/PREFIX")),
        }
    }

    /// The store that `SANDBOX_STORE` names, or else the one in [`default_folder`](Self::default_folder).
    pub async fn open_default() -> Result<Self> {
        match variable("SANDBOX_STORE").map(OsString::into_string) {
            Some(Ok(location)) => Self::open(&location).await,
            Some(Err(path)) => Self::folder(path).await,
            None => Self::folder(Self::default_folder()?).await,
        }
    }

    /// `sandbox/checkpoints` in the user's data directory: `$XDG_DATA_HOME`, or else
    /// `~/.local/share` or, on macOS, `~/Library/Application Support`.
    pub fn default_folder() -> Result<PathBuf> {
        let folder = |name| variable(name).map(PathBuf::from).filter(|path| path.is_absolute());
        let usual = || match std::env::consts::OS {
            "macos" => Some(std::env::home_dir()?.join("Library/Application Support")),
            _ => Some(std::env::home_dir()?.join(".local/share")),
        };
        let data = folder("XDG_DATA_HOME").or_else(usual).ok_or_else(|| {
            SandboxError::new(ErrorKind::NotFound, "this user has no data directory")
                .with_hint("name a store, or set XDG_DATA_HOME")
        })?;
        Ok(data.join("sandbox").join("checkpoints"))
    }

    /// Where it is, for messages. Credentials are left out.
    pub fn location(&self) -> String {
        self.storage.locate("").trim_end_matches('/').to_owned()
    }

    async fn versioned(storage: impl Storage + 'static) -> Result<Self> {
        let place = storage.locate(FORMAT_KEY);
        let Some(found) = storage.read(vec![(FORMAT_KEY.into(), 64)]).await?.pop().flatten() else {
            let format = Bytes::from(format!("{FORMAT_NAME}{FORMAT_VERSION}\n"));
            storage.write(vec![(FORMAT_KEY.into(), format)]).await?;
            return Ok(Self { storage: Arc::new(storage) });
        };
        match String::from_utf8_lossy(&found).trim_end().strip_prefix(FORMAT_NAME) {
            Some(FORMAT_VERSION) => Ok(Self { storage: Arc::new(storage) }),
            Some(other) => {
                let message = format!("{place} says version {other:?}; this build reads version 1");
                Err(SandboxError::new(ErrorKind::Unsupported, message))
            }
            None => Err(damaged(&place, "does not name a checkpoint store's format")),
        }
    }
}

fn variable(name: &str) -> Option<OsString> {
    std::env::var_os(name).filter(|value| !value.is_empty())
}

impl fmt::Debug for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Store").field(&self.location()).finish()
    }
}
