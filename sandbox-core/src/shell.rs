//! A persistent shell: the folder, variables and functions carry over from command to command.
//!
//! ```
//! # use sandbox_core::prelude::*;
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), SandboxError> {
//! # let client = sandbox_local_fake::FakeClient::new();
//! # let session = client.sandbox(&Manifest::default());
//! let mut shell = session.shell();
//! shell.run("cd /tmp && greeting=hello").await?;
//! let reply = shell.run("echo $greeting from $PWD").await?;
//! assert_eq!(reply.output.checked_text()?, "hello from /tmp\n");
//! shell.reset().await
//! # }
//! ```

mod running;
mod trailer;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use running::Running;
use tracing::{Instrument, field};

use crate::process::check_argument;
use crate::{ErrorKind, ExitStatus, Output, OutputLimit, Result, SandboxError, SandboxSession};
use crate::{Identity, Secrets, SessionExt, Timeout};

/// Adds a persistent shell to every session that has managed processes.
pub trait ShellExt: SandboxSession {
    /// A new shell of the manifest's kind. It starts with its first command.
    fn shell(&self) -> Shell {
        self.shell_with(ShellOptions::default())
    }

    /// [`shell`](Self::shell), with options.
    fn shell_with(&self, options: ShellOptions) -> Shell {
        let program = options.program.unwrap_or_else(|| self.info().settings.shell());
        Shell { session: self.to_shared(), program, running: None, exports: None, used: false }
    }
}

impl<S: SandboxSession + ?Sized> ShellExt for S {}

/// Which shell to keep.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ShellOptions {
    /// A POSIX shell and the arguments that come before a line, such as `["bash", "-c"]`. By
    /// default, the manifest's.
    pub program: Option<Vec<String>>,
}

impl ShellOptions {
    sandbox_fs::setters!(program: some Vec<String>);
}

/// The limits on one command.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct RunOptions {
    /// By default, the manifest's `command_timeout`. It is measured on the host.
    pub timeout: Timeout,
    /// How much of each stream to keep.
    pub output_limit: OutputLimit,
}

impl RunOptions {
    sandbox_fs::setters!(timeout: into Timeout, output_limit: OutputLimit);
}

/// What one command did.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ShellOutput {
    /// Its status and output, with whatever background jobs printed since the command before.
    pub output: Output,
    /// Why the shell had to be replaced, if it had to.
    pub recovery: Option<Recovery>,
}

/// Why a [`Shell`] was replaced. The new one has the folder and the exported variables that the
/// last finished command left. Other variables, functions, options and background jobs are gone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Recovery {
    /// The command ended it: by `exit`, `exec`, a signal, or a failure under `set -e`.
    Exited,
    /// The command timed out, and was killed together with it.
    TimedOut,
    /// It had ended before this command, which ran in the new one: it was killed, or the call
    /// before was dropped.
    Lost,
}

impl fmt::Display for Recovery {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cause = match self {
            Self::Exited => "The command ended the shell",
            Self::TimedOut => "The shell was killed at the timeout",
            Self::Lost => "The shell had ended before this command",
        };
        write!(
            f,
            "{cause}. A new one has the earlier folder and exported variables; other variables, \
             functions, options and background jobs are gone."
        )
    }
}

/// A shell that stays between commands, as a managed process. Dropping it ends it and its jobs.
///
/// A command's stdin is empty, and a syntax error is a status of 2 with the shell's own message, so
/// neither can hang it. What `exec` redirects lasts only for that command.
pub struct Shell {
    session: Arc<dyn SandboxSession>,
    program: Vec<String>,
    running: Option<Running>,
    /// What a replacement starts from.
    exports: Option<Vec<u8>>,
    /// Whether the caller expects the state of an earlier command.
    used: bool,
}

impl Shell {
    /// [`run_with`](Self::run_with) the defaults.
    pub async fn run(&mut self, command: &str) -> Result<ShellOutput> {
        self.run_with(command, RunOptions::default()).await
    }

