//! The fake against Docker, and Docker against the model, on generated sequences.
//!
//! `SANDBOX_DIFFERENTIAL_OPERATIONS` sets how many operations to compare, and
//! `SANDBOX_DIFFERENTIAL_SEED` the first sequence's seed.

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
            Ok(agree(&env, &env.manifest().build()?, &operations).await?)
        })
    }));
    trials
}

/// The fake may refuse a line. The comparison then starts again, with that line doing nothing.
async fn agree(env: &DockerEnv, manifest: &Manifest, ops: &[Operation]) -> Result<(), Divergence> {
    let mut operations = ops.to_vec();
    loop {
        match check_agreement(&env.client, &FakeClient::new(), manifest, &operations).await {
            Err(refused) if refused.found.contains("fake sandbox: not simulated") => {
                operations[refused.after - 1] = Operation::Exec(":".into());
            }
            outcome => return outcome,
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

async fn generated(env: DockerEnv) -> TestResult {
    let first = setting("SANDBOX_DIFFERENTIAL_SEED", 0)?;
    let sequences = setting("SANDBOX_DIFFERENTIAL_OPERATIONS", 1_600)?.div_ceil(SEQUENCE as u64);
    for seed in first..first + sequences {
        let base = env.manifest().user(["0:0", "1000:1000"][seed as usize % 2]).build()?;
        let (manifest, operations) =
            generate((strategy::manifest(&base), strategy::operations(SEQUENCE)), seed);
        let check = async |operations: &[_]| agree(&env, &manifest, operations).await;
        shrink(&operations, check).await.map_err(|found| report(seed, &manifest, found))?;
    }
    Ok(())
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
