//! Every backend traces the same calls, and no span or event holds a secret or a command's text.

use std::collections::BTreeMap;
use std::fmt::{Debug, Write};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use libtest_mimic::Trial;
use sandbox_core::manifest::ManifestBuilder;
use sandbox_core::prelude::*;
use sandbox_core::{Grant, Policy};
use sandbox_docker::DockerClient;
use sandbox_tests::{Image, TestResult, docker_trial};
use tracing::field::Field;
use tracing::instrument::WithSubscriber;
use tracing::span::{Attributes, Id, Record};
use tracing::{Dispatch, Event, Metadata, Subscriber};

pub(crate) fn trials() -> Vec<Trial> {
    let fake = Trial::test(format!("fake::{NAME}"), || {
        let client = sandbox_local_fake::FakeClient::new().policy(policy());
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        Ok(runtime.block_on(check(&client, Manifest::builder()))?)
    });
    vec![
        fake,
        docker_trial(format!("docker::{NAME}"), Image::Busybox, |env| async move {
            let builder = DockerClient::builder().namespace(env.namespace.clone()).policy(policy());
            check(&builder.connect().await?, env.manifest()).await
        }),
    ]
}

pub(crate) const NAME: &str = "calls_have_spans_without_secrets";

pub(crate) fn policy() -> Policy {
    let secrets = BTreeMap::from([("TOKEN".to_owned(), "canary".to_owned())]);
    Policy::default().secret_source(secrets).allow([Grant::Network])
}

pub(crate) async fn check(client: &dyn SandboxClient, manifest: ManifestBuilder) -> TestResult {
    let manifest = manifest.secret("TOKEN").env("A", "canary").file("a", "canary").build()?;
    let calls = async {
        let handle = client.provision(&manifest).await?;
        let (session, line) = (client.start(&handle).await?, "echo canary $TOKEN");
        session.exec_command(line, None).await?;
        session.spawn(Command::shell(line)).await?.wait().await?;
        session.start_process(Command::shell(line)).await?.release().await?;
        session.shell().run(line).await?;
        client.renew(&handle, Duration::from_secs(600)).await?;
        let snapshot = client.snapshot(&handle).await?;
        client.stop(&client.resume(&snapshot).await?).await?;
        client.delete_snapshot(&snapshot).await?;
        client.stop(&client.fork(&handle, 1).await?[0]).await?;
        client.stop(&handle).await?;
        client.gc().await.map(|_| (handle, snapshot))
    };
    // With only one subscriber, tracing lets another test's thread switch a span off for good.
    let (_second, log) = (Dispatch::new(Log::default()), Log::default());
    let (handle, snapshot) = calls.with_subscriber(log.clone()).await?;

    let lines = log.0.lock().unwrap().clone();
    let on_sandbox = "start exec spawn start_process shell renew snapshot fork stop".split(' ');
    let expected = on_sandbox.map(|name| (name, handle.as_str())).chain([
        ("provision", manifest.image()),
        ("resume", snapshot.as_str()),
        ("delete_snapshot", snapshot.as_str()),
        ("gc", ""),
    ]);
    for (name, subject) in expected {
        let found = lines.iter().any(|line| line.0 == name && line.1.contains(subject));
        assert!(found, "no {name} span for {subject} in {lines:#?}");
    }
    assert!(!format!("{lines:?}").contains("canary"), "{lines:#?}");
    Ok(())
}

/// The name and the fields of each of our spans and events.
#[derive(Clone, Default)]
struct Log(Arc<Mutex<Vec<(&'static str, String)>>>);

fn writer(line: &mut String) -> impl FnMut(&Field, &dyn Debug) {
    move |field, value| write!(line, "{field}={value:?} ").unwrap()
}

impl Subscriber for Log {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.target().starts_with("sandbox")
    }

    fn new_span(&self, span: &Attributes<'_>) -> Id {
        let (mut lines, mut line) = (self.0.lock().unwrap(), String::new());
        span.record(&mut writer(&mut line));
        lines.push((span.metadata().name(), line));
        Id::from_u64(lines.len() as u64)
    }

    fn record(&self, span: &Id, values: &Record<'_>) {
        values.record(&mut writer(&mut self.0.lock().unwrap()[span.into_u64() as usize - 1].1));
    }

    fn event(&self, event: &Event<'_>) {
        let mut line = String::new();
        event.record(&mut writer(&mut line));
        self.0.lock().unwrap().push(("event", line));
    }

    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}
