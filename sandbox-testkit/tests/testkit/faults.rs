//! Each fault does what it says, and a seed repeats them.

use std::time::Duration;

use sandbox_core::Result;
use sandbox_core::prelude::*;
use sandbox_local_fake::FakeClient;
use sandbox_testkit::{Call, Fault, FaultyClient, Rule};
use tokio::time::Instant;

async fn faulty(seed: u64) -> Result<(FaultyClient, Sandbox)> {
    let client = FaultyClient::new(&FakeClient::new(), seed);
    let sandbox = client.sandbox(&Manifest::default());
    sandbox.handle().await?;
    Ok((client, sandbox))
}

fn kind<T>(result: Result<T>) -> Option<ErrorKind> {
    result.err().map(|error| error.kind())
}

#[tokio::test(start_paused = true)]
async fn an_error_strikes_only_the_nth_matching_call_which_has_no_effect() -> Result<()> {
    let (client, sandbox) = faulty(0).await?;
    client.inject(Rule::new(Fault::Error(ErrorKind::Unavailable)).on(Call::Write).nth(2));
    sandbox.write_file("a", "").await?;
    sandbox.list_dir(".").await?;
    assert!(sandbox.write_file("b", "").await.unwrap_err().is_retryable());
    sandbox.write_file("c", "").await?;
    assert_eq!(sandbox.exec_command("echo *", None).await?.checked_text()?, "a c\n");
    let injected = client.injected();
    assert_eq!(injected.iter().map(|i| (i.number, i.call)).collect::<Vec<_>>(), [(5, Call::Write)]);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_call_whose_reply_is_lost_has_taken_effect_once() -> Result<()> {
    let (client, sandbox) = faulty(0).await?;
    let cat = sandbox.start_process(Command::shell("cat > typed")).await?;
    client.inject(Rule::new(Fault::LostReply));
    let lost = Some(ErrorKind::OutcomeUnknown);
    assert_eq!(kind(sandbox.exec_command("sleep 5; echo x >> log", None).await), lost);
    assert_eq!(kind(cat.write("y\n").await), lost);
    assert_eq!(kind(client.provision(&Manifest::default()).await), lost);
    client.heal();
    assert_eq!(client.sandboxes().await?.len(), 2);
    let output = sandbox.exec_command("sleep 1; cat log typed", None).await?;
    assert_eq!(output.checked_text()?, "x\ny\n");
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_lost_sandbox_is_really_gone_and_its_snapshot_is_not() -> Result<()> {
    let (client, sandbox) = faulty(0).await?;
    let snapshot = sandbox.snapshot().await?;
    client.inject(Rule::new(Fault::LostSandbox).nth(1));
    assert_eq!(client.sandboxes().await?.len(), 1);
    assert_eq!(kind(sandbox.exec_command("true", None).await), Some(ErrorKind::SandboxNotFound));
    assert_eq!(client.sandboxes().await?, []);
    client.start(&client.resume(&snapshot).await?).await?.write_file("a", "").await
}

#[tokio::test(start_paused = true)]
async fn a_seed_repeats_its_delays_and_errors_and_another_seed_does_not() -> Result<()> {
    let range = Duration::from_secs(1)..=Duration::from_secs(3);
    let history = async |seed| -> Result<Vec<_>> {
        let (client, sandbox) = faulty(seed).await?;
        client.inject(Rule::new(Fault::Latency(range.clone())));
        client.inject(Rule::new(Fault::Error(ErrorKind::Unavailable)).probability(0.25));
        let mut calls = Vec::new();
        for _ in 0..200 {
            let start = Instant::now();
            calls.push((sandbox.list_dir(".").await.is_err(), start.elapsed()));
        }
        Ok(calls)
    };
    let first = history(1).await?;
    assert_eq!(first, history(1).await?);
    assert_ne!(first, history(2).await?);
    assert!((30..70).contains(&first.iter().filter(|(failed, _)| *failed).count()));
    assert!(first.iter().all(|(_, took)| range.contains(took)));
    Ok(())
}
