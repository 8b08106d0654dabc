//! Managed processes, with faults.

use std::sync::Arc;
use std::time::Duration;

use sandbox_core::{
    Bytes, Ending, ExitStatus, Launch, PollOptions, ProcessControl, ProcessId, ProcessInfo,
    ProcessManager, ProcessOptions, ProcessOutput, Receipt, Result, Signal, TerminalSize,
    async_trait,
};

use super::Call;
use super::session::Faulty;

#[async_trait]
#[deny(clippy::missing_trait_methods)]
impl ProcessManager for Faulty<dyn ProcessManager> {
    async fn start(&self, launch: Launch, options: ProcessOptions) -> Result<ProcessId> {
        self.around(Call::Process, self.inner.start(launch, options)).await
    }

    async fn poll(&self, id: &ProcessId, options: PollOptions) -> Result<ProcessOutput> {
        self.around(Call::Process, self.inner.poll(id, options)).await
    }

    async fn wait(&self, id: &ProcessId, timeout: Duration) -> Result<Option<ExitStatus>> {
        self.around(Call::Process, self.inner.wait(id, timeout)).await
    }

    fn control(&self, id: &ProcessId) -> Arc<dyn ProcessControl> {
        self.wrap(self.inner.control(id))
    }

    async fn end(&self, id: &ProcessId, ending: Ending) -> Result<Receipt> {
        self.around(Call::Process, self.inner.end(id, ending)).await
    }

    async fn list(&self) -> Result<Vec<ProcessInfo>> {
        self.around(Call::Process, self.inner.list()).await
    }
}

#[async_trait]
#[deny(clippy::missing_trait_methods)]
impl ProcessControl for Faulty<dyn ProcessControl> {
    async fn write_stdin(&self, bytes: Bytes) -> Result<()> {
        self.around(Call::Process, self.inner.write_stdin(bytes)).await
    }

    async fn close_stdin(&self) -> Result<()> {
        self.around(Call::Process, self.inner.close_stdin()).await
    }

    async fn signal(&self, signal: Signal) -> Result<()> {
        self.around(Call::Process, self.inner.signal(signal)).await
    }

    async fn resize(&self, size: TerminalSize) -> Result<()> {
        self.around(Call::Process, self.inner.resize(size)).await
    }

    async fn kill(&self) -> Result<()> {
        self.around(Call::Process, self.inner.kill()).await
    }
}
