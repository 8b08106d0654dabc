//! What holds after any sequence of changes.

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use sandbox_checkpoint::CheckpointOptions;
use sandbox_core::prelude::*;
use sandbox_core::{Change, Removal};

use crate::fixture::{Fixture, as_git_sees, git_applied};

/// Few names, so that changes collide.
fn path() -> impl Strategy<Value = SandboxPath> {
    let names = prop::collection::vec(select(&["a", "a.b", "b c"][..]), 1..4);
    names.prop_map(|names| names.join("/").into())
}

fn text() -> impl Strategy<Value = String> {
    let pieces =
        ["a\n", "b\n", "c\n", "\n", "d\r\n", "e", "-- f\n", "++ g\n", "@@ é\n", " \n", "\\ h\n"];
    prop::collection::vec(select(pieces.to_vec()), 0..25).prop_map(|pieces| pieces.concat())
}

fn changes(modes: &'static [u32]) -> impl Strategy<Value = Vec<Change>> {
    let change = prop_oneof![
        6 => (path(), text()).prop_map(|(path, text)| Change::Write { path, content: text.into(), mode: None }),
        1 => path().prop_map(|path| Change::CreateDir { path }),
        1 => (path(), path()).prop_map(|(path, target)| Change::Symlink { path, target }),
        2 => path().prop_map(|path| Change::Remove { path, removal: Removal::Tree }),
        2 => (path(), path()).prop_map(|(from, to)| Change::Rename { from, to }),
        3 => (path(), select(modes)).prop_map(|(path, mode)| Change::SetMode { path, mode }),
    ];
    prop::collection::vec(change, 0..16)
}

/// Those that the workspace refuses change nothing.
async fn attempt(it: &Fixture, changes: Vec<Change>) {
    for change in changes {
        let _ = it.session.apply_changes(change.into()).await;
    }
}

fn block_on(test: impl Future<Output = ()>) {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(test);
}

const READABLE: &[u32] = &[0o755, 0o700, 0o555, 0o500, 0o1777];
const ANY: &[u32] = &[0o755, 0o644, 0o555, 0o400, 0o300, 0];

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn rewinding_gives_exactly_the_saved_tree(
        steps in prop::collection::vec(changes(READABLE), 1..4),
        mess in changes(ANY),
    ) {
        block_on(async {
            let (it, mut saved) = (Fixture::new(&[]).await, Vec::new());
            for changes in steps {
                attempt(&it, changes).await;
                saved.push((it.save().await, it.state().await));
            }
            for (checkpoint, state) in &saved {
                attempt(&it, mess.clone()).await;
                it.history.rewind(checkpoint).await.unwrap();
                assert_eq!(it.state().await, *state);
                assert_eq!(it.save().await.digest(), checkpoint.digest());
            }
        });
    }

    #[test]
    fn a_patch_turns_one_tree_into_the_other(first in changes(&[0o755]), second in changes(&[0o755])) {
        block_on(async {
            let it = Fixture::new(&[]).await;
            attempt(&it, first).await;
            prune(&it).await;
            let a = it.save().await;
            attempt(&it, second).await;
            let (b, expected) = (it.save().await, as_git_sees(it.state().await));
            let patch = it.store.diff(&a, &b).await.unwrap().patch().await.unwrap();
            it.history.rewind(&a).await.unwrap();
            if !patch.is_empty() {
                assert_eq!(git_applied(&it.store, &a, &patch).await, expected, "{patch}");
                it.session.apply_patch(&patch).await.unwrap_or_else(|error| panic!("{error}\n{patch}"));
            }
            assert_eq!(as_git_sees(it.state().await), expected, "{patch}");
        });
    }

    #[test]
    fn an_exported_tree_imports_as_itself(changes in changes(READABLE)) {
        block_on(async {
            let (it, mut archive) = (Fixture::new(&[]).await, Vec::new());
            attempt(&it, changes).await;
            let saved = it.save().await;
            it.store.export(&saved, &mut archive).await.unwrap();
            let imported = it.store.import(std::io::Cursor::new(archive), CheckpointOptions::default()).await;
            assert_eq!(imported.unwrap().digest(), saved.digest());
        });
    }
}

/// Removes empty folders, which a patch cannot name and so cannot replace with a file.
async fn prune(it: &Fixture) {
    for entry in it.session.walk(".").await.unwrap().entries.iter().rev() {
        if entry.metadata.is_dir() {
            let _ = it.session.remove(&entry.path).await;
        }
    }
}
