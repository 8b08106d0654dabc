//! One request and its replies, each bounded in size and in time.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use sandbox_core::{ErrorKind, Result, SandboxError};
use sandbox_guest::wire::{
    Fault, FileRequest, Piece, ProcessRequest, Reply, Request, Stream, StreamError,
};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::time::{Instant, timeout};

use crate::Link;
use crate::link::Connection;

/// The largest listing, search result or scan.
const LARGE_REPLY: usize = 65 << 20;
/// For file content, where throughput matters. Output gets the smallest window, so that a flood
/// delays other calls as little as possible.
const WIDE_WINDOW: usize = 2 << 20;

pub(crate) struct Call {
    pub(crate) stream: Stream,
    link: Link,
    connection: Arc<Connection>,
    /// Whether losing the reply leaves the caller in doubt.
    has_effect: bool,
    reply_limit: usize,
    /// How much longer the guest may keep us waiting, in all.
    patience: Option<Duration>,
}

impl Link {
    pub(crate) async fn call(&self, request: Request) -> Result<Call> {
        use {FileRequest as File, ProcessRequest as Process};
        let (has_effect, window, reply_limit) = match &request {
            Request::File(_, File::Write(..) | File::Apply(_)) => {
                (true, WIDE_WINDOW, Piece::MAX_ENCODED)
            }
            Request::File(_, File::Read(..) | File::Stat(..)) | Request::Connect(_) => {
                (false, WIDE_WINDOW, Piece::MAX_ENCODED)
            }
            Request::File(..) | Request::ListProcesses => (false, WIDE_WINDOW, LARGE_REPLY),
            Request::Process(_, Process::Poll { .. }) => (false, 0, LARGE_REPLY),
            Request::Process(_, Process::Write(_)) => (true, WIDE_WINDOW, Piece::MAX_ENCODED),
            Request::Process(_, Process::Signal(_) | Process::Release)
            | Request::Spawn(_)
            | Request::Start(..) => (true, 0, Piece::MAX_ENCODED),
            _ => (false, 0, Piece::MAX_ENCODED),
        };
        let connection = self.connection().await?;
        let (stream, patience) =
            (connection.mux.open(window), Some(self.shared.target.timeouts.call));
        let mut call =
            Call { stream, link: self.clone(), connection, has_effect, reply_limit, patience };
        call.send(&request).await?;
        Ok(call)
    }

    /// A request with one reply.
    pub(crate) async fn ask<T: DeserializeOwned>(&self, request: Request) -> Result<T> {
        self.call(request).await?.reply().await
    }
}

impl Call {
    /// Allows for time that the request itself takes; `None` is any amount.
    pub(crate) fn extend(&mut self, time: Option<Duration>) {
        self.patience =
            self.patience.zip(time).and_then(|(patience, time)| patience.checked_add(time));
    }

    /// Starts the wait afresh, after progress that a hostile guest cannot make for free.
    pub(crate) fn refresh(&mut self) {
        self.patience = Some(self.link.shared.target.timeouts.call);
    }

    /// Sends a message. Returns `false` if the guest has stopped listening, and its reply says why.
    pub(crate) async fn send(&mut self, message: &impl Serialize) -> Result<bool> {
        match wait(&self.link, &mut self.patience, self.stream.send(message)).await {
            Some(Err(StreamError::Closed)) => Ok(false),
            sent => self.check(sent).map(|()| true),
        }
    }

    pub(crate) async fn reply<T: DeserializeOwned>(&mut self) -> Result<T> {
        let received =
            wait(&self.link, &mut self.patience, self.stream.receive::<Reply<T>>(self.reply_limit))
                .await;
        self.check(received)?.map_err(fault_error)
    }

    fn check<T>(&self, outcome: Option<Result<T, StreamError>>) -> Result<T> {
        let cause = match outcome {
            Some(Ok(value)) => return Ok(value),
            Some(Err(StreamError::Malformed)) => {
                return Err(protocol("an oversized or malformed reply"));
            }
            Some(Err(StreamError::Closed)) => protocol("no reply"),
            Some(Err(StreamError::Over)) => {
                self.connection.failure.get().cloned().unwrap_or_else(|| protocol("no reply"))
            }
            None => SandboxError::new(ErrorKind::TimedOut, "the guest did not answer in time"),
        };
        if !self.has_effect
            || matches!(cause.kind(), ErrorKind::SandboxNotFound | ErrorKind::Protocol)
        {
            return Err(cause);
        }
        Err(SandboxError::new(
            ErrorKind::OutcomeUnknown,
            "the reply was lost, so the call may or may not have taken effect",
        )
        .with_source(cause)
        .with_hint("look at the sandbox's state before you repeat it"))
    }
}

/// Waits for `work`, taking the time from `patience`. A pause of the sandbox does not count.
async fn wait<T>(
    link: &Link,
    patience: &mut Option<Duration>,
    work: impl Future<Output = T>,
) -> Option<T> {
    let Some(left) = patience else { return Some(work.await) };
    let mut work = std::pin::pin!(work);
    loop {
        let (start, pauses) = (Instant::now(), link.shared.pauses.load(Relaxed));
        if left.is_zero() {
            return None;
        }
        let done = timeout(*left, &mut work).await.ok();
        if link.shared.pauses.load(Relaxed) == pauses && link.shared.holds.load(Relaxed) == 0 {
            *left = left.saturating_sub(start.elapsed());
        }
        if done.is_some() {
            return done;
        }
    }
}

pub(crate) fn protocol(fault: &str) -> SandboxError {
    SandboxError::new(ErrorKind::Protocol, format!("the guest sent {fault}"))
        .with_hint("treat the sandbox as compromised, and stop it")
}

pub(crate) fn fault_error(fault: Fault) -> SandboxError {
    match fault {
        Fault::Io(mut error) => {
            error.message = harmless(&error.message);
            error.into()
        }
        Fault::NoProcess => SandboxError::new(
            ErrorKind::ProcessNotFound,
            "no such process: it was released, or is not of this sandbox",
        ),
        Fault::Refused => {
            SandboxError::new(ErrorKind::ConnectionRefused, "nothing listens on the port")
        }
        Fault::Unconfirmed => SandboxError::new(
            ErrorKind::OutcomeUnknown,
            "some of the process's descendants may have survived the kill",
        )
        .with_hint("stop the sandbox to be sure"),
    }
}

/// Text from a sandbox, cut short and unable to drive a terminal.
pub(crate) fn harmless(text: &str) -> String {
    text.chars().take(2_000).map(|c| if c.is_control() && c != '\n' { ' ' } else { c }).collect()
}
