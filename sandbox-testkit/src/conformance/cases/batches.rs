//! Sets of changes: in order, conditional, and all or nothing.

use futures::future::try_join_all;
use sandbox_core::limits::BATCH_CHANGES;
use sandbox_core::{Change, ChangeSet, Digest, Expect, Removal};

use super::prelude::*;

cases![
    each_change_sees_those_before_it,
    a_late_failure_undoes_every_kind_of_change,
    a_late_failure_undoes_changes_to_one_path_upon_another,
    a_late_failure_undoes_changes_to_a_snapshots_files,
    a_late_failure_undoes_a_move_between_mounts,
    a_condition_that_does_not_hold_changes_nothing,
    conditions_let_several_clients_count_without_losing_an_update,
    an_oversized_batch_is_refused,
];

fn write(path: &str, content: &'static str) -> Change {
    Change::Write { path: path.into(), content: content.into(), mode: None }
}

fn rename(from: &str, to: &str) -> Change {
    Change::Rename { from: from.into(), to: to.into() }
}

fn remove(path: &str, removal: Removal) -> Change {
    Change::Remove { path: path.into(), removal }
}

fn populated(cx: &Context) -> sandbox_core::manifest::ManifestBuilder {
    let files = cx.manifest().file_with_mode("a", "A", 0o750).file("b", "B").file("blocker", "");
    files.file("tree/x/y", "Y").file("other/z", "Z").directory("empty").symlink("l", "a")
}

fn every_kind() -> Vec<Change> {
    vec![
        write("l", "through the link"),
        write("new/deep/f", "N"),
        Change::CreateDir { path: "made/inner".into() },
        Change::Symlink { path: "l".into(), target: "b".into() },
        Change::SetMode { path: "other/z".into(), mode: 0o600 },
        rename("a", "b"),
        rename("other", "empty"),
        remove("tree", Removal::Tree),
        remove("absent", Removal::TreeIfPresent),
    ]
}

/// Follows `changes` with each of several that fail, and checks that nothing has changed.
async fn rolls_back(sandbox: &Live, changes: &[Change]) -> Outcome {
    let before = sandbox.contents().await?;
    for (last, kind) in [
        (write("blocker/f", ""), ErrorKind::NotADirectory),
        (rename("absent", "x"), ErrorKind::NotFound),
        (write("../outside", ""), ErrorKind::OutsideWorkspace),
    ] {
        let result = sandbox.apply_changes(changes.iter().cloned().chain([last]).collect()).await;
        same!(result.map_err(|error| error.kind()), Err(kind));
        same!(sandbox.contents().await?, before);
    }
    Ok(())
}

async fn each_change_sees_those_before_it(cx: &Context) -> Outcome {
    let sandbox = cx.open(populated(cx)).await?;
    sandbox.apply_changes(ChangeSet::new()).await?;
    sandbox.apply_changes(every_kind().into_iter().collect()).await?;
    same!(sandbox.names(".").await?, ["b", "blocker", "empty", "l", "made", "new"]);
    same!(sandbox.sh("cat l new/deep/f empty/z").await?, "through the linkNZ");
    same!([sandbox.mode("b").await?, sandbox.mode("empty/z").await?], ["750", "600"]);
    Ok(())
}

async fn a_late_failure_undoes_every_kind_of_change(cx: &Context) -> Outcome {
    rolls_back(&cx.open(populated(cx)).await?, &every_kind()).await
}

async fn a_late_failure_undoes_changes_to_one_path_upon_another(cx: &Context) -> Outcome {
    let sandbox = cx.open(populated(cx)).await?;
    let changes = [
        write("a", "1"),
        write("a", "2"),
        remove("a", Removal::Entry),
        write("a/now-a-folder", "3"),
        write("tree/x/y", "4"),
        rename("tree", "moved"),
        remove("moved/x/y", Removal::Entry),
        remove("moved/x", Removal::Entry),
        rename("b", "tree"),
    ];
    rolls_back(&sandbox, &changes).await?;
    sandbox.apply_changes(changes.into_iter().collect()).await?;
    same!(sandbox.names(".").await?, ["a", "blocker", "empty", "l", "moved", "other", "tree"]);
    same!(sandbox.sh("cat a/now-a-folder tree; ls -A moved").await?, "3B");
    Ok(())
}

