//! The fake against Docker, and Docker against the model, on generated sequences.
//!
//! `SANDBOX_DIFFERENTIAL_OPERATIONS` sets how many operations to compare, and
//! `SANDBOX_DIFFERENTIAL_SEED` the first sequence's seed.

use std::time::Instant;

use libtest_mimic::Trial;
use proptest::strategy::{Strategy, ValueTree};
use proptest::test_runner::{Config, RngSeed, TestRunner};
use sandbox_core::Manifest;
use sandbox_local_fake::FakeClient;
use sandbox_testkit::{Divergence, Operation, check_agreement, check_model, shrink, strategy};
use sandbox_tests::{DockerEnv, Image, TestResult, docker_trial};

const SEQUENCE: usize = 200;

/// What longer runs have found.
fn findings() -> Vec<(&'static str, Vec<Operation>)> {
    let lines = |lines: &[&str]| lines.iter().map(|l| Operation::Exec(l.to_string())).collect();
    let unsearchable = "mkdir d; touch d/f; ln -s f d/l; chmod 644 d";
    vec![
        (
            "a_folder_without_x_still_lists_its_names",
            lines(&[unsearchable, "echo */*", "find d | sort", "find . -type l", "ls -F d"]),
        ),
        (
            "sed_does_not_edit_a_file_named_as_a_folder",
            lines(&["echo two > f; sed -i s/two/2/ f/"]),
        ),
        ("sha256sum_does_not_read_a_file_named_as_a_folder", lines(&["touch f; sha256sum f/"])),
        ("sort_makes_its_output_before_it_reads", lines(&["mkdir d; sort -o out d"])),
        (
            "utilities_fail_on_a_folder_with_their_own_codes",
            lines(&["mkdir d", "sed -i s/a/b/ d", "sed -n 1p < d", "sort < d", "cmp d d"]),
        ),
        ("sort_makes_no_output_if_an_input_is_missing", lines(&["sort -o a a"])),
        ("ls_fails_on_a_link_that_loops", lines(&["ln -s l l; ls -A l"])),
        ("ls_fails_on_a_link_through_a_file", lines(&["touch f; ln -s f/x l; ls -A l"])),
        ("diff_of_a_folder_with_itself_says_nothing", lines(&["mkdir -p d/e; diff -q d d/"])),
        (
            "diff_goes_only_one_folder_down_for_a_file",
            lines(&["mkdir -p d/f/f; touch f; diff -q d f"]),
        ),
        (
            "diff_lists_a_dangling_link_that_one_side_has",
            lines(&["mkdir d e; ln -s x e/l; diff -q d e"]),
        ),
        (
            "sed_passes_over_a_folder_to_find_its_last_line",
            lines(&["mkdir d; echo a > f; sed -n '$p' f d"]),
        ),
        (
            "cp_does_not_put_a_link_in_place_of_its_target",
            lines(&["echo a > f; ln -s f l; cp -P l f"]),
        ),
        ("cp_f_replaces_a_link_that_loops", lines(&["touch f; ln -s l l; cp -f f l"])),
        ("diff_names_a_folder_as_it_was_given", lines(&["mkdir -p d/a e; diff -q d/ e"])),
        ("rm_f_passes_over_a_looping_link_named_as_a_folder", lines(&["ln -s l l; rm -f l/"])),
    ]
}

pub(crate) fn trials() -> Vec<Trial> {
    let mut trials = vec![
        docker_trial("differential::the_fake_agrees_with_docker", Image::Debian, generated),
        docker_trial("differential::docker_follows_the_model", Image::Busybox, modelled),
    ];
    trials.extend(findings().into_iter().map(|(name, operations)| {
        docker_trial(format!("differential::{name}"), Image::Debian, async move |env| {
            Ok(agree(&env, &env.manifest().build()?, &operations).await.0?)
        })
    }));
    trials
}

/// The fake may refuse a line. The comparison then starts again, with that line doing nothing.
/// Returns the lines that were refused.
async fn agree(
    env: &DockerEnv,
    manifest: &Manifest,
    operations: &[Operation],
) -> (Result<(), Divergence>, Vec<Operation>) {
    let (mut operations, mut refused) = (operations.to_vec(), Vec::new());
    loop {
        match check_agreement(&env.client, &FakeClient::new(), manifest, &operations).await {
            Err(refusal) if refusal.found.contains("fake sandbox: not simulated") => {
                let nothing = Operation::Exec(":".into());
                refused.push(std::mem::replace(&mut operations[refusal.after - 1], nothing));
            }
            outcome => return (outcome, refused),
        }
    }
}

fn generate<S: Strategy>(strategy: S, seed: u64) -> S::Value {
    let mut runner =
        TestRunner::new(Config { rng_seed: RngSeed::Fixed(seed), ..Config::default() });
    strategy.new_tree(&mut runner).unwrap().current()
}

fn setting(name: &str, default: u64) -> TestResult<u64> {
    Ok(std::env::var(name).map_or(Ok(default), |text| text.parse())?)
}

/// Goes on past a seed that fails, so that one long run finds all that it can.
async fn generated(env: DockerEnv) -> TestResult {
    let first = setting("SANDBOX_DIFFERENTIAL_SEED", 0)?;
    let sequences = setting("SANDBOX_DIFFERENTIAL_OPERATIONS", 1_600)?.div_ceil(SEQUENCE as u64);
    let (seeds, started) = (first..first + sequences, Instant::now());
    let (mut compared, mut refusals, mut failed) = (0, 0, Vec::new());
    for seed in seeds.clone() {
        let base = env.manifest().user(["0:0", "1000:1000"][seed as usize % 2]).build()?;
        let (manifest, operations) =
            generate((strategy::manifest(&base), strategy::operations(SEQUENCE)), seed);
        let (outcome, refused) = agree(&env, &manifest, &operations).await;
        refused.iter().for_each(|line| eprintln!("seed {seed}: the fake refused {line:?}"));
        refusals += refused.len();
        compared +=
            outcome.as_ref().map_or_else(|found| found.after, |()| SEQUENCE) - refused.len();
        if let Err(found) = outcome {
            let check = async |operations: &[_]| agree(&env, &manifest, operations).await.0;
            // A difference that does not come again is still reported, with nothing shrunk.
            let shrunk = shrink(&operations[..found.after], check).await.err();
            eprintln!("{}", report(seed, &manifest, shrunk.unwrap_or((Vec::new(), found))));
            failed.push(seed);
        }
    }
    let time = started.elapsed();
    eprintln!("seeds {seeds:?}: {compared} operations compared, {refusals} refused, in {time:.0?}");
    if failed.is_empty() { Ok(()) } else { Err(format!("seeds {failed:?} differ").into()) }
}

async fn modelled(env: DockerEnv) -> TestResult {
    let base = env.manifest().build()?;
    for seed in 0..3 {
        let (manifest, operations) =
            generate((strategy::manifest(&base), strategy::modelled_operations(40)), seed);
        let check = async |operations: &[_]| check_model(&env.client, &manifest, operations).await;
        shrink(&operations, check).await.map_err(|found| report(seed, &manifest, found))?;
    }
    Ok(())
}

/// Prints the shrunk sequence, since a trial's error is shown on one line.
fn report(seed: u64, manifest: &Manifest, found: (Vec<Operation>, Divergence)) -> Divergence {
    eprintln!("seed {seed}, from {:?}:", manifest.entries());
    found.0.iter().for_each(|operation| eprintln!("  {operation:?}"));
    found.1
}
