//! Starting commands, and what they are given.

use futures::future::try_join_all;
use sandbox_core::limits::ARGUMENT_BYTES;
use sandbox_core::{OutputLimit, ProcessEvent, Signal, Stdin};

use super::prelude::*;

cases![
    a_failing_command_is_a_result_with_both_streams,
    exit_codes_are_never_taken_for_timeouts_or_signals,
    death_by_a_signal_is_told_from_an_exit_code,
    arguments_and_lines_arrive_untouched,
    commands_start_in_their_cwd_and_keep_no_state,
    a_program_that_cannot_start_is_127_or_126,
    a_script_runs_as_soon_as_it_is_written,
    malformed_and_oversized_commands_are_refused,
    stdin_is_empty_unless_given_and_need_not_be_read,
    sixty_four_mebibytes_pass_through_cat,
    a_spawned_command_converses_through_its_pipes,
    two_hundred_concurrent_commands_each_get_their_own_result,
];

async fn a_failing_command_is_a_result_with_both_streams(cx: &Context) -> Outcome {
    let output = cx.sandbox().await?.run("echo out; echo err >&2; exit 3").await?;
    same!(output.status, ExitStatus::Code(3));
    same!((&*output.stdout.text(), &*output.stderr.text()), ("out\n", "err\n"));
    let error = refused!(async { output.checked() }, CommandFailed);
    ensure!(error.message().contains("err"), error);
    Ok(())
}

async fn exit_codes_are_never_taken_for_timeouts_or_signals(cx: &Context) -> Outcome {
    let sandbox = cx.sandbox().await?;
    for code in [0, 1, 124, 125, 126, 127, 137, 143, 255] {
        same!(sandbox.run(&format!("exit {code}")).await?.status, ExitStatus::Code(code));
    }
    Ok(())
}

async fn death_by_a_signal_is_told_from_an_exit_code(cx: &Context) -> Outcome {
    cx.needs(&[Feature::Signals])?;
    let sandbox = cx.sandbox().await?;
    for (name, signal) in
        [("TERM", Signal::TERMINATE), ("KILL", Signal::KILL), ("INT", Signal::INTERRUPT)]
    {
        let output = sandbox.run(&format!("echo a; kill -{name} $$; sleep 5")).await?;
        same!((output.status, &*output.stdout.text()), (ExitStatus::Signal(signal), "a\n"));
    }
    // A command that inherited an ignored SIGPIPE would complain here.
    let output = sandbox.run("yes | head -n 1").await?;
    same!((output.checked_text()?, &*output.stderr.text()), ("y\n", ""));
    Ok(())
}

async fn arguments_and_lines_arrive_untouched(cx: &Context) -> Outcome {
    let sandbox = cx.sandbox().await?;
    let odd = ["", "a b", "$(touch p)", "`touch p`", "*", "'\"\\", "x\ny\n", "-n", "é", "; exit"];
    let output = sandbox.exec(Command::argv(["printf", "%s|"].into_iter().chain(odd))).await?;
    same!(output.checked_text()?, odd.join("|") + "|");
    ensure!(sandbox.names(".").await?.is_empty());
    same!(sandbox.sh("cat <<'END'\n$x\nEND").await?, "$x\n");
    same!(sandbox.sh("echo a # no newline").await?, "a\n");
    same!(sandbox.sh("").await?, "");
    same!(sandbox.sh(&format!("echo {}", "x".repeat(100_000))).await?.len(), 100_001);
    Ok(())
}

async fn commands_start_in_their_cwd_and_keep_no_state(cx: &Context) -> Outcome {
    let sandbox = cx.open(cx.manifest().directory("a b").directory("-d").file("f", "")).await?;
    let root = sandbox.workdir();
    for (cwd, shown) in [("a b", format!("{root}/a b")), ("-d", format!("{root}/-d"))] {
        same!(sandbox.exec_command("pwd", Some(cwd)).await?.checked_text()?, shown + "\n");
    }
    same!(sandbox.exec_command("pwd", Some("/")).await?.checked_text()?, "/\n");
    sandbox.sh("cd 'a b'; export LEFT=1; umask 077").await?;
    same!(sandbox.sh("pwd; echo ${LEFT-none}; umask").await?, format!("{root}\nnone\n0022\n"));

    let error = refused!(sandbox.exec_command("touch ran", Some("absent")), NotFound);
    ensure!(error.to_string().contains("absent"), error);
    refused!(sandbox.exec_command("touch ran", Some("f")), NotADirectory);
    ensure!(!sandbox.exists("ran").await?);
    Ok(())
}

