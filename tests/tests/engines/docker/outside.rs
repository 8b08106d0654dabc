//! Somebody stops, pauses or removes a container behind our back.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use sandbox_core::prelude::*;
use sandbox_core::{Policy, SandboxState};
use sandbox_docker::{DockerClient, Timeouts};
use sandbox_tests::{DockerEnv, TestResult};

use super::{cli, eventually, kind, stdout};

trials![
    start_brings_a_stopped_container_back_with_its_files_and_fresh_secrets,
    a_removed_container_is_never_replaced,
    calls_wait_out_a_pause_without_using_their_timeout,
    a_pause_that_never_ends_is_an_error,
];

async fn running(
    env: &DockerEnv,
    client: &DockerClient,
) -> TestResult<(SessionHandle, Arc<dyn SandboxSession>)> {
    let handle = client.provision(&env.manifest().build()?).await?;
    Ok((handle.clone(), client.start(&handle).await?))
}

/// Runs `line` once the command has begun, and returns how the command fared.
async fn during(
    session: &dyn SandboxSession,
    command: Command,
    outside: impl Future<Output = TestResult>,
) -> TestResult<Result<Output, SandboxError>> {
    let process = session.spawn(command).await?;
    outside.await?;
    Ok(process.output(Default::default()).await)
}

async fn start_brings_a_stopped_container_back_with_its_files_and_fresh_secrets(
    env: DockerEnv,
) -> TestResult {
    let with = |values: &[&str]| {
        let source: HashMap<String, String> =
            values.iter().map(|value| ("KEY".into(), value.to_string())).collect();
        DockerClient::builder()
            .namespace(env.namespace.clone())
            .policy(Policy::default().secret_source(source))
            .connect()
    };
    let first = with(&["one"]).await?;
    let handle = first.provision(&env.manifest().secret("KEY").file("a", "kept ").build()?).await?;
    let session = first.start(&handle).await?;
    let cut_short = during(&*session, Command::shell("sleep 600"), async {
        cli(&["stop", "--timeout=60", handle.id()]).await.map(drop)
    })
    .await?;
    assert_eq!(kind(cut_short), Some(ErrorKind::OutcomeUnknown));
    assert_eq!(
        cli(&["inspect", "-f={{.State.ExitCode}}", handle.id()]).await?,
        "0",
        "it had to be killed"
    );
    assert_eq!(kind(session.read_file("a").await), Some(ErrorKind::Unavailable));
    assert_eq!(first.inspect(&handle).await?.state, SandboxState::Stopped);

    assert_eq!(kind(with(&[]).await?.start(&handle).await), Some(ErrorKind::NotFound));
    assert_eq!(
        stdout(&*with(&["two"]).await?.start(&handle).await?, "cat a; echo $KEY").await?,
        "kept two\n"
    );
    assert_eq!(stdout(&*session, "echo $KEY").await?, "two\n", "the old session works again");
    Ok(())
}

async fn a_removed_container_is_never_replaced(env: DockerEnv) -> TestResult {
    let (handle, session) = running(&env, &env.client).await?;
    let cut_short = during(&*session, Command::shell("sleep 600"), async {
        cli(&["rm", "-f", handle.id()]).await.map(drop)
    })
    .await?;
    // For a moment the engine shows it as merely stopped.
    assert!(matches!(
        kind(cut_short),
        Some(ErrorKind::SandboxNotFound | ErrorKind::OutcomeUnknown)
    ));
    assert_eq!(kind(session.list_dir(".").await), Some(ErrorKind::SandboxNotFound));
    assert_eq!(kind(env.client.start(&handle).await), Some(ErrorKind::SandboxNotFound));
    assert_eq!(kind(env.client.snapshot(&handle).await), Some(ErrorKind::SandboxNotFound));
    Ok(env.client.stop(&handle).await?)
}

async fn calls_wait_out_a_pause_without_using_their_timeout(env: DockerEnv) -> TestResult {
    let (handle, session) = running(&env, &env.client).await?;
    let timeout = Duration::from_secs(10);
    let begun = session
        .spawn(Command::shell("until [ -e go ]; do sleep 0.1; done; echo ok").timeout(timeout))
        .await?;
    cli(&["pause", handle.id()]).await?;
    let unpause = async {
        tokio::time::sleep(timeout + Duration::from_secs(8)).await;
        cli(&["unpause", handle.id()]).await
    };
    let (sent, unpaused) = tokio::join!(
        session.exec(Command::shell("sleep 0.5; touch go; echo ok").timeout(timeout)),
        unpause
    );
    unpaused?;
    assert_eq!(sent?.checked_text()?, "ok\n");
    assert_eq!(begun.output(Default::default()).await?.checked_text()?, "ok\n");
    Ok(())
}

async fn a_pause_that_never_ends_is_an_error(env: DockerEnv) -> TestResult {
    let timeouts = Timeouts::default().pause(Duration::from_secs(1));
    let client = DockerClient::builder()
        .namespace(env.namespace.clone())
        .timeouts(timeouts)
        .connect()
        .await?;
    let (handle, session) = running(&env, &client).await?;
    cli(&["pause", handle.id()]).await?;
    assert_eq!(client.inspect(&handle).await?.state, SandboxState::Paused);
    assert_eq!(
        kind(session.exec_command("echo x >> runs", None).await),
        Some(ErrorKind::OutcomeUnknown)
    );
    assert_eq!(
        kind(session.exec_command("echo y >> runs", None).await),
        Some(ErrorKind::Unavailable)
    );
    cli(&["unpause", handle.id()]).await?;
    eventually("the session recovers", async || Ok(session.list_dir(".").await.is_ok())).await?;
    assert!(matches!(&*stdout(&*session, "touch runs; cat runs").await?, "" | "x\n"));
    cli(&["pause", handle.id()]).await?;
    Ok(client.stop(&handle).await?)
}
