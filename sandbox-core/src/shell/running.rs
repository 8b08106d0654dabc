//! One shell process, and the exchange that runs a command in it.

use std::time::Duration;

use tokio::time::Instant;

use super::trailer::Splitter;
use crate::{Captured, Command, ExitStatus, ManagedProcess, OutputLimit, OutputStream};
use crate::{PollOptions, ProcessExt, ProcessOptions, Result, SandboxSession};

const DRIVER: &str = include_str!("driver.sh");
const KEPT_BYTES: usize = 8 << 20;
const LONGEST_POLL: Duration = Duration::from_secs(60);

/// Dropping it ends the shell and all that it started.
pub(super) struct Running {
    process: ManagedProcess,
    cursor: u64,
    released: bool,
}

pub(super) struct Reply {
    pub(super) status: ExitStatus,
    pub(super) stdout: Captured,
    pub(super) stderr: Captured,
    /// Whether the shell is ready for another command.
    pub(super) alive: bool,
    pub(super) exports: Option<Vec<u8>>,
}

impl Running {
    /// `shell` is a program and the arguments that come before a line.
    pub(super) async fn start(session: &dyn SandboxSession, shell: &[String]) -> Result<Self> {
        let command = Command::argv(shell.iter().map(String::as_str).chain([DRIVER]));
        let options = ProcessOptions::default().keep_bytes(KEPT_BYTES);
        let process = session.start_process_with(command, options).await?;
        Ok(Self { process, cursor: 0, released: false })
    }

    pub(super) fn process(&self) -> &ManagedProcess {
        &self.process
    }

    pub(super) async fn run(
        &mut self,
        text: &[u8],
        timeout: Option<Duration>,
        limit: OutputLimit,
    ) -> Result<Reply> {
        // No command can know its own mark, so none can end itself early by what it prints.
        let mark = uuid::Uuid::new_v4().simple().to_string();
        let request =
            [mark.as_bytes(), text.strip_suffix(b"\n").unwrap_or(text), mark.as_bytes(), b""];
        self.process.write(request.join(&b'\n')).await?;

        let deadline = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
        let [mut stdout, mut stderr] = [(); 2].map(|()| Splitter::new(&mark, limit));
        let (mut ended, mut timed_out) = (None, false);
        while ended.is_none() && !(stdout.is_done() && stderr.is_done()) {
            let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
            let wait = left.unwrap_or(LONGEST_POLL).min(LONGEST_POLL);
            let options = PollOptions::default().cursor(self.cursor).limit(KEPT_BYTES).wait(wait);
            let output = self.process.poll(options).await?;
            if output.page.dropped > 0 {
                stdout.skip(output.page.dropped);
            }
            for (stream, bytes) in &output.page.pieces {
                if *stream == OutputStream::Stdout { &mut stdout } else { &mut stderr }.push(bytes);
            }
            self.cursor = output.page.cursor;
            let finished = stdout.is_done() && stderr.is_done();
            if timed_out {
                ended = Some(ExitStatus::TimedOut);
            } else if output.is_last() {
                ended = output.status;
            } else if wait.is_zero() && !finished {
                // One more round collects what it printed until the end.
                self.process.kill().await?;
                timed_out = true;
            }
        }
        let ((stdout, first), (stderr, second)) = (stdout.finish(), stderr.finish());
        // A background job can write into the middle of one trailer, which must not then be run.
        let agree = first == second;
        let trailer = first.or(second);
        let code = trailer.as_ref().map(|trailer| ExitStatus::Code(trailer.code));
        Ok(Reply {
            status: ended.or(code).unwrap_or(ExitStatus::Code(u8::MAX)),
            stdout,
            stderr,
            alive: ended.is_none(),
            exports: trailer.filter(|_| agree).and_then(|trailer| trailer.exports),
        })
    }

    pub(super) async fn release(mut self) -> Result<()> {
        let released = self.process.release().await;
        self.released = true;
        match released {
            Err(error) if error.kind() != crate::ErrorKind::ProcessNotFound => Err(error),
            _ => Ok(()),
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if let (false, Ok(runtime)) = (self.released, tokio::runtime::Handle::try_current()) {
            let process = self.process.clone();
            runtime.spawn(async move { process.release().await });
        }
    }
}
