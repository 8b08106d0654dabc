//! Forking for any backend that has snapshots.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use futures::{StreamExt, stream};

use crate::backend::Pending;
use crate::limits::FORKS;
use crate::{
    ForkOptions, Grants, ProvisionOptions, Result, ResumeOptions, Retention, SandboxClient,
};
use crate::{SandboxError, SessionHandle, SnapshotOptions};

#[tracing::instrument(name = "fork", skip_all, fields(sandbox = %handle, count = count))]
pub(super) async fn through_snapshot(
    client: Arc<dyn SandboxClient>,
    handle: &SessionHandle,
    count: usize,
    options: ForkOptions,
) -> Result<Vec<SessionHandle>> {
    if count > FORKS {
        return Err(SandboxError::exceeded(format!("one call makes at most {FORKS} forks")));
    }
    let parent = client.inspect(handle).await?;
    if count == 0 {
        return Ok(Vec::new());
    }
    let snapshot = client
        .snapshot_with(handle, SnapshotOptions::default().retention(Retention::Transient))
        .await?;
    let owner = client.clone();
    let capture =
        Pending::new(snapshot.clone(), |id| async move { owner.delete_snapshot(&id).await });

    let sandbox = ProvisionOptions::default().labels(parent.labels).lifetime(parent.lifetime);
    let resume = ResumeOptions::default().allow(Grants::all()).sandbox(sandbox);
    let failed = AtomicBool::new(false);
    let start_one = |_| async {
        // Forks under way finish and are stopped below; no more are begun.
        if failed.load(Ordering::Relaxed) {
            return Ok(None);
        }
        let resumed = client.resume_with(&snapshot, resume.clone()).await;
        let fork = resumed.inspect_err(|_| failed.store(true, Ordering::Relaxed))?;
        Ok(Some(Pending::sandbox(client.clone(), fork)))
    };
    let results: Vec<Result<_>> =
        stream::iter(0..count).map(start_one).buffered(options.concurrency.max(1)).collect().await;

    let failure = results.iter().find_map(|result| result.as_ref().err()).cloned();
    let forks = results.into_iter().flatten().flatten();
    if let Some(error) = failure {
        for fork in forks {
            fork.undo().await;
        }
        capture.undo().await;
        return Err(error);
    }
    capture.undo().await;
    Ok(forks.map(Pending::keep).collect())
}
