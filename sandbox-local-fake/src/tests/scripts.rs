use std::time::Duration;

use sandbox_core::prelude::*;
use sandbox_core::{PollOptions, ProcessEvent, Signal, Stdin, TerminalSize};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::{bash, run, stdout};
use crate::{FakeClient, Leak, Reply};

const MINUTE: Duration = Duration::from_secs(60);

#[tokio::test]
async fn the_latest_matching_script_answers_wherever_the_program_starts() {
    let client = FakeClient::new();
    client.script("cargo", Reply::ok("any\n"));
    client.script("cargo test", Reply::ok("test\n"));
    client.script("python* *.py", Reply::ok("script\n"));
    let session = bash(&client).await;
    let line =
        "cargo; cargo test -q; cargo tests; echo test | xargs /opt/cargo; sh -c 'env python3 a.py'";
    assert_eq!(stdout(&session, line).await, "any\ntest\nany\ntest\nscript\n");
    assert_eq!(stdout(&session, "command -v cargo").await, "/usr/local/bin/cargo\n");
    let shebang = "echo '#!/usr/bin/env python3' > b.py; chmod +x b.py; ./b.py";
    assert_eq!(stdout(&session, shebang).await, "script\n");
    assert_eq!(client.refusals(), [""; 0]);

    let unmatched = run(&session, "python3 -V").await;
    assert_eq!(unmatched.status, ExitStatus::Code(127));
    assert_eq!(client.refusals(), ["no script matches `python3 -V`"]);
}

#[tokio::test]
async fn a_script_goes_before_a_built_in_utility() {
    let client = FakeClient::new();
    client.script("uname -m", Reply::ok("riscv64\n"));
    assert_eq!(stdout(&bash(&client).await, "uname -m; uname").await, "riscv64\nLinux\n");
}

#[tokio::test]
async fn a_sequence_answers_in_turn_and_then_refuses() {
    let client = FakeClient::new();
    client.script_sequence("make", [Reply::exit(2).stderr("no\n"), Reply::ok("yes\n")]);
    let session = bash(&client).await;
    assert_eq!(stdout(&session, "make 2>&1; echo $?; make").await, "no\n2\nyes\n");
    assert_eq!(run(&session, "make || true").await.status, ExitStatus::Code(125));
    assert_eq!(client.refusals(), ["the script for `make` has no reply left"]);
}

#[tokio::test(start_paused = true)]
async fn a_reply_can_crash_hang_or_run_out_of_memory() {
    let client = FakeClient::new();
    client.script("crash", Reply::signal(Signal::QUIT));
    client.script("hang", Reply::hang().stdout("started\n"));
    client.script("slow", Reply::ok("").takes(3 * MINUTE));
    client.script("hog", Reply::out_of_memory());
    let session = bash(&client).await;
    assert_eq!(run(&session, "crash").await.status, ExitStatus::Signal(Signal::QUIT));
    assert_eq!(run(&session, "slow").await.status, ExitStatus::TimedOut);
    assert_eq!(run(&session, "hog; exit").await.status, ExitStatus::OutOfMemory);
    let hung = run(&session, "hang | cat").await;
    assert_eq!((hung.status, &*hung.stdout.text()), (ExitStatus::TimedOut, "started\n"));
}

#[tokio::test]
async fn a_closure_has_its_arguments_environment_input_and_files() {
    let client = FakeClient::new();
    client.script_fn("cc", |call| async move {
        let source = call.read_file(&call.args()[0]).await?;
        let flags = call.env("CFLAGS").unwrap_or_default().as_bytes();
        call.write_file("out/a", [&source, flags, &call.read_to_end().await?].concat()).await?;
        call.print(call.session()?.list_dir("src/out").await?.len().to_string()).await?;
        Ok(3)
    });
    let session = bash(&client).await;
    session.write_file("src/a.c", "code ").await.unwrap();
    let line =
        "cd src; echo ' in' | CFLAGS=-O2 cc a.c; echo \" $?\"; cat out/a; cc nope 2>&1; echo $?";
    assert_eq!(
        stdout(&session, line).await,
        "1 3\ncode -O2 in\ncc: nope: no such file or directory\n1\n"
    );

    let call = &client.calls()[0];
    assert_eq!((&*call.line(), &*call.env["CFLAGS"]), ("cc a.c", "-O2"));
    assert_eq!(call.cwd, "/workspace/src");
    assert!(!format!("{call:?}").contains("-O2"), "a value could be a secret");
    assert_eq!(client.commands()[0].argv, ["bash", "-c", line]);
}

