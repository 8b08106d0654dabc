//! Small named values that are kept beside checkpoints.

use std::fmt;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use sandbox_core::{Digest, Result};
use serde::{Deserialize, Serialize};

use crate::error::{damaged, exceeded, invalid};
use crate::history::CHECKPOINT_BYTES;
use crate::storage::{Lock, Role, digest_in};
use crate::{Checkpoint, Store};

const RECORDS: &str = "records";
const DATA_BYTES: usize = 16 << 20;
const NAME_BYTES: usize = 1024;

/// A named value in a [`Store`], such as the settings that go with a saved workspace.
#[derive(Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Record {
    /// The group that it is listed in: 1 to 128 of `a-z`, `0-9`, `-` and `_`.
    pub kind: String,
    /// Its name in that group: any text of up to 1,024 bytes.
    pub name: String,
    /// Its value, of up to 16 MiB.
    pub data: Bytes,
    /// A checkpoint that stays usable while the record exists, even once it is off the list.
    pub checkpoint: Option<Checkpoint>,
}

impl Record {
    /// A record that keeps no checkpoint.
    pub fn new(kind: impl Into<String>, name: impl Into<String>, data: impl Into<Bytes>) -> Self {
        Self { kind: kind.into(), name: name.into(), data: data.into(), checkpoint: None }
    }

    /// Sets [`checkpoint`](field@Self::checkpoint).
    #[must_use]
    pub fn checkpoint(self, checkpoint: Checkpoint) -> Self {
        Self { checkpoint: Some(checkpoint), ..self }
    }

    /// One line of hash, then the JSON that it is the hash of.
    fn encode(&self) -> Result<Bytes> {
        if self.data.len() > DATA_BYTES || self.name.len() > NAME_BYTES {
            return Err(exceeded(format!(
                "a record takes at most {DATA_BYTES} bytes, and its name {NAME_BYTES}"
            )));
        }
        let stored = Stored {
            kind: self.kind.clone(),
            name: self.name.clone(),
            data: BASE64_STANDARD.encode(&self.data),
            checkpoint: self.checkpoint.as_ref().map(|it| it.encoded().to_owned()),
        };
        let json = serde_json::to_string(&stored).map_err(|error| invalid(error.to_string()))?;
        Ok(format!("{}\n{json}", Digest::of(json.as_bytes())).into())
    }

    fn decode(value: &[u8]) -> Option<Self> {
        let (hash, json) = str::from_utf8(value).ok()?.split_once('\n')?;
        (hash.parse() == Ok(Digest::of(json.as_bytes()))).then_some(())?;
        let Stored { kind, name, data, checkpoint } = serde_json::from_str(json).ok()?;
        let checkpoint = match checkpoint {
            Some(encoded) => Some(Checkpoint::decode(&encoded)?),
            None => None,
        };
        Some(Self { kind, name, data: BASE64_STANDARD.decode(data).ok()?.into(), checkpoint })
    }
}

/// Leaves out the data, which may be private.
impl fmt::Debug for Record {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Record");
        fields.field("kind", &self.kind).field("name", &self.name);
        fields.field("checkpoint", &self.checkpoint.as_ref().map(Checkpoint::id));
        fields.finish_non_exhaustive()
    }
}

#[derive(Serialize, Deserialize)]
struct Stored {
    kind: String,
    name: String,
    data: String,
    checkpoint: Option<String>,
}

fn folder(kind: &str) -> Result<String> {
    let plain = |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'_');
    if !(1..=128).contains(&kind.len()) || !kind.bytes().all(plain) {
        return Err(invalid(format!("the kind {kind:?} is not 1 to 128 of a-z, 0-9, - and _")));
    }
    Ok(format!("{RECORDS}/{kind}"))
}

/// The name is hashed, so that it can be any text and never chooses a path.
fn key(kind: &str, name: &str) -> Result<String> {
    Ok(format!("{}/{}", folder(kind)?, Digest::of(name.as_bytes())))
}

impl Store {
    /// Creates or replaces a record. Its checkpoint, if it has one, must be whole in this store.
    pub async fn put_record(&self, record: &Record) -> Result<()> {
        let Some(checkpoint) = &record.checkpoint else {
            let value = (key(&record.kind, &record.name)?, record.encode()?);
            return self.storage.write(vec![value]).await;
        };
        let lock = self.storage.lock(Role::Writer).await?;
        lock.during(async {
            if !self.is_listed(checkpoint.id()).await? {
                self.verify(checkpoint).await?;
            }
            self.publish_record(record, &*lock).await
        })
        .await
    }

    /// The record of this kind and name, if there is one.
    pub async fn record(&self, kind: &str, name: &str) -> Result<Option<Record>> {
        Ok(self.read_records(vec![key(kind, name)?]).await?.pop())
    }

    /// Every record of one kind, sorted by name.
    pub async fn records(&self, kind: &str) -> Result<Vec<Record>> {
        self.records_in(&folder(kind)?).await
    }

    /// Removes a record, and says whether there was one.
    pub async fn remove_record(&self, kind: &str, name: &str) -> Result<bool> {
        let keys = vec![key(kind, name)?];
        let existed = self.storage.sizes(keys.clone()).await?.pop().flatten().is_some();
        self.storage.delete(keys).await.map(|()| existed)
    }

    pub(crate) async fn all_records(&self) -> Result<Vec<Record>> {
        self.records_in(RECORDS).await
    }

    /// Writes a record whose checkpoint's objects were all written, or found, under `lock`.
    pub(crate) async fn publish_record(&self, record: &Record, lock: &dyn Lock) -> Result<()> {
        self.write_root(key(&record.kind, &record.name)?, record.encode()?, lock).await
    }

    async fn records_in(&self, folder: &str) -> Result<Vec<Record>> {
        let keys = self.storage.list(folder).await?.into_iter().map(|(key, _)| key);
        let keys = keys.filter(|key| digest_in(key).is_some()).collect();
        let mut records = self.read_records(keys).await?;
        records.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(records)
    }

    async fn read_records(&self, keys: Vec<String>) -> Result<Vec<Record>> {
        let limited = keys.iter().map(|key| (key.clone(), 3 * CHECKPOINT_BYTES)).collect();
        let decode = |key: &str, value: Bytes| {
            Record::decode(&value).ok_or_else(|| {
                damaged(&self.storage.locate(key), "does not match its hash").with_hint("delete it")
            })
        };
        let values = keys.iter().zip(self.storage.read(limited).await?);
        values.filter_map(|(key, value)| Some(decode(key, value?))).collect()
    }
}
