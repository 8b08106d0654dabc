//! Decisions, approvals and the audit log.

use std::io;
use std::time::Duration;

use sandbox_core::prelude::*;
use sandbox_tools::{AuditSink, Decision, Effect, JsonLines, ToolCall, Toolset, ToolsetBuilder};
use serde_json::{Value, json};

use crate::{SECRET, client, sandbox};

const MINUTE: Duration = Duration::from_secs(60);

fn guarded(sandbox: &Sandbox) -> ToolsetBuilder {
    Toolset::builder(sandbox).policy(|call: &ToolCall| match call.effect {
        _ if call.arguments["path"] == "private" => Decision::Deny("that file is private".into()),
        Effect::Read => Decision::Allow,
        _ => Decision::Ask("it changes things".into()),
    })
}

#[tokio::test]
async fn the_policy_sees_the_normalised_call() {
    let sandbox = sandbox(&client());
    let tools = guarded(&sandbox).build().unwrap();
    assert!(!tools.call("Read", json!({ "path": "a" })).await.unwrap().is_error);
    let denied =
        tools.call("Write", json!({ "file_path": "private", "content": "" })).await.unwrap();
    assert_eq!(
        (denied.text.as_str(), denied.is_error),
        ("Not allowed: that file is private", true)
    );
    assert!(denied.approval_request.is_none() && !sandbox.exists("private").await.unwrap());
}

#[tokio::test(start_paused = true)]
async fn an_approval_covers_one_attempt_at_one_call_in_one_sandbox_for_a_while() {
    let client = client();
    let (sandbox, elsewhere) = (sandbox(&client), sandbox(&client));
    let (tools, other) = (guarded(&sandbox).build().unwrap(), guarded(&elsewhere).build().unwrap());
    let append = || json!({ "command": "echo x >> log" });
    let request = tools.call("Bash", append()).await.unwrap().approval_request.unwrap();
    let approve = || tools.approve(&request, MINUTE).unwrap();
    let asks = async |tools: &Toolset, arguments: Value, approval| {
        tools.call_approved("Bash", arguments, &approval).await.unwrap().approval_request.is_some()
    };

    let approval = approve();
    assert!(asks(&tools, json!({ "command": "echo y >> log" }), approval.clone()).await);
    assert!(asks(&tools, append(), approval).await, "spent by another call");
    let approval = approve();
    assert!(tools.call_approved("Bash", json!({}), &approval).await.unwrap().is_error);
    assert!(asks(&tools, append(), approval).await, "spent by bad arguments");
    let approval = approve();
    tokio::time::advance(MINUTE).await;
    assert!(asks(&tools, append(), approval).await, "expired");
    assert!(
        asks(&other, append(), other.approve(&request, MINUTE).unwrap()).await,
        "another sandbox"
    );
    assert!(asks(&other, append(), approve()).await, "another toolset");
    assert!(!sandbox.exists("log").await.unwrap() && !elsewhere.exists("log").await.unwrap());

    let (approval, respelled) = (approve(), json!({ "cwd": null, "cmd": "echo x >> log" }));
    let both =
        tokio::join!(asks(&tools, respelled, approval.clone()), asks(&tools, append(), approval));
    assert_eq!((both, sandbox.read_text("log").await.unwrap().as_str()), ((false, true), "x\n"));
}

#[tokio::test(start_paused = true)]
async fn the_log_has_each_call_decision_and_outcome_without_secrets() {
    let (sandbox, log) = (sandbox(&client()), tempfile::NamedTempFile::new().unwrap());
    let tools = guarded(&sandbox).audit(JsonLines::append(log.path()).unwrap()).build().unwrap();
    for command in [format!("echo {SECRET}"), "sleep 100".to_owned()] {
        let arguments = json!({ "command": command });
        let request =
            tools.call("Bash", arguments.clone()).await.unwrap().approval_request.unwrap();
        assert!(!format!("{request:?}").contains(SECRET));
        let approval = tools.approve(&request, MINUTE).unwrap();
        let _ =
            tokio::time::timeout(MINUTE, tools.call_approved("Bash", arguments, &approval)).await;
    }
    tools.call("Nothing", json!({})).await.unwrap();
    let handle = sandbox.handle().await.unwrap();
    sandbox.close().await.unwrap();
    tools.call("Read", json!({ "path": SECRET })).await.unwrap_err();

    let text = std::fs::read_to_string(log.path()).unwrap();
    assert!(!text.contains(SECRET));
    let events: Vec<Value> = text.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let word = |event: &Value| {
        event[event["event"].as_str().unwrap()]
            .as_str()
            .or(event["event"].as_str())
            .unwrap()
            .to_owned()
    };
    assert_eq!(
        events.iter().map(word).collect::<Vec<_>>().join(" "),
        "call ask error approval call allow ok call ask error approval call allow cancelled call error call failed"
    );
    let [call, decision, outcome] = &events[4..7] else { panic!() };
    assert_eq!(
        (&call["version"], &call["sandbox"], &call["tools"][0]),
        (&json!(1), &json!(handle), &json!("Bash"))
    );
    assert_eq!(
        (&call["isolation"]["kind"], &call["isolation"]["network"]),
        (&json!("simulated"), &json!("none"))
    );
    assert!(decision["approved"] == true && decision["digest"] == events[3]["digest"]);
    assert!(outcome["id"] == call["id"] && outcome["text"] == "[secret TOKEN]\n");
}

#[tokio::test]
async fn the_log_has_the_arguments_that_ran_or_else_those_that_were_given() {
    let (sandbox, log) = (sandbox(&client()), tempfile::NamedTempFile::new().unwrap());
    let tools = guarded(&sandbox).audit(JsonLines::append(log.path()).unwrap()).build().unwrap();
    tools.call("Read", r#"{"file_path": "a", "limit": "1"}"#).await.unwrap();
    tools.call("Read", "{").await.unwrap();
    let text = std::fs::read_to_string(log.path()).unwrap();
    let events: Vec<Value> = text.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(events[0]["arguments"], json!({ "path": "a", "limit": 1 }));
    assert_eq!(events[3]["arguments"], "{");
}

#[tokio::test]
async fn a_call_that_cannot_be_recorded_does_not_run() {
    struct Full;
    impl AuditSink for Full {
        fn record(&self, _event: &Value) -> io::Result<()> {
            Err(io::ErrorKind::StorageFull.into())
        }
    }
    let sandbox = sandbox(&client());
    let tools = Toolset::builder(&sandbox).audit(Full).build().unwrap();
    assert!(tools.call("Bash", json!({ "command": "touch b" })).await.is_err());
    assert!(!sandbox.exists("b").await.unwrap());
}
