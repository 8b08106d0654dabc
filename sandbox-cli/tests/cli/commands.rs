//! `run`, `exec` and `forward`.

use std::io::{Read, Write};
use std::net::TcpStream;

use libtest_mimic::Trial;
use rustix::process::Signal;

use crate::user::{Ran, User, cases, eventually, on_docker, on_every_engine, signal};

pub(crate) fn trials() -> Vec<Trial> {
    let mut trials = on_every_engine(cases![
        exit_codes_tell_the_command_from_us,
        streams_are_exact_and_uncapped,
        ctrl_c_cleans_up_after_run,
        ctrl_c_during_setup_leaves_nothing,
        a_forwarded_port_reaches_a_server_in_the_sandbox,
    ]);
    trials.extend(on_docker(cases![
        ctrl_c_reaches_the_command_and_then_kills_it,
        a_closed_pipe_ends_the_command_quietly,
        an_open_stdin_does_not_hold_up_the_exit,
    ]));
    trials
}

fn sleepers(user: &User) -> usize {
    user.ok("exec box -- ps").matches("sleep 600").count()
}

fn exit_codes_tell_the_command_from_us(user: &User) {
    user.up();
    let transcript = user.transcript(&[
        "exec box --cwd /bin -e A=b=c $ pwd; echo $A >&2; exit 7",
        "exec box $ kill -TERM $$",
        "exec box --timeout 2s $ sleep 600",
        "exec box -- no-such-program",
        "exec box $ touch plain",
        "exec box -- ./plain",
        "exec box --cwd nowhere -- true",
        "exec nobody -- true",
        "exec box echo -n --json",
    ]);
    insta::assert_snapshot!("exit_codes", transcript);
}

fn streams_are_exact_and_uncapped(user: &User) {
    let bytes: Vec<u8> = (0..=255).cycle().take(5 << 20).collect();
    let ran = user.feed("run --image IMAGE -i -- cat", &bytes);
    assert_eq!(ran.code, 0, "{}", ran.stderr);
    assert!(ran.stdout == bytes);
    assert_eq!(user.ok("ps -q"), "");
}

fn ctrl_c_cleans_up_after_run(user: &User) {
    let (child, _) = user.start("run --image IMAGE $ echo up; exec sleep 600");
    let handle = user.id("ps -q");
    signal(&child, Signal::INT);
    assert_eq!(Ran::of(child).code, 130);
    assert_eq!(user.run(&format!("exec {handle} -- true")).code, 125);
    assert_eq!(user.ok("ps -q"), "");
}

fn ctrl_c_during_setup_leaves_nothing(user: &User) {
    user.write("m.toml", "setup = ['sleep 600']");
    let mut child = user.command("up -f m.toml --image IMAGE --name box").spawn().unwrap();
    let mut lines = std::io::BufRead::lines(std::io::BufReader::new(child.stderr.take().unwrap()));
    assert!(lines.any(|line| line.unwrap() == "setup: sleep 600"));
    signal(&child, Signal::INT);
    let ran = Ran::of(child);
    assert_eq!((ran.code, ran.stdout.len()), (130, 0));
    // A half-made sandbox would be unlisted, but would hold the name.
    user.up();
}

fn ctrl_c_reaches_the_command_and_then_kills_it(user: &User) {
    user.up();
    let (child, _) = user.start("exec box $ trap 'exit 5' INT; echo up; while :; do :; done");
    signal(&child, Signal::INT);
    assert_eq!(Ran::of(child).code, 5);

    let (child, _) = user.start("exec box $ trap '' TERM; setsid sleep 600 & echo up; sleep 600");
    eventually(|| sleepers(user) >= 2);
    signal(&child, Signal::TERM);
    assert_eq!(Ran::of(child).code, 143);
    eventually(|| sleepers(user) == 0);
}

fn a_closed_pipe_ends_the_command_quietly(user: &User) {
    user.up();
    let (mut child, _) = user.start("exec box $ sleep 600 & yes");
    drop(child.stdout.take());
    let ran = Ran::of(child);
    assert_eq!((ran.code, &*ran.stderr), (141, ""));
    eventually(|| sleepers(user) == 0);
}

fn an_open_stdin_does_not_hold_up_the_exit(user: &User) {
    let mut child = user.command("run --image IMAGE -i -- true").spawn().unwrap();
    let _open = child.stdin.take();
    assert_eq!(Ran::of(child).text(), "");
}

fn a_forwarded_port_reaches_a_server_in_the_sandbox(user: &User) {
    user.up();
    user.ok("exec box $ echo served > index.html; httpd -p 127.0.0.1:8080");
    let (child, address) = user.start("forward box 8080");
    let (mut connection, mut reply) = (TcpStream::connect(&address).unwrap(), String::new());
    connection.write_all(b"GET / HTTP/1.0\r\n\r\n").unwrap();
    connection.read_to_string(&mut reply).unwrap();
    assert!(address.starts_with("127.0.0.1:") && reply.ends_with("\r\n\r\nserved\n"), "{reply}");
    signal(&child, Signal::INT);
    assert_eq!(Ran::of(child).code, 130);
}
