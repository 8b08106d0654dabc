//! Storage that lasts as long as its process.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use async_trait::async_trait;
use bytes::{Bytes, BytesMut};
use futures::{StreamExt, TryStreamExt, stream};
use sandbox_core::{Digest, Result};
use tokio::sync::{OwnedRwLockReadGuard, OwnedRwLockWriteGuard, RwLock};

use super::{CHUNK, Chunks, Lock, Role, Storage, object_key};

#[derive(Default)]
pub(crate) struct Memory {
    values: Mutex<HashMap<String, Bytes>>,
    roles: Arc<RwLock<()>>,
}

impl Memory {
    fn values(&self) -> MutexGuard<'_, HashMap<String, Bytes>> {
        self.values.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Lock for OwnedRwLockReadGuard<()> {}
impl Lock for OwnedRwLockWriteGuard<()> {}

#[async_trait]
impl Storage for Memory {
    fn locate(&self, key: &str) -> String {
        format!("memory:{key}")
    }

    async fn sizes(&self, keys: Vec<String>) -> Result<Vec<Option<u64>>> {
        let values = self.values();
        Ok(keys.iter().map(|key| Some(values.get(key)?.len() as u64)).collect())
    }

    async fn read(&self, keys: Vec<(String, u64)>) -> Result<Vec<Option<Bytes>>> {
        let values = self.values();
        let cut = |value: &Bytes, limit: u64| value.slice(..limit.min(value.len() as u64) as usize);
        Ok(keys.iter().map(|(key, limit)| Some(cut(values.get(key)?, *limit))).collect())
    }

    async fn read_stream(&self, key: String) -> Result<Option<Chunks<'static>>> {
        Ok(self.values().get(&key).cloned().map(|mut rest| {
            let next = move || (!rest.is_empty()).then(|| Ok(rest.split_to(rest.len().min(CHUNK))));
            stream::iter(std::iter::from_fn(next)).boxed()
        }))
    }

    async fn write(&self, values: Vec<(String, Bytes)>) -> Result<()> {
        // A value may be a slice of a whole reply, which it would otherwise keep alive.
        let copies = values.into_iter().map(|(key, value)| (key, Bytes::copy_from_slice(&value)));
        self.values().extend(copies);
        Ok(())
    }

    async fn write_object(&self, content: Chunks<'_>) -> Result<(Digest, u64)> {
        let value = content.try_collect::<BytesMut>().await?.freeze();
        let (digest, size) = (Digest::of(&value), value.len() as u64);
        self.values().insert(object_key(&digest), value);
        Ok((digest, size))
    }

    async fn list(&self, folder: &str) -> Result<Vec<(String, u64)>> {
        let (values, prefix) = (self.values(), format!("{folder}/"));
        let below = values.iter().filter(|(key, _)| key.starts_with(&prefix));
        Ok(below.map(|(key, value)| (key.clone(), value.len() as u64)).collect())
    }

    async fn delete(&self, keys: Vec<String>) -> Result<()> {
        let mut values = self.values();
        keys.iter().for_each(|key| drop(values.remove(key)));
        Ok(())
    }

    async fn lock(&self, role: Role) -> Result<Box<dyn Lock>> {
        let roles = Arc::clone(&self.roles);
        Ok(match role {
            Role::Writer => Box::new(roles.read_owned().await),
            Role::Collector => Box::new(roles.write_owned().await),
        })
    }
}
