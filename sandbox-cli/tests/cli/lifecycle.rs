//! Making, listing, saving and removing sandboxes.

use std::process::Command;

use libtest_mimic::Trial;
use serde_json::json;

use crate::user::{Ran, User, cases, eventually, on_docker, on_every_engine};

pub(crate) fn trials() -> Vec<Trial> {
    let mut trials = on_every_engine(cases![
        work_on_a_repository_survives_snapshot_stop_and_resume,
        forks_are_independent_and_stop_goes_on_past_a_bad_name,
        an_expired_sandbox_is_unlisted_and_gc_frees_it,
        doctor_finds_a_working_backend_sound,
    ]);
    trials.extend(on_docker(cases![
        snapshots_are_drawn_as_a_tree,
        a_snapshot_gets_its_secret_only_when_allowed,
    ]));
    trials
}

fn work_on_a_repository_survives_snapshot_stop_and_resume(user: &User) {
    user.write("repo/README.md", "# Demo\n");
    let identity = "-c user.name=test -c user.email=test@example.com -c commit.gpgsign=false";
    for line in ["init -q -b main", "add .", &format!("{identity} commit -qm first")] {
        let mut git = Command::new("git");
        assert!(
            git.args(line.split(' ')).current_dir(user.path("repo")).status().unwrap().success()
        );
    }
    user.write("m.toml", "entries = [{ type = 'git_repo', url = './repo', path = 'r' }]");

    let first = user.id("up -f m.toml --image IMAGE");
    user.ok(&format!("exec {first} --cwd r $ echo work >> README.md"));
    let snapshot = user.id(&format!("snapshot {first}"));
    assert_eq!(user.ok(&format!("stop {first}")), "");
    assert_eq!(user.run(&format!("exec {first} -- true")).code, 125);
    let second = user.id(&format!("resume {}", &snapshot[..snapshot.len() - 4]));
    let prefix = &second.split_once('-').unwrap().1[..6];
    let shown = user.ok(&format!("exec {prefix} -- cat r/README.md r/.git/HEAD"));
    assert_eq!(shown, "# Demo\nwork\nref: refs/heads/main\n");

    assert_eq!(user.json("ps")[0]["origin"], json!(snapshot));
    user.ok(&format!("rm-snapshot {snapshot}"));
    assert_eq!(user.json("snapshots"), json!([]));
}

fn forks_are_independent_and_stop_goes_on_past_a_bad_name(user: &User) {
    let parent = user.id("up --image IMAGE --name box --label team=a");
    user.feed("write box f", b"parent").text();
    let forks = user.ok("fork box -n 2");
    let [one, two] = forks.lines().collect::<Vec<_>>()[..] else { panic!("{forks}") };
    user.feed(&format!("write {one} f"), b"one").text();
    assert_eq!([one, two].map(|fork| user.ok(&format!("read {fork} f"))), ["one", "parent"]);

    let (stop, again) = (format!("stop {one} nobody {two}"), format!("stop {one}"));
    let lines = ["ps", "up --image IMAGE --name box", &stop, &again];
    insta::assert_snapshot!("stop", user.transcript(&lines));
    assert_eq!(user.id("ps -q"), parent);
}

fn an_expired_sandbox_is_unlisted_and_gc_frees_it(user: &User) {
    user.up();
    user.ok("renew box 1h");
    assert!(user.json("ps")[0]["expires"].is_string());
    user.ok("renew box 1s");
    eventually(|| user.ok("ps -q").is_empty());
    eventually(|| user.json("gc --dry-run") != json!([]));
    // The reason can change meanwhile, once the engine has seen the guest exit.
    let names = |line| -> Vec<_> {
        user.json(line).as_array().unwrap().iter().map(|it| it["name"].clone()).collect()
    };
    assert_eq!(names("gc --dry-run"), names("gc"));
    assert_eq!(user.json("gc"), json!([]));
}

fn doctor_finds_a_working_backend_sound(user: &User) {
    let report = user.json("doctor");
    let findings = report["findings"].as_array().unwrap();
    assert!(findings.len() > 2 && findings.iter().all(|it| it["health"] != "broken"), "{report}");
    assert!(user.is_on(report["capabilities"]["backend"].as_str().unwrap()));
}

fn snapshots_are_drawn_as_a_tree(user: &User) {
    user.up();
    let root = user.id("snapshot box --label step=root");
    user.ok(&format!("resume {root} --name child"));
    user.ok("snapshot child --label step=left");
    user.ok("snapshot child --label step=right\x1b[2J");
    insta::assert_snapshot!("snapshots", user.transcript(&["snapshots", "resume nothing"]));
}

fn a_snapshot_gets_its_secret_only_when_allowed(user: &User) {
    let with_secret =
        |line: &str| Ran::of(user.command(line).env("TOKEN", "canary7").spawn().unwrap());
    user.write("m.toml", "secrets = ['TOKEN']");
    with_secret("up -f m.toml --image IMAGE --name box").text();
    let resume = format!("resume {} --name again", user.id("snapshot box"));
    let refused = with_secret(&resume);
    assert!(refused.code == 1 && refused.stderr.contains("--allow secrets"), "{refused:?}");
    with_secret(&format!("{resume} --allow secrets,network")).text();
    assert_eq!(user.ok("exec again $ echo $TOKEN"), "canary7\n");
    assert!(!(user.ok("ps --json") + &user.ok("snapshots --json")).contains("canary7"));
}
