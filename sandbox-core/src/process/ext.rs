//! Managed processes on any session.

use async_trait::async_trait;
use futures::future::join_all;
use tracing::{Instrument, field};

use crate::limits::KEPT_OUTPUT_BYTES;
use crate::{
    Command, Ending, ErrorKind, ManagedProcess, ProcessId, ProcessInfo, ProcessOptions, Receipt,
    Result,
};
use crate::{SandboxError, SandboxSession, Stdin, Supervision};

/// Servers, REPLs and watchers: processes that outlive the client which started them.
#[async_trait]
pub trait ProcessExt: SandboxSession {
    /// Starts a managed process, with its stdin open and no timeout unless the command says otherwise.
    async fn start_process(&self, command: Command) -> Result<ManagedProcess> {
        self.start_process_with(command, ProcessOptions::default()).await
    }

    /// [`start_process`](Self::start_process), with options.
    async fn start_process_with(
        &self,
        mut command: Command,
        options: ProcessOptions,
    ) -> Result<ManagedProcess> {
        let span =
            tracing::debug_span!("start_process", sandbox = field::Empty, process = field::Empty);
        let start = async {
            if options.keep_bytes > KEPT_OUTPUT_BYTES {
                return Err(SandboxError::exceeded(format!(
                    "a process keeps at most {KEPT_OUTPUT_BYTES} bytes of output"
                )));
            }
            let stdin = command.stdin.get_or_insert(Stdin::Piped).clone();
            let launch = command.launch(self.info(), None)?;
            let manager = self.process_manager().await?;
            span.record("sandbox", self.identity().await?.handle.as_str());
            let process =
                ManagedProcess::new(manager.clone(), manager.start(launch, options).await?);
            span.record("process", process.id().as_str());
            if let Stdin::Bytes(bytes) = stdin
                && let Err(error) =
                    async { process.write(bytes).await.and(process.close_stdin().await) }.await
            {
                let _ = process.release().await;
                return Err(error);
            }
            Ok(process)
        };
        start.instrument(span.clone()).await.map_err(|error| error.with_operation("start_process"))
    }

    /// Picks up a managed process by its id, whichever client started it.
    async fn process(&self, id: &ProcessId) -> Result<ManagedProcess> {
        let process = ManagedProcess::new(self.process_manager().await?, id.clone());
        process.wait(std::time::Duration::ZERO).await?;
        Ok(process)
    }

    /// Every managed process that has not been released, oldest first.
    async fn processes(&self) -> Result<Vec<ProcessInfo>> {
        self.process_manager().await?.list().await
    }

    /// Ends and releases every managed process. It leaves alone [detached](Supervision::Detached)
    /// ones, and the background children of finished `exec` commands. It can be repeated.
    ///
    /// It tries them all, and then fails if any one's end could not be confirmed.
    async fn terminate_all(&self) -> Result<Vec<Receipt>> {
        let manager = self.process_manager().await?;
        let mut managed = manager.list().await?;
        managed.retain(|info| info.supervision == Supervision::Managed);
        let results =
            join_all(managed.iter().map(|info| manager.end(&info.id, Ending::Release))).await;
        // Another client may have released one meanwhile.
        let gone = |error: &SandboxError| error.kind() == ErrorKind::ProcessNotFound;
        let receipts: Result<_> =
            results.into_iter().filter(|result| !result.as_ref().is_err_and(gone)).collect();
        receipts.map_err(|error| error.with_operation("terminate_all"))
    }
}

impl<S: SandboxSession + ?Sized> ProcessExt for S {}
