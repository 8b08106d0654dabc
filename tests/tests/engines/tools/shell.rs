//! The persistent shell.

use std::time::Duration;

use sandbox_core::OutputLimit;
use sandbox_core::prelude::*;
use sandbox_core::shell::{Recovery, RunOptions, Shell};
use sandbox_tests::TestResult;

use super::{Agent, Case, eventually, list};

pub(super) const CASES: &[Case] = list![
    a_shell_keeps_its_state_and_gives_each_command_its_own_result,
    a_shell_outlives_commands_that_could_wedge_it,
    a_shell_that_ends_is_replaced_and_says_so,
];

/// Runs a command that must leave the shell alive, and gives its code, stdout and stderr.
async fn run(shell: &mut Shell, command: &str) -> (u8, String, String) {
    let reply = shell.run(command).await.unwrap();
    assert_eq!(reply.recovery, None, "{command}: {reply:?}");
    let Output { status, stdout, stderr, .. } = reply.output;
    (status.shell_code(), stdout.to_string(), stderr.to_string())
}

fn printed(stdout: &str) -> (u8, String, String) {
    (0, stdout.to_owned(), String::new())
}

async fn a_shell_keeps_its_state_and_gives_each_command_its_own_result(
    agent: &Agent,
) -> TestResult {
    let shell = &mut agent.session.shell();
    assert_eq!(
        run(shell, "mkdir d; cd d; v='é \"x'; f() { printf '%s' \"$v$1\"; }").await,
        printed("")
    );
    assert_eq!(run(shell, "pwd; f 1").await, printed("/workspace/d\né \"x1"));
    assert_eq!(
        run(shell, "echo out; printf err >&2; (exit 7)").await,
        (7, "out\n".into(), "err".into())
    );
    assert_eq!(run(shell, "echo $?").await, printed("7\n"));
    assert_eq!(run(shell, "cat <<'E'\n $x \\\n\nE").await, printed(" $x \\\n\n"));
    assert_eq!(run(shell, &format!("echo {} | wc -c", "x".repeat(9_987))).await, printed("9988\n"));

    let limit = RunOptions::default().output_limit(OutputLimit::both(14));
    let long = shell.run_with("seq 1 100000", limit).await?.output.stdout;
    assert_eq!(long.to_string(), "1\n2\n3\n4\n[588881 bytes dropped]\n100000\n");

    shell.reset().await?;
    assert!(agent.session.processes().await?.is_empty());
    assert_eq!(run(shell, "pwd; echo \"[$v]\"").await, printed("/workspace\n[]\n"));
    assert_eq!(shell.run("a\0").await.unwrap_err().kind(), ErrorKind::InvalidInput);
    Ok(())
}

async fn a_shell_outlives_commands_that_could_wedge_it(agent: &Agent) -> TestResult {
    let shell = &mut agent.session.shell();
    run(shell, "v=kept").await;
    for unfinished in ["echo 'a", "echo \"a", "if true; then", "echo $(a"] {
        let (code, _, stderr) = run(shell, unfinished).await;
        assert!(code != 0 && !stderr.is_empty(), "{unfinished}");
    }
    assert_eq!(run(shell, "cat; read line; echo $?").await, printed("1\n"));
    for command in
        ["", "# a", "break", "continue", "exec >/dev/null 2>&1", "exec <&-", "sleep 300 &", "IFS=k"]
    {
        run(shell, command).await;
        assert_eq!(run(shell, "echo \"$v\"").await, printed("kept\n"), "after {command}");
    }
    assert_eq!(run(shell, "printf() { :; }; read() { :; }; PATH=/none; set -u").await, printed(""));
    run(shell, "set -x").await;
    let (_, stdout, trace) = run(shell, "echo \"$v\"").await;
    assert!(
        stdout == "kept\n" && trace.ends_with("echo kept\n") && !trace.contains("__sandbox"),
        "{trace}"
    );
    Ok(())
}

async fn a_shell_that_ends_is_replaced_and_says_so(agent: &Agent) -> TestResult {
    let mut shell = agent.session.shell();
    run(&mut shell, "mkdir 'a b'; cd 'a b'; export KEPT=\"it's\n\\$x\"; lost=1").await;
    let (show, state) = ("pwd; echo \"$KEPT[$lost]\"", "/workspace/a b\nit's\n$x[]\n");
    for (command, code) in
        [("echo a; exit 3", 3), ("set -e; echo a; false; echo b", 1), ("exec echo a", 0)]
    {
        let reply = shell.run(command).await?;
        assert_eq!(
            (reply.output.status.code(), reply.recovery),
            (Some(code), Some(Recovery::Exited))
        );
        assert_eq!(reply.output.stdout.text(), "a\n");
        assert_eq!(run(&mut shell, show).await, printed(state));
    }
    let brief = RunOptions::default().timeout(Duration::from_millis(300));
    let reply = shell.run_with("sleep 300", brief).await?;
    assert_eq!(
        (reply.output.status, reply.recovery),
        (ExitStatus::TimedOut, Some(Recovery::TimedOut))
    );
    assert_eq!(run(&mut shell, show).await, printed(state));

    agent.session.terminate_all().await?;
    let reply = shell.run(show).await?;
    assert_eq!((&*reply.output.stdout.text(), reply.recovery), (state, Some(Recovery::Lost)));
    agent.sees_ended(shell.run("sleep 300 & echo $! > /workspace/pid; wait")).await;
    assert_eq!(shell.run(show).await?.recovery, Some(Recovery::Lost));

    run(&mut shell, "rmdir '/workspace/a b'").await;
    shell.run("exit").await?;
    assert_eq!(run(&mut shell, "pwd").await, printed("/workspace\n"));
    drop(shell);
    eventually(async || agent.session.processes().await.unwrap().is_empty()).await;
    Ok(())
}
