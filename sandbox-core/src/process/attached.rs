//! A process that belongs to its caller.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use futures::StreamExt;
use futures::stream::BoxStream;
use tokio_util::task::AbortOnDropHandle;

use super::Capture;
use crate::{
    ErrorKind, ExitStatus, Output, OutputLimit, Result, SandboxError, Secrets, Signal, TerminalSize,
};

/// Something that a process did.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ProcessEvent {
    /// It wrote to stdout, or to its terminal.
    Stdout(Bytes),
    /// It wrote to stderr.
    Stderr(Bytes),
    /// It ended. This is the last event.
    Exit(ExitStatus),
}

/// Acts on a running process, from any task. Once it has ended, these calls do nothing.
#[async_trait]
pub trait ProcessControl: Send + Sync {
    /// Writes to its stdin or terminal, waiting while it does not read. What it will never read is
    /// discarded. If stdin was never piped or is closed, the error is `InvalidInput`.
    async fn write_stdin(&self, bytes: Bytes) -> Result<()>;

    /// Ends its input; on a terminal, by typing Ctrl-D.
    async fn close_stdin(&self) -> Result<()>;

    /// Sends a signal to its process group; on a terminal, to the foreground group.
    async fn signal(&self, signal: Signal) -> Result<()>;

    /// Changes the size of its terminal. Without one, the error is `InvalidInput`.
    async fn resize(&self, size: TerminalSize) -> Result<()>;

    /// Ends its whole process tree, and nothing else.
    async fn kill(&self) -> Result<()>;
}

/// A running command whose output is streamed without loss: while nobody reads it, the command
/// waits. Dropping this before the command ends kills its process tree.
///
/// For a process that outlives its client, see [`ManagedProcess`](crate::ManagedProcess).
pub struct Process {
    /// In a mutex only so that `Process` is `Sync`.
    events: tokio::sync::Mutex<BoxStream<'static, Result<ProcessEvent>>>,
    control: Arc<dyn ProcessControl>,
    status: Option<ExitStatus>,
    feeder: Option<AbortOnDropHandle<()>>,
}

impl Process {
    /// For backends: `events` ends with [`ProcessEvent::Exit`], and dropping it before that must
    /// kill the process tree.
    pub fn new(
        events: BoxStream<'static, Result<ProcessEvent>>,
        control: Arc<dyn ProcessControl>,
    ) -> Self {
        Self { events: events.fuse().boxed().into(), control, status: None, feeder: None }
    }

    /// For wrappers: the inverse of [`new`](Self::new).
    pub fn into_parts(self) -> (BoxStream<'static, Result<ProcessEvent>>, Arc<dyn ProcessControl>) {
        let feeder = self.feeder;
        let events = self.events.into_inner().inspect(move |_| {
            let _keep_feeding = &feeder;
        });
        (events.boxed(), self.control)
    }

    /// Writes to it, signals it or kills it, also while another task reads its output.
    pub fn control(&self) -> Arc<dyn ProcessControl> {
        self.control.clone()
    }

    /// The next event, or `None` after [`ProcessEvent::Exit`]. Dropping this future loses nothing.
    pub async fn next(&mut self) -> Result<Option<ProcessEvent>> {
        if self.status.is_some() {
            return Ok(None);
        }
        let event = self.events.get_mut().next().await.unwrap_or_else(|| {
            Err(SandboxError::new(
                ErrorKind::OutcomeUnknown,
                "the command's output ended with no exit status",
            ))
        })?;
        if let ProcessEvent::Exit(status) = event {
            self.status = Some(status);
        }
        Ok(Some(event))
    }

    /// Waits for it to end, discarding the output that is still unread.
    pub async fn wait(&mut self) -> Result<ExitStatus> {
        loop {
            if let Some(status) = self.status {
                return Ok(status);
            }
            self.next().await?;
        }
    }

    /// Waits for it to end, keeping the output that is still unread, up to `limit` for each stream.
    pub async fn output(mut self, limit: OutputLimit) -> Result<Output> {
        let (mut stdout, mut stderr) = (Capture::new(limit), Capture::new(limit));
        while let Some(event) = self.next().await? {
            match event {
                ProcessEvent::Stdout(bytes) => stdout.push(&bytes),
                ProcessEvent::Stderr(bytes) => stderr.push(&bytes),
                ProcessEvent::Exit(_) => {}
            }
        }
        let status = self.wait().await?;
        Ok(Output {
            status,
            stdout: stdout.finish(),
            stderr: stderr.finish(),
            secrets: Secrets::default(),
        })
    }

    /// Ends its whole process tree, and says how it ended.
    pub async fn kill(&mut self) -> Result<ExitStatus> {
        self.control.kill().await?;
        self.wait().await
    }

    /// Writes all of stdin beside the reading of output, so that neither can block the other.
    pub(crate) fn feed(&mut self, bytes: Bytes) {
        let control = self.control();
        self.feeder = Some(AbortOnDropHandle::new(tokio::spawn(async move {
            // Whatever makes a write fail also ends the events, which report it.
            if control.write_stdin(bytes).await.is_ok() {
                let _ = control.close_stdin().await;
            }
        })));
    }
}

impl fmt::Debug for Process {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Process").field("status", &self.status).finish_non_exhaustive()
    }
}
