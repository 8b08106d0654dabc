//! `doctor`.

use std::process::ExitCode;

use sandbox_core::{Capabilities, Feature, Finding, Health, SandboxError};
use serde_json::json;

use crate::context::Context;
use crate::failure::{Outcome, causes};
use crate::print::{self, table};

pub(super) async fn run(context: &Context) -> Outcome {
    let (mut findings, capabilities) = match context.client().await {
        Ok(client) => (client.diagnose().await, Some(client.capabilities().clone())),
        Err(error) => (vec![failed(Health::Broken, "backend", &error)], None),
    };
    if !findings.iter().any(|finding| finding.subject == "store") {
        findings.push(match context.store_in_use().await {
            Ok(Some(store)) => Finding::new(Health::Good, "store", store.location()),
            Ok(None) => Finding::new(Health::Good, "store", "made at the first checkpoint"),
            Err(error) => failed(Health::Degraded, "store", &error),
        });
    }
    if context.json {
        print::json(&json!({ "findings": findings, "capabilities": capabilities }))?;
    } else {
        let missing = capabilities.iter().flat_map(missing);
        print::lines(table::columns(findings.iter().flat_map(rows).chain(missing)))?;
    }
    let broken = findings.iter().any(|finding| finding.health == Health::Broken);
    Ok(if broken { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

fn failed(health: Health, subject: &str, error: &SandboxError) -> Finding {
    let detail = [vec![error.to_string()], causes(error)].concat().join("\n");
    error.hint().into_iter().fold(Finding::new(health, subject, detail), Finding::hint)
}

fn rows(finding: &Finding) -> Vec<[String; 3]> {
    let verdict = match finding.health {
        Health::Good => "ok",
        Health::Broken => "broken",
        _ => "warning",
    };
    let hint = finding.hint.as_ref().map(|hint| format!("\nhint: {hint}")).unwrap_or_default();
    let mut heading = [verdict.to_owned(), finding.subject.clone()];
    let row = |line: &str| {
        let [verdict, subject] = std::mem::take(&mut heading);
        [verdict, subject, line.to_owned()]
    };
    (finding.detail.clone() + &hint).split('\n').map(row).collect()
}

fn missing(capabilities: &Capabilities) -> impl Iterator<Item = [String; 3]> {
    Feature::ALL.iter().filter(|feature| !capabilities.accepts(**feature)).map(|feature| {
        let note = capabilities.note(*feature).unwrap_or_default();
        ["lacks".into(), feature.to_string(), note.into()]
    })
}
