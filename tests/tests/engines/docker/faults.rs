//! Each request of each lifecycle call goes wrong in turn.

use std::time::Duration;

use libtest_mimic::Trial;
use sandbox_core::prelude::*;
use sandbox_docker::{DockerClient, Timeouts};
use sandbox_tests::{DockerEnv, Image, TestResult, docker_trial};

use super::proxy::{Proxy, Treatment};
use super::{child, eventually, remains};

const CALLS: [&str; 6] = ["provision", "start", "snapshot", "resume", "delete_snapshot", "stop"];
const LONG: Duration = Duration::from_secs(3600);

#[derive(Clone, Copy, Debug)]
enum Fault {
    Error500,
    Hang,
    LostAnswer,
    DroppedFuture,
}

pub(super) fn trials() -> Vec<Trial> {
    let mut trials = vec![docker_trial(
        "docker::faults::a_killed_client_leaves_nothing_after_gc",
        Image::Busybox,
        killed,
    )];
    let listing = "docker::faults::a_listing_outlasts_a_removal_during_it";
    trials.push(docker_trial(listing, Image::Busybox, removal_during_a_listing));
    for fault in [Fault::Hang, Fault::Error500, Fault::LostAnswer, Fault::DroppedFuture] {
        // A fork is a snapshot and resumes, so only the cheapest fault is tried on it as well.
        for call in CALLS.into_iter().chain(matches!(fault, Fault::Error500).then_some("fork")) {
            trials.push(docker_trial(
                format!("docker::faults::{call}_survives::{fault:?}"),
                Image::Busybox,
                move |env| sweep(env, call, fault),
            ));
        }
    }
    trials
}