/// On an overlay, a folder of a lower layer cannot simply be renamed.
async fn a_late_failure_undoes_changes_to_a_snapshots_files(cx: &Context) -> Outcome {
    cx.needs(&[Feature::Snapshots])?;
    let first = cx.open(populated(cx)).await?;
    let resumed = cx.resume(&cx.client.snapshot(&first.handle).await?).await?;
    rolls_back(&resumed, &every_kind()).await?;
    for sandbox in [&first, &resumed] {
        sandbox.apply_changes(every_kind().into_iter().collect()).await?;
    }
    same!(resumed.contents().await?, first.contents().await?);
    Ok(())
}

async fn a_late_failure_undoes_a_move_between_mounts(cx: &Context) -> Outcome {
    cx.needs(&[Feature::TmpfsMounts])?;
    let sandbox = cx.open(populated(cx).tmpfs(format!("{}/m", cx.base().workdir()), None)).await?;
    sandbox.write_file("m/f", "M").await?;
    rolls_back(&sandbox, &[rename("tree", "m/tree"), rename("m/f", "a"), rename("l", "m/l")]).await
}

async fn a_condition_that_does_not_hold_changes_nothing(cx: &Context) -> Outcome {
    let sandbox = cx.open(populated(cx).symlink("dangling", "nowhere")).await?;
    let before = sandbox.contents().await?;
    let holds = |text: &str| Expect::Content(Digest::of(text.as_bytes()));
    for (path, expect) in [
        ("a", holds("other")),
        ("absent", holds("")),
        ("tree", holds("")),
        ("a", Expect::Absent),
        ("dangling", Expect::Absent),
        ("l", Expect::Symlink("b".into())),
    ] {
        let set = ChangeSet::new().expect("b", holds("B")).expect(path, expect).write("b", "new");
        let error = refused!(sandbox.apply_changes(set), Conflict);
        same!(error.subject(), Some(path));
    }
    same!(sandbox.contents().await?, before);
    let set = ChangeSet::new().expect("l", holds("A")).expect("l", Expect::Symlink("a".into()));
    sandbox.apply_changes(set.expect("no/where", Expect::Absent).write("b", "new")).await?;
    same!(sandbox.read_text("b").await?, "new");
    Ok(())
}

async fn conditions_let_several_clients_count_without_losing_an_update(cx: &Context) -> Outcome {
    cx.needs(&[Feature::AtomicChanges])?;
    let first = cx.open(cx.manifest().file("count", "")).await?;
    let second = Live::attach(&*cx.second_client().await?, first.handle.clone()).await?;
    let count = async |sandbox: &Live| {
        let mut done = 0;
        while done < 10 {
            let seen = sandbox.read_text("count").await?;
            let set =
                ChangeSet::new().expect("count", Expect::Content(Digest::of(seen.as_bytes())));
            match sandbox.apply_changes(set.write("count", seen + "x")).await {
                Ok(()) => done += 1,
                Err(error) if error.kind() == ErrorKind::Conflict => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    };
    try_join_all([&first, &second, &first, &second].map(count)).await?;
    same!(first.read_text("count").await?.len(), 40);
    Ok(())
}

async fn an_oversized_batch_is_refused(cx: &Context) -> Outcome {
    let sandbox = cx.sandbox().await?;
    let set = (0..=BATCH_CHANGES).map(|n| write(&n.to_string(), "")).collect();
    refused!(sandbox.apply_changes(set), LimitExceeded);
    ensure!(sandbox.names(".").await?.is_empty());
    Ok(())
}
