//! The pipe to a guest: one exec call, whose WebSocket then carries everything.

use std::io;

use bytes::Bytes;
use futures::future::ready;
use futures::{SinkExt, StreamExt, TryStreamExt};
use sandbox_core::{Result, SandboxError, SessionHandle, async_trait};
use sandbox_link::{Boot, GUEST_PATH, Pipe, Presence, RELAY_ARGUMENT, Transport};
use tokio_util::io::{CopyToBytes, SinkWriter, StreamReader};

use crate::api::{Api, PODS, escape};
use crate::{labels, registry};

/// Each message starts with the number of its channel.
const STDIN: u8 = 0;
const STDOUT: u8 = 1;

pub(crate) struct Exec {
    api: Api,
    handle: SessionHandle,
}

impl Exec {
    pub(crate) fn new(api: &Api, handle: &SessionHandle) -> Self {
        Self { api: api.clone(), handle: handle.clone() }
    }
}

#[async_trait]
impl Transport for Exec {
    /// kube's own wrapper sends 4 KiB at a time and does not read while it writes, so this uses the
    /// socket itself.
    async fn open(&self) -> Result<Pipe> {
        let id = self.handle.id();
        let call = format!(
            "/{}/exec?container={}&stdin=true&stdout=true&command={}&command={RELAY_ARGUMENT}",
            labels::pod_name(id),
            labels::container_name(id),
            escape(GUEST_PATH),
        );
        let socket = self.api.upgrade(&self.api.path(PODS, &call)).await?.into_stream();
        let (sending, receiving) = socket.split();
        let stdout = receiving.map_err(io::Error::other).try_filter_map(|message| {
            let data = message.is_binary().then(|| message.into_data());
            ready(Ok(data.filter(|data| data.first() == Some(&STDOUT)).map(|data| data.slice(1..))))
        });
        let stdin = sending
            .sink_map_err(io::Error::other)
            .with(|bytes: Bytes| ready(io::Result::Ok([&[STDIN], &bytes[..]].concat().into())));
        Ok(Pipe::new(StreamReader::new(stdout), SinkWriter::new(CopyToBytes::new(stdin))))
    }

    async fn presence(&self) -> Result<Presence> {
        let pod = registry::pod(&self.api, &self.handle).await?;
        Ok(if pod.is_some_and(|pod| pod.ending().is_none()) {
            Presence::Running
        } else {
            Presence::Gone
        })
    }

    /// A container that started afresh would have none of the sandbox's files.
    async fn reboot(&self) -> Result<Boot> {
        Err(SandboxError::sandbox_not_found(&self.handle)
            .with_source("its container was restarted"))
    }
}