async fn a_program_that_cannot_start_is_127_or_126(cx: &Context) -> Outcome {
    let sandbox = cx.open(cx.manifest().file("plain", "#!/bin/sh\necho ran\n")).await?;
    for (program, code) in [("no-such-program", 127), ("./absent", 127), ("./plain", 126)] {
        let output = sandbox.exec(Command::argv([program])).await?;
        ensure!(output.status == ExitStatus::Code(code) && output.stdout.is_empty(), output);
        ensure!(output.stderr.text().contains(program), output);
    }
    Ok(())
}

async fn a_script_runs_as_soon_as_it_is_written(cx: &Context) -> Outcome {
    let sandbox = cx.open(cx.manifest().file_with_mode("bin/tool", "", 0o755)).await?;
    let path = format!("{}/bin:/usr/bin:/bin", sandbox.workdir());
    for round in 0..5 {
        sandbox.write_file("bin/tool", format!("#!/bin/sh\necho {round} \"$1\"\n")).await?;
        let output = sandbox.exec(Command::argv(["tool", "a b"]).env("PATH", &path)).await?;
        same!(output.checked_text()?, format!("{round} a b\n"));
    }
    Ok(())
}

async fn malformed_and_oversized_commands_are_refused(cx: &Context) -> Outcome {
    let sandbox = cx.sandbox().await?;
    refused!(sandbox.exec(Command::argv([""; 0])), InvalidInput);
    refused!(sandbox.run("echo \0"), InvalidInput);
    refused!(sandbox.exec(Command::shell("true").env("A=B", "")), InvalidInput);
    refused!(sandbox.exec(Command::shell("true").cwd("a\0b")), InvalidInput);
    refused!(sandbox.run(&"#".repeat(ARGUMENT_BYTES + 1)), LimitExceeded);
    same!(sandbox.sh(&"#".repeat(ARGUMENT_BYTES)).await?, "");
    Ok(())
}

async fn stdin_is_empty_unless_given_and_need_not_be_read(cx: &Context) -> Outcome {
    let sandbox = cx.sandbox().await?;
    same!(sandbox.sh("wc -c").await?.trim(), "0");
    through_cat(&sandbox, 0).await?;
    through_cat(&sandbox, 3 << 20).await?;
    let unread = sandbox.exec(Command::shell("echo done").stdin(noise(3 << 20))).await?;
    same!(unread.checked_text()?, "done\n");
    Ok(())
}

async fn sixty_four_mebibytes_pass_through_cat(cx: &Context) -> Outcome {
    cx.slow()?;
    through_cat(&cx.sandbox().await?, 64 << 20).await
}

async fn through_cat(sandbox: &Live, length: usize) -> Outcome {
    let cat = Command::argv(["cat"]).stdin(noise(length)).output_limit(OutputLimit::head(length));
    let output = sandbox.exec(cat).await?;
    ensure!(*output.checked()? == noise(length), length, output.stdout);
    Ok(())
}

async fn a_spawned_command_converses_through_its_pipes(cx: &Context) -> Outcome {
    let sandbox = cx.sandbox().await?;
    let line = "while read word; do echo \"<$word>\"; done; echo end >&2; exit 4";
    let mut process = sandbox.spawn(Command::shell(line).stdin_from(Stdin::Piped)).await?;
    let control = process.control();
    for word in ["one", "two"] {
        control.write_stdin(format!("{word}\n").into()).await?;
        same!(process.next().await?, Some(ProcessEvent::Stdout(format!("<{word}>\n").into())));
    }
    refused!(control.resize(Default::default()), InvalidInput);
    control.close_stdin().await?;
    let output = process.output(OutputLimit::default()).await?;
    same!((output.status, &*output.stderr.text()), (ExitStatus::Code(4), "end\n"));
    control.kill().await?;

    let closed = sandbox.spawn(Command::shell("sleep 600")).await?;
    refused!(closed.control().write_stdin("x".into()), InvalidInput);
    Ok(())
}

async fn two_hundred_concurrent_commands_each_get_their_own_result(cx: &Context) -> Outcome {
    let sandbox = cx.sandbox().await?;
    let command = |n: usize| Command::shell("echo $N; exit 9").env("N", n.to_string());
    let outputs = try_join_all((0..200).map(|n| sandbox.exec(command(n)))).await?;
    for (n, output) in outputs.iter().enumerate() {
        same!((output.status, &*output.stdout.text()), (ExitStatus::Code(9), &*format!("{n}\n")));
    }
    Ok(())
}
