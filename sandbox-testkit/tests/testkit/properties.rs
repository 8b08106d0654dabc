//! The strategies keep their word, and the model tells a good backend from a bad one.

use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::{RngSeed, TestRunner};
use sandbox_core::prelude::*;
use sandbox_local_fake::FakeClient;
use sandbox_testkit::{Contents, Node, Operation, check_agreement, check_model, shrink, strategy};

use crate::broken::{Broken, Flaw};

fn config() -> ProptestConfig {
    let seeded = ProptestConfig { failure_persistence: None, ..ProptestConfig::default() };
    match seeded.rng_seed {
        RngSeed::Random => ProptestConfig { rng_seed: RngSeed::Fixed(1), ..seeded },
        _ => seeded,
    }
}

fn block_on<T>(work: impl Future<Output = T>) -> T {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    runtime.enable_time().start_paused(true).build().unwrap().block_on(work)
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn the_fake_follows_the_model_and_leaks_nothing(
        manifest in strategy::manifest(&Manifest::default()),
        operations in strategy::modelled_operations(0..80),
    ) {
        let client = FakeClient::new();
        block_on(check_model(&client, &manifest, &operations))?;
        client.assert_no_leaks();
    }

    #[test]
    fn a_generated_patch_gives_its_files(case in strategy::patch()) {
        let files = case.before.iter().fold(Manifest::builder(), |m, (path, text)| m.file(path, text));
        let contents = block_on(async {
            let sandbox = FakeClient::new().sandbox(&files.build()?);
            sandbox.apply_patch(&case.patch).await?;
            Contents::read(&sandbox).await
        })?;
        let found = contents.iter().filter_map(|(path, node)| match node {
            Node::File { content, .. } => Some((path.to_string(), content.clone()?)),
            _ => None,
        });
        let wanted = case.after.into_iter().map(|(path, text)| (path, text.into()));
        prop_assert_eq!(found.collect::<Vec<_>>(), wanted.collect::<Vec<_>>());
    }
}

/// The shrunk form of the first generated sequence on which `check` fails.
fn first_failure(
    sequences: impl Strategy<Value = Vec<Operation>>,
    check: impl AsyncFn(&[Operation]) -> Result<(), sandbox_testkit::Divergence>,
) -> Vec<Operation> {
    let mut runner = TestRunner::deterministic();
    let mut next = || block_on(shrink(&sequences.new_tree(&mut runner).unwrap().current(), &check));
    (0..200).find_map(|_| next().err()).unwrap().0
}

#[test]
fn the_model_catches_broken_backends_and_shrinks_to_a_few_steps() {
    use Flaw::{HidesDotfiles, NoConfinement, NoRollback, ResetsModes, SharedSnapshots};
    for flaw in [SharedSnapshots, HidesDotfiles, NoRollback, NoConfinement, ResetsModes] {
        let check = async |operations: &[_]| {
            check_model(&Broken::new(flaw), &Manifest::default(), operations).await
        };
        let shrunk = first_failure(strategy::modelled_operations(60), check);
        assert!((1..=6).contains(&shrunk.len()), "{flaw:?}: {shrunk:#?}");
    }
}

#[test]
fn two_backends_that_differ_only_in_their_final_files_disagree() {
    let check = async |operations: &[_]| {
        let (good, bad) = (FakeClient::new(), Broken::new(Flaw::ResetsModes));
        check_agreement(&good, &bad, &Manifest::default(), operations).await
    };
    let write = Operation::Apply(sandbox_core::ChangeSet::new().write("f", "new"));
    let needed = [Operation::Exec("echo old > f; chmod 700 f".into()), write];
    let padded = [Operation::Snapshot, needed[0].clone(), Operation::Census, needed[1].clone()];
    let (shrunk, divergence) = block_on(shrink(&padded, check)).unwrap_err();
    assert_eq!(shrunk, needed);
    assert!(divergence.expected.contains("700") && divergence.found.contains("644"));
}

#[test]
fn two_backends_that_cannot_provision_do_not_agree() {
    let (client, manifest) =
        (FakeClient::new(), Manifest::builder().setup("false").build().unwrap());
    assert_eq!(block_on(check_agreement(&client, &client, &manifest, &[])).unwrap_err().after, 0);
}
