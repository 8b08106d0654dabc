//! A lock made of objects, for storage that has no locks.
//!
//! Each side announces itself and then looks for the other, so at least one of two rivals sees the
//! other. A writer then withdraws, and a collector waits.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use futures::TryStreamExt;
use object_store::path::Path;
use object_store::{ObjectMeta, ObjectStoreExt, PutPayload};
use sandbox_core::{ErrorKind, Result, SandboxError};
use tokio::task::JoinHandle;
use uuid::Uuid;

use super::{Bucket, Lock, Role};

const LEASES: &str = "leases";
const RENEW_EVERY: Duration = Duration::from_secs(10);
/// Its holder gives up on a lease that went this long without renewal.
const TRUSTED_FOR: Duration = Duration::from_secs(60);
/// Others take its holder for dead after this many seconds, by the server's clock.
const EXPIRY_SECONDS: i64 = 180;
const POLL: Duration = Duration::from_millis(100);

pub(super) struct Lease {
    bucket: Bucket,
    key: Path,
    /// When the last renewal was sent. Wall time, which unlike `Instant` counts a suspend.
    renewed: Arc<Mutex<SystemTime>>,
    renewal: Mutex<Option<JoinHandle<()>>>,
}

impl Lease {
    pub(super) async fn acquire(bucket: &Bucket, role: Role) -> Result<Self> {
        let (own, rival) = match role {
            Role::Writer => ("writer", "collector"),
            Role::Collector => ("collector", "writer"),
        };
        let mut lease = Self::announce(bucket, own).await?;
        while lease.sees(rival).await? {
            if role == Role::Writer {
                lease.release().await;
                tokio::time::sleep(POLL * 3).await;
                lease = Self::announce(bucket, own).await?;
            } else {
                tokio::time::sleep(POLL).await;
            }
        }
        Ok(lease)
    }

    async fn announce(bucket: &Bucket, role: &str) -> Result<Self> {
        let key = Path::from(format!("{LEASES}/{role}-{}", Uuid::new_v4()));
        let renewed = Arc::new(Mutex::new(SystemTime::now()));
        let renewal = tokio::spawn(renew(bucket.clone(), key.clone(), Arc::clone(&renewed)));
        let lease = Self { bucket: bucket.clone(), key, renewed, renewal: Some(renewal).into() };
        let put = bucket.objects.put(&lease.key, PutPayload::from_static(b"\n")).await;
        put.map(|_| lease).map_err(|error| bucket.failed(error))
    }

    /// Whether a living holder has the role. The leases of dead ones are removed.
    async fn sees(&self, role: &str) -> Result<bool> {
        let objects = &self.bucket.objects;
        let all = objects.list(Some(&LEASES.into())).try_collect::<Vec<ObjectMeta>>().await;
        let all = all.map_err(|error| self.bucket.failed(error))?;
        let now = all.iter().find(|it| it.location == self.key).ok_or_else(lost)?.last_modified;
        let mut seen = false;
        for other in &all {
            if (now - other.last_modified).num_seconds() > EXPIRY_SECONDS {
                // Whoever looks next tries again.
                let _ = objects.delete(&other.location).await;
            } else {
                seen |= other.location.filename().is_some_and(|name| name.starts_with(role));
            }
        }
        Ok(seen)
    }

    /// Stops renewing, and returns the removal if that is still to do.
    fn end(&self) -> Option<impl Future<Output = ()> + use<>> {
        self.renewal.lock().unwrap_or_else(PoisonError::into_inner).take()?.abort();
        let (objects, key) = (Arc::clone(&self.bucket.objects), self.key.clone());
        // A lease that cannot be removed expires.
        Some(async move { drop(objects.delete(&key).await) })
    }
}

async fn renew(bucket: Bucket, key: Path, renewed: Arc<Mutex<SystemTime>>) {
    loop {
        tokio::time::sleep(RENEW_EVERY).await;
        let sent = SystemTime::now();
        if bucket.objects.put(&key, PutPayload::from_static(b"\n")).await.is_ok() {
            let mut renewed = renewed.lock().unwrap_or_else(PoisonError::into_inner);
            if !is_fresh(*renewed) {
                return;
            }
            *renewed = sent;
        }
    }
}

fn is_fresh(renewed: SystemTime) -> bool {
    renewed.elapsed().unwrap_or_default() < TRUSTED_FOR
}

fn lost() -> SandboxError {
    SandboxError::new(ErrorKind::Unavailable, "the lease on the store was lost")
}

#[async_trait]
impl Lock for Lease {
    fn check(&self) -> Result<()> {
        let renewed = *self.renewed.lock().unwrap_or_else(PoisonError::into_inner);
        is_fresh(renewed).then_some(()).ok_or_else(lost)
    }

    async fn release(&self) {
        if let Some(removal) = self.end() {
            removal.await;
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if let (Some(removal), Ok(runtime)) = (self.end(), tokio::runtime::Handle::try_current()) {
            runtime.spawn(removal);
        }
    }
}
