//! A property test of your own code, on the fake: `cargo test --test property_test`.
//!
//! The code under test takes any session, so in production it runs on Docker unchanged.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use sandbox_core::prelude::*;
use sandbox_local_fake::{FakeClient, Reply};
use sandbox_testkit::strategy;

/// The code under test: an agent's step that keeps an edit only if the tests pass with it.
async fn try_edit(
    session: &dyn SandboxSession,
    path: &SandboxPath,
    content: &[u8],
) -> Result<bool, SandboxError> {
    let before = match session.read_file(path).await {
        Err(error) if error.kind() == ErrorKind::NotFound => None,
        read => Some(read?),
    };
    session.write_file(path, content).await?;
    if session.exec_command("cargo test --quiet", None).await?.success() {
        return Ok(true);
    }
    match before {
        Some(before) => session.write_file(path, before).await?,
        None => session.remove(path).await?,
    }
    Ok(false)
}

/// Everything that a test run can do to an agent, with whether it counts as passing.
fn test_run() -> impl Strategy<Value = (Reply, bool)> {
    prop_oneof![
        Just((Reply::ok("test result: ok\n"), true)),
        (1..=255_u8).prop_map(|code| (Reply::exit(code), false)),
        Just((Reply::hang(), false)),
        Just((Reply::out_of_memory(), false)),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn an_edit_stays_exactly_when_the_tests_pass(
        path in strategy::path(),
        before in proptest::option::of(strategy::content()),
        edit in strategy::content(),
        (reply, passes) in test_run(),
    ) {
        // On a paused clock, the two minutes that a hanging test run is given take no time.
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build()?;
        runtime.block_on(async {
            let client = FakeClient::new();
            client.script("cargo test", reply);
            let sandbox = Sandbox::new(client.to_shared(), Manifest::default(), Default::default());
            if let Some(before) = &before {
                sandbox.write_file(&path, before).await?;
            }

            prop_assert_eq!(try_edit(&sandbox, &path, &edit).await?, passes);

            let expected = if passes { Some(edit) } else { before };
            prop_assert_eq!(sandbox.read_file(&path).await.ok(), expected.map(Vec::from));
            prop_assert_eq!(client.calls().len(), 1);
            prop_assert!(client.refusals().is_empty());
            sandbox.close().await?;
            client.assert_no_leaks();
            Ok(())
        })?;
    }
}