#[tokio::test]
async fn a_closure_streams_through_a_pipeline_while_it_runs() {
    let client = FakeClient::new();
    client.script_fn("repl", |call| async move {
        while let Some(line) = call.read_line().await? {
            call.print(format!("<{line}>")).await?;
        }
        Ok(0)
    });
    let command = Command::shell("cat | repl | tr a-z A-Z").stdin_from(Stdin::Piped);
    let mut process = bash(&client).await.spawn(command).await.unwrap();
    for (line, answer) in [("a\n", "<A>"), ("b\n", "<B>")] {
        process.control().write_stdin(line.into()).await.unwrap();
        assert_eq!(process.next().await.unwrap(), Some(ProcessEvent::Stdout(answer.into())));
    }
    process.control().close_stdin().await.unwrap();
    assert!(process.wait().await.unwrap().success());
}

#[tokio::test(start_paused = true)]
async fn a_closure_sees_its_terminal_and_can_catch_ctrl_c() {
    let client = FakeClient::new();
    client.script_fn("top", |call| async move {
        call.catch(Signal::INTERRUPT);
        call.print(format!("{} rows\n", call.terminal().map_or(0, |size| size.rows))).await?;
        Ok(call.next_signal().await.number())
    });
    let command = Command::argv(["top"]).terminal(TerminalSize::new(33, 101));
    let process = bash(&client).await.start_process(command).await.unwrap();
    let first = process.poll(PollOptions::default().wait(MINUTE)).await.unwrap();
    assert_eq!(first.text(), "33 rows\r\n");
    process.write("\x03").await.unwrap();
    assert_eq!(process.wait(MINUTE).await.unwrap(), Some(ExitStatus::Code(2)));
}

#[tokio::test(start_paused = true)]
async fn a_port_is_open_for_as_long_as_its_program_runs() {
    let client = FakeClient::new();
    client.script_fn("serve", |call| async move {
        let listener = call.listen(80)?;
        loop {
            listener.accept().await.write_all(b"hi").await?;
        }
    });
    let session = bash(&client).await;
    let pid = stdout(&session, "serve & sleep 1; echo $!").await;
    let mut greeting = String::new();
    session.connect_port(80).await.unwrap().read_to_string(&mut greeting).await.unwrap();
    assert_eq!(greeting, "hi");
    assert!(run(&session, "serve").await.stderr.text().contains("port 80 is in use"));

    stdout(&session, &format!("kill {pid} sleep 1")).await;
    assert_eq!(session.connect_port(80).await.unwrap_err().kind(), ErrorKind::ConnectionRefused);
}

#[tokio::test]
async fn a_closure_that_panics_fails_its_command_and_nothing_else() {
    let client = FakeClient::new();
    client.script_fn("bad", |call| async move {
        assert!(call.args().is_empty(), "no arguments, please");
        Ok(0)
    });
    let session = bash(&client).await;
    assert_eq!(run(&session, "bad x 2>/dev/null; true").await.status, ExitStatus::Code(125));
    assert_eq!(client.refusals(), ["the script for `bad` panicked: no arguments, please"]);
    assert!(run(&session, "bad").await.success());
}

#[tokio::test]
async fn leaks_name_sandboxes_processes_and_snapshots() {
    let client = FakeClient::new();
    let session = bash(&client).await;
    let sandbox = session.identity().await.unwrap().handle;
    stdout(&session, "sleep 300 & /bin/true; echo").await;
    let snapshot = client.snapshot(&sandbox).await.unwrap();
    let process =
        Leak::Process { sandbox: sandbox.clone(), argv: vec!["sleep".into(), "300".into()] };
    assert_eq!(
        client.leaks(),
        [Leak::Sandbox(sandbox.clone()), process, Leak::Snapshot(snapshot.clone())]
    );

    client.stop(&sandbox).await.unwrap();
    let check = std::panic::AssertUnwindSafe(|| client.assert_no_leaks());
    assert!(std::panic::catch_unwind(check).is_err());
    client.delete_snapshot(&snapshot).await.unwrap();
    client.assert_no_leaks();
}
