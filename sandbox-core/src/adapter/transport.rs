//! The one thing that the adapter needs of a backend.

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::BoxStream;

use super::NativeFiles;
use crate::{ProcessEvent, Result};

/// What a command reads. Its end is the end of stdin.
pub type Input = BoxStream<'static, Bytes>;

/// What a command prints. The adapter learns the exit code from that, so
/// [`ProcessEvent::Exit`] may be left out.
pub type Events = BoxStream<'static, Result<ProcessEvent>>;

/// A way to run a command in one sandbox, as its user.
#[async_trait]
pub trait Transport: Send + Sync + 'static {
    /// Runs `argv` without a terminal, and keeps stdout and stderr apart and byte for byte. Several
    /// commands may run at once. Dropping the events need not end the command.
    ///
    /// Never run a command twice: `Unavailable` must mean that it has not started.
    async fn run(&self, argv: &[&str], stdin: Input) -> Result<Events>;

    /// Whether input and output flow while a command runs. By default they do not: the transport
    /// may gather all of `stdin` first, and deliver the output at the end.
    ///
    /// If they do, file calls share a few resident shells, rather than each step being a command.
    fn is_interactive(&self) -> bool {
        false
    }

    /// Asked when a command ends without its reply. Fail with `SandboxNotFound` if the sandbox is
    /// gone; otherwise the caller gets `OutcomeUnknown`.
    async fn check_alive(&self) -> Result<()> {
        Ok(())
    }

    /// The file operations that the backend has of its own.
    fn native_files(&self) -> Option<&dyn NativeFiles> {
        None
    }
}
