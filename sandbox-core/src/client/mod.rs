//! The lifecycle of sandboxes and snapshots.

mod ext;
mod fork;
mod info;
mod options;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

pub use ext::ClientExt;
pub use info::{Finding, Garbage, Health, SandboxInfo, SandboxState, SnapshotInfo};
pub use options::{
    ForkOptions, GcMode, GcOptions, Labels, Lifetime, ProvisionOptions, ResumeOptions, Retention,
    SnapshotOptions, StartOptions,
};

use crate::{Capabilities, Feature, Manifest, Result, SandboxError, SandboxSession};
use crate::{SessionHandle, SnapshotId};

/// A backend: it makes, finds, snapshots and destroys sandboxes.
///
/// Callers mostly use the short forms in [`ClientExt`]. Calls that take a handle or a snapshot id
/// work from any process and any [`Namespace`](crate::Namespace); listing, names, deleting a
/// snapshot and `gc` stay within the client's own.
///
/// A backend that declares [`Feature::Snapshots`] implements the four snapshot methods, and one that
/// declares [`Feature::Ttl`] implements `renew` and `gc_with`. Later releases add only provided methods.
#[async_trait]
pub trait SandboxClient: Send + Sync {
    /// What the backend enforces and what its snapshots keep.
    fn capabilities(&self) -> &Capabilities;

    /// This client as a value that cleanup can hold on to: usually `Arc::new(self.clone())`.
    fn to_shared(&self) -> Arc<dyn SandboxClient>;

    /// Makes a sandbox and applies the manifest, all or nothing: a failed or dropped call leaves
    /// nothing behind.
    ///
    /// A setting that the backend cannot honour is `Unsupported`, a name in use `AlreadyExists`, a
    /// missing secret `NotFound`, and a failing setup command `CommandFailed`.
    async fn provision_with(
        &self,
        manifest: &Manifest,
        options: ProvisionOptions,
    ) -> Result<SessionHandle>;

    /// Attaches, as often as asked. A sandbox that its engine stopped is started again with its
    /// files. One that is lost or expired is `SandboxNotFound`, never a fresh one.
    async fn start_with(
        &self,
        handle: &SessionHandle,
        options: StartOptions,
    ) -> Result<Arc<dyn SandboxSession>>;

    /// Destroys the sandbox and all that it owns. Stopping one that is gone is fine. Its sessions
    /// then fail with `SandboxNotFound`.
    async fn stop(&self, handle: &SessionHandle) -> Result<()>;

    /// Saves the sandbox's files and settings, but not its processes. The sandbox keeps running,
    /// and calls made meanwhile wait without using up their timeouts.
    ///
    /// The snapshot never changes, and outlives its sandbox and its parent. If it would lack the
    /// workspace, because that is on a mount, the error is `Unsupported`.
    async fn snapshot_with(
        &self,
        _handle: &SessionHandle,
        _options: SnapshotOptions,
    ) -> Result<SnapshotId> {
        Err(self.capabilities().refusal(Feature::Snapshots))
    }

    /// Makes a new, independent sandbox with a snapshot's files and settings. Its `ttl` counts afresh.
    ///
    /// A snapshot is data. The secrets, bind mounts, capabilities and network that it names must be
    /// allowed by the options, by the client's policy, or by this client having provisioned with the
    /// same ones; otherwise the error is `NotAllowed`.
    async fn resume_with(
        &self,
        _snapshot: &SnapshotId,
        _options: ResumeOptions,
    ) -> Result<SessionHandle> {
        Err(self.capabilities().refusal(Feature::Snapshots))
    }

    /// The namespace's sandboxes, oldest first, without expired or half-made ones.
    async fn sandboxes(&self) -> Result<Vec<SandboxInfo>>;

    /// The namespace's snapshots, oldest first.
    async fn snapshots(&self) -> Result<Vec<SnapshotInfo>> {
        Ok(Vec::new())
    }

    /// Deletes a snapshot of this namespace. Its children and the sandboxes resumed from it live on.
    /// One that is not there is `SnapshotNotFound`.
    async fn delete_snapshot(&self, snapshot: &SnapshotId) -> Result<()> {
        Err(SandboxError::snapshot_not_found(snapshot))
    }

    /// Describes one sandbox.
    async fn inspect(&self, handle: &SessionHandle) -> Result<SandboxInfo> {
        handle.id_for(&self.capabilities().backend)?;
        let found = self.sandboxes().await?.into_iter().find(|info| info.handle == *handle);
        found.ok_or_else(|| SandboxError::sandbox_not_found(handle))
    }

    /// Makes `count` copies of a sandbox from one capture: all of them, or none. They inherit its
    /// settings, grants, labels and [`Lifetime`], and the capture is cleaned up.
    async fn fork_with(
        &self,
        handle: &SessionHandle,
        count: usize,
        options: ForkOptions,
    ) -> Result<Vec<SessionHandle>> {
        fork::through_snapshot(self.to_shared(), handle, count, options).await
    }

    /// Makes the sandbox expire `ttl` from now, whether or not it had a `ttl`.
    async fn renew(&self, _handle: &SessionHandle, _ttl: Duration) -> Result<()> {
        Err(self.capabilities().refusal(Feature::Ttl))
    }

    /// Frees what is ours and expired or unreferenced, and says what that was.
    async fn gc_with(&self, _options: GcOptions) -> Result<Vec<Garbage>> {
        Ok(Vec::new())
    }

    /// Checks what the backend needs, for a person to read.
    async fn diagnose(&self) -> Vec<Finding> {
        Vec::new()
    }
}
