//! What needs no engine.

use libtest_mimic::Trial;
use serde_json::{Value, json};

use crate::user::{Ran, User, cases, without_engine};

pub(crate) fn trials() -> Vec<Trial> {
    without_engine(cases![
        help_lists_every_command,
        mistakes_name_the_cause_and_the_next_step,
        check_prints_a_manifest_that_checks_the_same,
        an_error_is_one_line_of_json_on_request,
        the_fake_runs_a_manifest,
        doctor_fails_and_says_why_without_an_engine,
        completions_know_the_commands,
        an_empty_variable_counts_as_unset,
    ])
}

fn help_lists_every_command(user: &User) {
    insta::assert_snapshot!("help", user.ok("--help"));
}

fn mistakes_name_the_cause_and_the_next_step(user: &User) {
    user.write("typo.toml", "version = 1\nimgae = 'debian:12'\n");
    user.write("size.json", r#"{"limits": {"memory": "lots"}}"#);
    user.write("junk.tar", "not a tar");
    let transcript = user.transcript(&[
        "check typo.toml",
        "check size.json",
        "check missing.toml",
        "run -f typo.toml -- true",
        "run --image UPPER -- true",
        "run --timeout soon -- true",
        "run -e NEVER_SET_HERE -- true",
        "--namespace run exec",
        "--backend dokcer ps",
        "--backend docker?runtme=runsc ps",
        "--namespace A_B run -- true",
        "resume x --allow root",
        "up",
        "cp a b",
        "diff nothing other",
        "import junk.tar",
        "import missing.tar",
    ]);
    insta::assert_snapshot!("mistakes", transcript);
}

fn check_prints_a_manifest_that_checks_the_same(user: &User) {
    user.write("a.toml", "\u{feff}image = 'debian:12'\r\nlimits = { memory = '512 MiB' }\r\n");
    let printed = user.ok("check a.toml");
    let expected = json!({"version": 1, "image": "debian:12", "limits": {"memory": 512 << 20}});
    assert_eq!(serde_json::from_str::<Value>(&printed).unwrap(), expected);
    user.write("b.json", &printed);
    assert_eq!(user.ok("check b.json"), printed);
}

fn an_error_is_one_line_of_json_on_request(user: &User) {
    let Ran { code, stdout, stderr } = user.run("check missing.toml --json");
    assert_eq!((code, stdout.len(), stderr.lines().count()), (1, 0, 1));
    let error = &serde_json::from_str::<Value>(&stderr).unwrap()["error"];
    assert_eq!((&error["kind"], &error["subject"]), (&json!("not_found"), &json!("missing.toml")));
}

fn the_fake_runs_a_manifest(user: &User) {
    user.write("m.toml", "entries = [{ type = 'file', path = 'd/a', content = 'one ' }]");
    let ran = user.feed("run -f m.toml -i --cwd d -e N=3 $ cat a -; echo no >&2; exit $N", b"two");
    assert_eq!((ran.code, &ran.stdout[..], &*ran.stderr), (3, &b"one two"[..], "no\n"));
}

fn doctor_fails_and_says_why_without_an_engine(user: &User) {
    let socket = user.path("none.sock").display().to_string();
    let ran = user.run(&format!("--backend docker?host=unix://{socket} doctor"));
    let report = String::from_utf8(ran.stdout).unwrap();
    assert_eq!(ran.code, 1);
    assert!(report.starts_with("broken") && report.contains(&socket), "{report}");
}

fn completions_know_the_commands(user: &User) {
    for shell in ["bash", "zsh", "fish"] {
        assert!(user.ok(&format!("completions {shell}")).contains("rm-snapshot"));
    }
}

fn an_empty_variable_counts_as_unset(user: &User) {
    let child = user.command("run -- echo hi").env("SANDBOX_NAMESPACE", "").spawn().unwrap();
    assert_eq!(Ran::of(child).text(), "hi\n");
}
