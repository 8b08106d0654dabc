//! The fake's shell and utilities against the real ones: each line must give the same stdout, exit
//! status and files on both.
//!
//! The lines are in `shell_parity/`, where `␤` stands for a newline and `# ` starts a heading.
//! `SANDBOX_PARITY_LINES` names a file of other lines to try in their place.

use std::collections::BTreeMap;

use libtest_mimic::Trial;
use sandbox_core::prelude::*;
use sandbox_local_fake::FakeClient;
use sandbox_tests::{DockerEnv, Image, TestResult, docker_trial};

const FIXTURE: &str = include_str!("shell_parity/fixture.sh");
const AWK: &str = include_str!("shell_parity/awk.txt");
const CORNERS: &str = include_str!("shell_parity/corners.txt");
const EVERYDAY: &str = include_str!("shell_parity/everyday.txt");
const LANGUAGE: &str = include_str!("shell_parity/language.txt");
const UTILITIES: &str = include_str!("shell_parity/utilities.txt");

const SAVE: &str = "cp -a . /tmp/fixture";
const RESET: &str = "chmod -R u+rwx . && find . -mindepth 1 -delete && cp -a /tmp/fixture/. .";
/// Files that hold times, or compressed bytes. Only their presence and mode are compared.
const OPAQUE: [&str; 4] = [".diff", ".gz", ".tar", ".tgz"];
/// A few lines race against a short `sleep`, which a loaded machine can lose. A true difference stays.
const ATTEMPTS: usize = 5;

pub(crate) fn trials() -> Vec<Trial> {
    let runs = [
        ("everyday_commands", EVERYDAY, "bash"),
        ("everyday_commands", EVERYDAY, "sh"),
        ("the_language", LANGUAGE, "bash"),
        ("the_language", LANGUAGE, "sh"),
        ("the_utilities", UTILITIES, "bash"),
        ("awk", AWK, "bash"),
        ("corner_cases", CORNERS, "bash"),
    ];
    let trial = |(name, lines, shell)| {
        let name = format!("docker::shell_parity::{name}_under_{shell}");
        docker_trial(name, Image::Debian, move |env| compare(env, lines, shell))
    };
    runs.into_iter().map(trial).collect()
}

async fn compare(env: DockerEnv, lines: &str, shell: &str) -> TestResult {
    let manifest = env.manifest().shell([shell, "-c"]).setup(FIXTURE).setup(SAVE).build()?;
    let other =
        std::env::var_os("SANDBOX_PARITY_LINES").map(std::fs::read_to_string).transpose()?;
    let lines = other.as_deref().unwrap_or(lines).lines().filter(|line| !line.starts_with("# "));
    let lines: Vec<_> = lines.map(|line| line.replace('␤', "\n")).collect();
    let on_fake = (manifest.clone(), lines.clone());
    let faked = tokio::task::spawn_blocking(move || run_on_fake(&on_fake.0, &on_fake.1)).await??;
    let docker = env.client.start(&env.client.provision(&manifest).await?).await?;
    let (mut differences, mut refusals) = (0, 0);
    for (line, (fake, stderr)) in lines.iter().zip(faked) {
        if let Some((_, reason)) = stderr.split_once("fake sandbox: not simulated: ") {
            refusals += 1;
            eprintln!("refused under {shell}: {line}\n  because of {}", reason.trim_end());
            continue;
        }
        let mut real = observe(&*docker, line).await?.0;
        for _ in 1..ATTEMPTS {
            if real != fake {
                real = observe(&*docker, line).await?.0;
            }
        }
        if real != fake {
            differences += 1;
            eprintln!("{shell}: {line}\n  the fake's stderr: {stderr:?}");
            for (side, own, other) in [("fake", &fake, &real), ("real", &real, &fake)] {
                for (what, value) in
                    own.iter().filter(|(what, value)| other.get(*what) != Some(value))
                {
                    eprintln!("  {side} {what}: {value}");
                }
            }
        }
    }
    match (differences, refusals, lines.len()) {
        (0, 0, _) => Ok(()),
        (.., all) => {
            Err(format!("of {all} lines, {differences} differ, {refusals} refused").into())
        }
    }
}

/// The status, the stdout and each file, by name.
type Facts = BTreeMap<String, String>;

fn run_on_fake(manifest: &Manifest, lines: &[String]) -> TestResult<Vec<(Facts, String)>> {
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build()?;
    runtime.block_on(async {
        let (client, mut all) = (FakeClient::new(), Vec::new());
        let session = client.start(&client.provision(manifest).await?).await?;
        for line in lines {
            all.push(observe(&*session, line).await?);
        }
        Ok(all)
    })
}

/// Runs a line in a fresh copy of the fixture. Its stderr is only for a person to read.
async fn observe(session: &dyn SandboxSession, line: &str) -> TestResult<(Facts, String)> {
    session.exec_command(RESET, None).await?.checked()?;
    let output = session.exec_command(line, None).await?;
    let mut facts = Facts::from([
        ("status".into(), output.status.to_string()),
        ("stdout".into(), output.stdout.bytes().escape_ascii().to_string()),
    ]);
    for entry in session.walk(".").await?.entries {
        let (name, metadata) = (format!("./{}", entry.path), entry.metadata);
        let content = match metadata.is_file() && !OPAQUE.iter().any(|end| name.ends_with(end)) {
            true => session.read_file(entry.path).await?.escape_ascii().to_string(),
            false => format!("{:?}", entry.target),
        };
        facts.insert(name, format!("{:?} {:o} {content}", metadata.file_type, metadata.mode));
    }
    Ok((facts, output.stderr.text().into_owned()))
}
