//! The way to a guest: an exec call that runs the relay.

use std::sync::Arc;

use bollard::container::LogOutput;
use bollard::exec::{StartExecOptions, StartExecResults};
use bollard::models::ExecConfig;
use futures::TryStreamExt;
use sandbox_core::backend::{SandboxRecord, random_id};
use sandbox_core::{
    ErrorKind, Result, SandboxError, SandboxState, SessionHandle, SessionInfo, async_trait,
};
use sandbox_link::{Boot, GUEST_PATH, Pipe, Presence, RELAY_ARGUMENT, Target, Transport};
use tokio_util::io::StreamReader;

use crate::client::Backend;

struct Exec {
    backend: Arc<Backend>,
    handle: SessionHandle,
}

impl Backend {
    pub(crate) fn target(
        self: &Arc<Self>,
        handle: &SessionHandle,
        record: &SandboxRecord,
    ) -> Target {
        let info = SessionInfo::new(record.settings.clone(), self.capabilities.clone());
        Target::new(
            handle.clone(),
            info,
            Exec { backend: self.clone(), handle: handle.clone() },
            self.engine.timeouts,
        )
    }
}

#[async_trait]
impl Transport for Exec {
    async fn open(&self) -> Result<Pipe> {
        let engine = &self.backend.engine;
        let config = ExecConfig {
            cmd: Some(vec![GUEST_PATH.into(), RELAY_ARGUMENT.into()]),
            // A command may have removed the workspace.
            working_dir: Some("/".into()),
            attach_stdin: Some(true),
            attach_stdout: Some(true),
            attach_stderr: Some(true),
            // Podman looks for these even without a terminal, and cannot be told to use none.
            detach_keys: Some(random_id().chars().map(String::from).collect::<Vec<_>>().join(",")),
            ..ExecConfig::default()
        };
        let exec = engine.call(engine.docker.create_exec(self.handle.id(), config)).await?;
        let options =
            StartExecOptions { output_capacity: Some(64 << 10), ..StartExecOptions::default() };
        match engine.call(engine.docker.start_exec(&exec.id, Some(options))).await? {
            // The relay writes to stderr only instead of a greeting, to say why it failed.
            StartExecResults::Attached { output, input } => Ok(Pipe::new(
                StreamReader::new(
                    output.map_ok(LogOutput::into_bytes).map_err(std::io::Error::other),
                ),
                input,
            )),
            StartExecResults::Detached => Err(SandboxError::new(
                ErrorKind::Unavailable,
                "the engine did not attach to the relay",
            )),
        }
    }

    async fn presence(&self) -> Result<Presence> {
        let engine = &self.backend.engine;
        let (container, expiries) =
            tokio::try_join!(engine.container_of(&self.handle), engine.expiries_of(&self.handle))?;
        Ok(
            match container
                .filter(|container| !container.is_over(&expiries))
                .and_then(|container| container.state())
            {
                None => Presence::Gone,
                Some(SandboxState::Running) => Presence::Running,
                Some(SandboxState::Paused) => Presence::Paused,
                Some(_) => Presence::Stopped,
            },
        )
    }

    async fn reboot(&self) -> Result<Boot> {
        let sandbox = self.backend.engine.sandbox(&self.handle).await?;
        Ok(Boot::new(self.backend.policy.secrets(&sandbox.record.settings).await?, sandbox.expires))
    }
}