/// The proxy gives Podman's answer to that race.
async fn removal_during_a_listing(env: DockerEnv) -> TestResult {
    let (proxy, mut failures) = (Proxy::start().await?, 0..2);
    let client = env.builder().host(proxy.host()).connect().await?;
    let handle = client.provision(&env.manifest().build()?).await?;
    proxy.set(move |head| match head.contains("/containers/json") && failures.next().is_some() {
        true => Treatment::Answer(500, r#"{"message":"container 1: no such container"}"#.into()),
        false => Treatment::Pass,
    });
    let listed: Vec<_> = client.sandboxes().await?.into_iter().map(|info| info.handle).collect();
    assert_eq!(listed, [handle]);
    Ok(())
}

/// A sandbox and a snapshot that both hold an acknowledged write.
struct Saved {
    handle: SessionHandle,
    snapshot: SnapshotId,
}

impl Saved {
    async fn new(env: &DockerEnv) -> TestResult<Self> {
        let handle = env.client.provision(&env.manifest().file("a", "1").build()?).await?;
        Ok(Self { snapshot: env.client.snapshot(&handle).await?, handle })
    }
}

async fn holds_the_write(client: &DockerClient, handle: &SessionHandle) -> TestResult {
    assert_eq!(client.start(handle).await?.read_text("a").await?, "1");
    Ok(())
}

async fn sweep(env: DockerEnv, call: &'static str, fault: Fault) -> TestResult {
    let (proxy, client) = (Proxy::start().await?, &env.client);
    let patience = if matches!(fault, Fault::Hang) {
        Duration::from_secs(4)
    } else {
        Duration::from_secs(120)
    };
    let timeouts = Timeouts::default().request(patience).transfer(patience);
    let mut saved = Saved::new(&env).await?;
    for index in 0.. {
        proxy.set(|_| Treatment::Pass);
        let faulty = DockerClient::builder()
            .namespace(env.namespace.clone())
            .host(proxy.host())
            .timeouts(timeouts)
            .connect()
            .await?;
        let hit = proxy.treat_nth(
            index,
            match fault {
                Fault::Error500 => Treatment::Answer(500, r#"{"message":"boom"}"#.into()),
                Fault::Hang => Treatment::Hang,
                Fault::LostAnswer => Treatment::LoseAnswer,
                Fault::DroppedFuture => Treatment::Delay(Duration::from_millis(50)),
            },
        );
        let outcome = tokio::select! {
            biased;
            () = proxy.treated() => None,
            outcome = tokio::time::timeout(Duration::from_secs(100), act(&faulty, &env, call, &saved)) => Some(outcome?),
        };
        let request = hit.lock().unwrap().clone();
        match outcome {
            Some(Err(error)) => {
                assert_eq!(error.kind(), ErrorKind::Unavailable, "{request:?}: {error:?}")
            }
            Some(Ok(Made::Sandbox(handle))) => {
                holds_the_write(client, &handle).await.and(Ok(client.stop(&handle).await?))?
            }
            Some(Ok(Made::Snapshot(id))) => client.delete_snapshot(&id).await?,
            Some(Ok(Made::Nothing)) | None => {}
        }
        if let "stop" | "delete_snapshot" = call {
            // Whatever became of it, repeating it finishes the job.
            env.clean().await?;
            saved = Saved::new(&env).await?;
        }
        let only_the_saved = async || {
            Ok(client.sandboxes().await?.len() == 1 && client.snapshots().await?.len() == 1)
        };
        eventually(
            &format!("a failed call leaves nothing listed, after {request:?}"),
            only_the_saved,
        )
        .await?;
        if request.is_none() {
            assert!(index > 1, "the call made no requests");
            break;
        }
    }
    holds_the_write(client, &saved.handle).await?;
    holds_the_write(client, &client.resume(&saved.snapshot).await?).await?;
    nothing_is_left(&env).await
}

enum Made {
    Sandbox(SessionHandle),
    Snapshot(SnapshotId),
    Nothing,
}

async fn act(
    client: &DockerClient,
    env: &DockerEnv,
    call: &str,
    saved: &Saved,
) -> Result<Made, SandboxError> {
    Ok(match call {
        "provision" => Made::Sandbox(
            client.provision(&env.manifest().file("a", "1").ttl(LONG).build()?).await?,
        ),
        "resume" => Made::Sandbox(client.resume(&saved.snapshot).await?),
        "fork" => Made::Sandbox(client.fork(&saved.handle, 1).await?.remove(0)),
        "snapshot" => Made::Snapshot(client.snapshot(&saved.handle).await?),
        "start" => client.start(&saved.handle).await.map(|_| Made::Nothing)?,
        "stop" => client.stop(&saved.handle).await.map(|()| Made::Nothing)?,
        _ => client.delete_snapshot(&saved.snapshot).await.map(|()| Made::Nothing)?,
    })
}

async fn nothing_is_left(env: &DockerEnv) -> TestResult {
    let emptied = eventually("gc leaves nothing", async || {
        Ok(env.clean().await.is_ok() && remains(&env.namespace).await?.is_empty())
    })
    .await;
    let left = remains(&env.namespace).await?;
    emptied.map_err(|error| format!("{error}: {left:?}").into())
}

/// Kills a client right after each request that changes something.
async fn killed(env: DockerEnv) -> TestResult {
    let (proxy, saved) = (Proxy::start().await?, Saved::new(&env).await?);
    let (handle, snapshot) = (saved.handle.to_string(), saved.snapshot.to_string());
    for (action, subject) in [
        ("provision", &env.image),
        ("resume", &snapshot),
        ("snapshot", &handle),
        ("fork", &handle),
        ("stop", &handle),
    ] {
        for changes in 0.. {
            let mut seen = 0;
            proxy.set(move |head| {
                let is_change = !head.starts_with("GET");
                seen += usize::from(is_change);
                if is_change && seen == changes + 1 {
                    Treatment::Delay(LONG)
                } else {
                    Treatment::Pass
                }
            });
            let mut client = child::command(&env.namespace, action, subject)?
                .env("DOCKER_HOST", proxy.host())
                .spawn()?;
            let finished = tokio::select! {
                () = proxy.treated() => false,
                line = child::first_line(&mut client) => line.map(|_| true)?,
            };
            client.kill().await?;
            if finished {
                break;
            }
        }
        if action != "stop" {
            holds_the_write(&env.client, &saved.handle).await?;
        }
    }
    holds_the_write(&env.client, &env.client.resume(&saved.snapshot).await?).await?;
    nothing_is_left(&env).await
}