    /// Runs shell text of up to [`ARGUMENT_BYTES`](crate::limits::ARGUMENT_BYTES). A bad exit and a
    /// timeout are `Ok`. Dropping the future kills the command and the shell, and the next call
    /// recovers.
    pub async fn run_with(&mut self, command: &str, options: RunOptions) -> Result<ShellOutput> {
        let run = async {
            let Identity { handle, secrets } = self.session.identity().await?;
            let span = tracing::debug_span!("shell", sandbox = %handle, status = field::Empty);
            let reply = self.exchange(command, options, secrets).instrument(span.clone()).await?;
            span.record("status", field::debug(reply.output.status));
            Ok(reply)
        };
        run.await.map_err(|error: SandboxError| error.with_operation("shell"))
    }

    /// Ends the shell and its jobs, and forgets its state. A later command starts a fresh one.
    pub async fn reset(&mut self) -> Result<()> {
        (self.exports, self.used) = (None, false);
        match self.running.take() {
            Some(running) => running.release().await,
            None => Ok(()),
        }
    }

    async fn exchange(
        &mut self,
        command: &str,
        options: RunOptions,
        secrets: Secrets,
    ) -> Result<ShellOutput> {
        check_argument(command)?;
        let timeout = match options.timeout {
            Timeout::Default => Some(self.session.info().settings.command_timeout()),
            Timeout::Never => None,
            Timeout::After(duration) => Some(duration),
        };
        // The future owns the process meanwhile, so that dropping it kills the command.
        let (mut running, mut recovery) = match self.take_if_alive().await? {
            Some(running) => (running, None),
            None => (self.start().await?, self.used.then_some(Recovery::Lost)),
        };
        self.used = true;
        let reply = running.run(command.as_bytes(), timeout, options.output_limit).await?;
        self.exports = reply.exports.or(self.exports.take());
        if reply.alive {
            self.running = Some(running);
        } else {
            let timed_out = reply.status == ExitStatus::TimedOut;
            recovery = Some(if timed_out { Recovery::TimedOut } else { Recovery::Exited });
            self.used = false;
            running.release().await?;
        }
        let output =
            Output { status: reply.status, stdout: reply.stdout, stderr: reply.stderr, secrets };
        Ok(ShellOutput { output, recovery })
    }

    async fn take_if_alive(&mut self) -> Result<Option<Running>> {
        let Some(running) = &self.running else { return Ok(None) };
        let alive = match running.process().wait(Duration::ZERO).await {
            Err(error) if error.kind() == ErrorKind::ProcessNotFound => false,
            status => status?.is_none(),
        };
        Ok(self.running.take().filter(|_| alive))
    }

    /// Starts a process and gives it the saved state. That also clears what a login shell prints.
    async fn start(&self) -> Result<Running> {
        let mut running = Running::start(&*self.session, &self.program).await?;
        let exports = self.exports.as_deref().unwrap_or_default();
        let restore = [
            b"__sandbox_home=$PWD\n",
            exports,
            b"\n__sandbox_old=${OLDPWD-}; cd \"$PWD\" || cd \"$__sandbox_home\"; OLDPWD=$__sandbox_old",
        ];
        let timeout = self.session.info().settings.command_timeout().max(Duration::from_secs(60));
        let reply = running.run(&restore.concat(), Some(timeout), OutputLimit::default()).await?;
        if !reply.alive {
            let said = reply.stderr.excerpt(&self.session.identity().await?.secrets, 1 << 10);
            let message = format!("the shell {} before its first command{said}", reply.status);
            return Err(SandboxError::new(ErrorKind::CommandFailed, message)
                .with_subject(self.program.join(" "))
                .with_hint("a persistent shell needs a POSIX shell, such as bash, dash or ash"));
        }
        Ok(running)
    }
}

impl fmt::Debug for Shell {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Shell").field("program", &self.program).finish_non_exhaustive()
    }
}
