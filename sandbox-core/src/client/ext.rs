//! The short forms of the lifecycle calls.

use std::fmt::Display;
use std::sync::Arc;

use async_trait::async_trait;

use crate::error::Context;
use crate::{
    ErrorKind, ForkOptions, Garbage, GcOptions, Manifest, ProvisionOptions, Result, ResumeOptions,
};
use crate::{Sandbox, SandboxClient, SandboxError, SandboxSession, SessionHandle, SnapshotId};
use crate::{SnapshotOptions, StartOptions};

/// Conveniences that every [`SandboxClient`] has.
#[async_trait]
pub trait ClientExt: SandboxClient {
    /// [`provision_with`](SandboxClient::provision_with) the defaults: the sandbox lives until
    /// `stop` or its `ttl`.
    async fn provision(&self, manifest: &Manifest) -> Result<SessionHandle> {
        let provisioned = self.provision_with(manifest, ProvisionOptions::default()).await;
        provisioned.map_err(|error| error.with_operation("provision"))
    }

    /// [`start_with`](SandboxClient::start_with) the defaults.
    async fn start(&self, handle: &SessionHandle) -> Result<Arc<dyn SandboxSession>> {
        self.start_with(handle, StartOptions::default()).await.during("start", handle)
    }

    /// [`snapshot_with`](SandboxClient::snapshot_with) the defaults.
    async fn snapshot(&self, handle: &SessionHandle) -> Result<SnapshotId> {
        self.snapshot_with(handle, SnapshotOptions::default()).await.during("snapshot", handle)
    }

    /// [`resume_with`](SandboxClient::resume_with) the defaults.
    async fn resume(&self, snapshot: &SnapshotId) -> Result<SessionHandle> {
        self.resume_with(snapshot, ResumeOptions::default()).await.during("resume", snapshot)
    }

    /// [`fork_with`](SandboxClient::fork_with) the defaults.
    async fn fork(&self, handle: &SessionHandle, count: usize) -> Result<Vec<SessionHandle>> {
        self.fork_with(handle, count, ForkOptions::default()).await.during("fork", handle)
    }

    /// [`gc_with`](SandboxClient::gc_with) the defaults.
    async fn gc(&self) -> Result<Vec<Garbage>> {
        self.gc_with(GcOptions::default()).await.map_err(|error| error.with_operation("gc"))
    }

    /// An owned sandbox, which starts when first used.
    fn sandbox(&self, manifest: &Manifest) -> Sandbox {
        Sandbox::new(self.to_shared(), manifest.clone(), ProvisionOptions::default())
    }

    /// Finds a sandbox by its name, its handle, or a unique prefix of its handle or id.
    async fn find_sandbox(&self, text: &str) -> Result<SessionHandle> {
        // A whole handle needs no listing, and may belong to another namespace.
        let handle = text.parse::<SessionHandle>().ok();
        if let Some(handle) =
            handle.filter(|handle| handle.backend() == self.capabilities().backend)
        {
            match self.inspect(&handle).await {
                Err(error) if error.kind() == ErrorKind::SandboxNotFound => {}
                found => return Ok(found?.handle),
            }
        }
        let sandboxes = self.sandboxes().await?;
        if let Some(named) = sandboxes.iter().find(|info| info.name.as_deref() == Some(text)) {
            return Ok(named.handle.clone());
        }
        let found =
            by_prefix(sandboxes.into_iter().map(|info| info.handle), SessionHandle::id, text)?;
        found.ok_or_else(|| SandboxError::sandbox_not_found(text.escape_debug()))
    }

    /// Finds a snapshot by a unique prefix of its id. A whole id that is not listed is returned
    /// unchecked, since it may belong to another namespace.
    async fn find_snapshot(&self, text: &str) -> Result<SnapshotId> {
        let ids = self.snapshots().await?.into_iter().map(|info| info.id);
        let found = by_prefix(ids, SnapshotId::id, text)?.or_else(|| text.parse().ok());
        found.ok_or_else(|| SandboxError::snapshot_not_found(text.escape_debug()))
    }
}

impl<C: SandboxClient + ?Sized> ClientExt for C {}

fn by_prefix<T: Display>(
    all: impl Iterator<Item = T>,
    id: fn(&T) -> &str,
    text: &str,
) -> Result<Option<T>> {
    let mut found: Vec<_> = all
        .filter(|item| {
            let (whole, id) = (item.to_string(), id(item));
            // The backend's name alone is no prefix: it would pick whatever happens to exist.
            let reaches_id = text.len() > whole.len() - id.len();
            (reaches_id && whole.starts_with(text)) || (!text.is_empty() && id.starts_with(text))
        })
        .collect();
    if let Some(exact) = found.iter().position(|item| id(item) == text || item.to_string() == text)
    {
        return Ok(Some(found.swap_remove(exact)));
    }
    if found.len() > 1 {
        let some: Vec<_> = found.iter().take(5).map(T::to_string).collect();
        let message =
            format!("is the start of {} ids, among them {}", found.len(), some.join(", "));
        return Err(SandboxError::new(ErrorKind::InvalidInput, message)
            .with_subject(text)
            .with_hint("give more of the id"));
    }
    Ok(found.pop())
}
