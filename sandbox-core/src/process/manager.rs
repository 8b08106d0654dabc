//! The contract for processes that belong to their sandbox.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use sandbox_fs::setters;

use crate::{ExitStatus, Launch, OutputPage, ProcessControl, ProcessId, Result, TerminalSize};

/// A sandbox's managed processes, as a backend provides them. Callers use
/// [`ProcessExt`](crate::ProcessExt) and [`ManagedProcess`](crate::ManagedProcess).
///
/// An id that was released, was forged, or comes from another sandbox or from before a resume or
/// restart is `ProcessNotFound`, and never reaches another process.
#[async_trait]
pub trait ProcessManager: Send + Sync {
    /// Starts a process that outlives this client. Its output goes to a bounded tail, so it never
    /// waits for a reader.
    ///
    /// Past the manifest's `limits.processes` live ones, the error is `LimitExceeded`. As many
    /// ended ones are remembered; beyond that the oldest is released.
    async fn start(&self, launch: Launch, options: ProcessOptions) -> Result<ProcessId>;

    /// Its output from a cursor on, waiting a while if there is none yet and it still runs.
    async fn poll(&self, id: &ProcessId, options: PollOptions) -> Result<ProcessOutput>;

    /// How it ended, or `None` if it still runs after `timeout`.
    async fn wait(&self, id: &ProcessId, timeout: Duration) -> Result<Option<ExitStatus>>;

    /// Its input and signals. A write that it does not read for 10 s is `LimitExceeded`.
    fn control(&self, id: &ProcessId) -> Arc<dyn ProcessControl>;

    /// Kills whatever is left of its process tree. If it cannot be confirmed that the descendants
    /// are gone and the output is drained, the error is `OutcomeUnknown`.
    async fn end(&self, id: &ProcessId, ending: Ending) -> Result<Receipt>;

    /// Every process that has not been released, oldest first.
    async fn list(&self) -> Result<Vec<ProcessInfo>>;
}

/// Whether [`terminate_all`](crate::ProcessExt::terminate_all) ends a process.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Supervision {
    /// It does.
    #[default]
    Managed,
    /// It does not: this is a service that was asked for. It can still be killed by its id.
    Detached,
}

/// How a managed process is kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ProcessOptions {
    /// How many bytes of output to keep: 1 MiB by default, and at most
    /// [`KEPT_OUTPUT_BYTES`](crate::limits::KEPT_OUTPUT_BYTES).
    pub keep_bytes: usize,
    /// Whether `terminate_all` ends it.
    pub supervision: Supervision,
}

impl Default for ProcessOptions {
    fn default() -> Self {
        Self { keep_bytes: 1 << 20, supervision: Supervision::Managed }
    }
}

impl ProcessOptions {
    setters!(keep_bytes: usize, supervision: Supervision);
}

/// Which output to return.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PollOptions {
    /// Where to start: 0, or the cursor of the previous page.
    pub cursor: u64,
    /// How long to wait for output or the end; by default not at all.
    pub wait: Duration,
    /// The most bytes to return; 64 KiB by default.
    pub limit: usize,
}

impl Default for PollOptions {
    fn default() -> Self {
        Self { cursor: 0, wait: Duration::ZERO, limit: 64 << 10 }
    }
}

impl PollOptions {
    setters!(cursor: u64, wait: Duration, limit: usize);
}

/// A page of a managed process's output.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ProcessOutput {
    /// The output, what was dropped before it, and the next cursor.
    pub page: OutputPage,
    /// How the process ended, if it has. All that it wrote itself is then in the tail.
    pub status: Option<ExitStatus>,
}

impl ProcessOutput {
    /// Joins a page and a status.
    pub fn new(page: OutputPage, status: Option<ExitStatus>) -> Self {
        Self { page, status }
    }

    /// Both streams, in the order in which they were read.
    pub fn bytes(&self) -> Vec<u8> {
        self.page.pieces.iter().map(|(_, piece)| &piece[..]).collect::<Vec<_>>().concat()
    }

    /// The same as text, with invalid bytes replaced.
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.bytes()).into_owned()
    }

    /// Whether the process has ended and this page reaches the end of its output.
    pub fn is_last(&self) -> bool {
        self.status.is_some() && !self.page.more
    }
}

/// What becomes of a process's id once its tree is dead.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Ending {
    /// It stays, and the output can still be read.
    Kill,
    /// It is forgotten, with the output.
    Release,
}

/// Proof that a process has ended, that its descendants are gone and that its output was drained.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Receipt {
    /// The process.
    pub id: ProcessId,
    /// How it ended, which may have been by itself.
    pub status: ExitStatus,
    /// The bytes of output in all, which is the final cursor.
    pub output_bytes: u64,
}

impl Receipt {
    /// For backends, once all of that is confirmed.
    pub fn new(id: ProcessId, status: ExitStatus, output_bytes: u64) -> Self {
        Self { id, status, output_bytes }
    }
}

/// One managed process.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ProcessInfo {
    /// Its id.
    pub id: ProcessId,
    /// Its program and arguments, cut to about 1 KiB.
    pub argv: Vec<String>,
    /// How it ended, or `None` while it runs.
    pub status: Option<ExitStatus>,
    /// Its terminal's present size.
    pub terminal: Option<TerminalSize>,
    /// Whether `terminate_all` ends it.
    pub supervision: Supervision,
}

impl ProcessInfo {
    /// A running, managed process with no terminal.
    pub fn new(id: ProcessId, argv: Vec<String>) -> Self {
        Self { id, argv, status: None, terminal: None, supervision: Supervision::Managed }
    }

    setters!(status: Option<ExitStatus>, terminal: Option<TerminalSize>, supervision: Supervision);
}
