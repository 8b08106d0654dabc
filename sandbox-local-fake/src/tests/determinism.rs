use std::time::Duration;

use sandbox_core::prelude::*;
use sandbox_core::{Lifetime, ProvisionOptions};
use tokio::time::Instant;

use super::{bash, open, run, stdout};
use crate::FakeClient;

const HOUR: Duration = Duration::from_secs(3600);

/// Everything in a short life that could vary.
async fn transcript(seed: u64) -> String {
    let client = FakeClient::with_seed(seed);
    let session = bash(&client).await;
    let line = "for i in 1 2 3; do (for j in $(seq 99); do echo $i >> race; done) & done; wait; \
        md5sum race; mktemp; echo $RANDOM $$ $HOSTNAME; date; head -c 8 /dev/urandom | od; \
        sed -i s/1/x/ race; ls -l; stat -c %y race; awk 'BEGIN { for (k in ENVIRON) print k }'";
    let text = stdout(&session, line).await;
    let process = session.start_process(Command::shell("true")).await.unwrap();
    process.wait(HOUR).await.unwrap();
    client.snapshot(&session.identity().await.unwrap().handle).await.unwrap();
    format!("{text} {} {:?} {:?}", process.id(), client.sandboxes().await, client.snapshots().await)
}

#[test]
fn the_seed_decides_ids_times_and_order_on_any_runtime() {
    use tokio::runtime::Builder;
    let paused = Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    let threaded = Builder::new_multi_thread().worker_threads(3).enable_time().build().unwrap();
    let first = paused.block_on(transcript(7));
    for _ in 0..3 {
        assert_eq!(threaded.block_on(transcript(7)), first);
    }
    assert_ne!(paused.block_on(transcript(8)), first);
}

#[tokio::test(start_paused = true)]
async fn sleep_follows_the_paused_clock_and_moves_the_date() {
    let (session, start) = (bash(&FakeClient::new()).await, Instant::now());
    let line = "a=$(date +%s); sleep 2d; echo $(($(date +%s) - a))";
    let output = session.exec(Command::shell(line).timeout(72 * HOUR)).await.unwrap();
    assert_eq!(output.stdout.text(), "172800\n");
    assert_eq!(start.elapsed().as_secs(), 172_800);
}

#[tokio::test(start_paused = true)]
async fn a_busy_loop_times_out_on_the_paused_clock_and_says_why() {
    let session = bash(&FakeClient::new()).await;
    let output = run(&session, "echo before; while ((1)); do x=1; done").await;
    assert_eq!((output.status, &*output.stdout.text()), (ExitStatus::TimedOut, "before\n"));
    assert!(output.stderr.text().contains("busy steps"), "{output:?}");
    let waits = "(sleep 0.05; touch ready) & until [ -f ready ]; do :; done; echo seen";
    assert_eq!(stdout(&session, waits).await, "seen\n");
}

#[tokio::test]
async fn a_busy_loop_times_out_on_the_real_clock() {
    let session = bash(&FakeClient::new()).await;
    for line in [
        "while :; do :; done",
        "while :; do /bin/true; done",
        "yes > /dev/null",
        "echo | sed ':a;ba'",
        "dd if=/dev/zero of=/dev/null",
        "awk 'BEGIN { while (1) x++ }'",
        "cat /dev/zero | wc",
    ] {
        let output = session.exec(Command::shell(line).timeout(Duration::from_millis(20))).await;
        assert_eq!(output.unwrap().status, ExitStatus::TimedOut, "{line}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_ttl_ends_a_sandbox_under_its_running_command() {
    let (client, start) = (FakeClient::new(), Instant::now());
    let session = open(&client, &Manifest::builder().ttl(2 * HOUR).build().unwrap()).await;
    let error = session.exec(Command::shell("sleep 1d").timeout(48 * HOUR)).await.unwrap_err();
    assert_eq!((error.kind(), start.elapsed().as_secs()), (ErrorKind::SandboxNotFound, 7200));
    client.assert_no_leaks();
}

#[tokio::test(start_paused = true)]
async fn after_a_restart_only_owned_sandboxes_are_gone() {
    let (first, manifest) =
        (FakeClient::new(), Manifest::builder().file("a", "kept").build().unwrap());
    let kept = first.provision(&manifest).await.unwrap();
    first
        .provision_with(&manifest, ProvisionOptions::default().lifetime(Lifetime::OWNED))
        .await
        .unwrap();
    let second = first.reconnect();
    tokio::time::sleep(HOUR).await;
    drop(first);
    assert_eq!(second.sandboxes().await.unwrap().len(), 2, "the grace has not passed");
    tokio::time::sleep(Duration::from_secs(30)).await;
    assert_eq!(second.sandboxes().await.unwrap().len(), 1);
    assert_eq!(second.start(&kept).await.unwrap().read_text("a").await.unwrap(), "kept");
}

#[test]
fn a_sandbox_outlives_the_runtime_that_ran_its_commands() {
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    let client = FakeClient::new();
    let session = runtime().block_on(bash(&client));
    runtime().block_on(stdout(&session, "echo kept > a; sleep 300 &"));
    assert_eq!(runtime().block_on(stdout(&session, "cat a")), "kept\n");
    assert_eq!(client.leaks().len(), 1, "its processes went with their runtime");
}
