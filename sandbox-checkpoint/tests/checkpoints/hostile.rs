//! A sandbox that lies.

use futures::{StreamExt, stream};
use sandbox_checkpoint::{CheckpointOptions, SkipReason, Skipped};
use sandbox_core::prelude::*;
use sandbox_core::tree::{Entry, Item, Scan, Tree};
use sandbox_core::{Bytes, Digest};

use crate::fixture::{Fixture, large_content};

/// The last tree is the root.
fn scan_of(trees: &[Tree]) -> Scan {
    Scan::new(trees.last().unwrap().digest(), trees.iter().map(|it| it.encoded().clone()).collect())
}

fn holding(name: &str, item: Item) -> Tree {
    Tree::new(vec![Entry::new(name, item)]).unwrap()
}

async fn refusal(scan: Scan) -> ErrorKind {
    let it = Fixture::new(&[]).await;
    it.meddler.plot().scan = Some(scan);
    let error = it.history.checkpoint().await.unwrap_err();
    assert_eq!(it.store.list().await.unwrap(), []);
    error.kind()
}

#[tokio::test]
async fn names_that_leave_the_workspace_are_refused() {
    let encoded = Bytes::from_static(b"sandbox-tree 1\n\x02..l\0\x01t");
    assert_eq!(refusal(Scan::new(Digest::of(&encoded), vec![encoded])).await, ErrorKind::Protocol);
    for path in ["../x", "/etc", ""] {
        let mut scan = scan_of(&[Tree::default()]);
        scan.skipped.push(Skipped::new(path, SkipReason::Special));
        assert_eq!(refusal(scan).await, ErrorKind::Protocol);
    }
}

#[tokio::test]
async fn a_tree_that_was_never_sent_is_refused() {
    let below = holding("l", Item::Symlink { target: "t".into() });
    assert_eq!(refusal(scan_of(&[holding("d", below.as_item(0o755))])).await, ErrorKind::Corrupt);
}

#[tokio::test]
async fn depth_and_path_length_are_limited() {
    for (name, depth) in [("d".to_owned(), 257), ("n".repeat(255), 17)] {
        let nest = |tree: &Tree| Some(holding(&name, tree.as_item(0o755)));
        let trees: Vec<_> =
            std::iter::successors(Some(Tree::default()), nest).take(depth + 1).collect();
        assert_eq!(refusal(scan_of(&trees)).await, ErrorKind::LimitExceeded);
    }
}

#[tokio::test]
async fn false_totals_cannot_hide_a_bomb() {
    let double = |tree: &Tree| {
        let item =
            Item::Directory { mode: 0o755, totals: Default::default(), digest: tree.digest() };
        Tree::new(vec![Entry::new("a", item.clone()), Entry::new("b", item)]).ok()
    };
    let trees: Vec<_> = std::iter::successors(Some(Tree::default()), double).take(100).collect();
    assert_eq!(refusal(scan_of(&trees)).await, ErrorKind::Corrupt);
}

#[tokio::test]
async fn a_scan_that_never_ends_is_given_up() {
    let mut scan = scan_of(&[Tree::default()]);
    scan.truncated = true;
    assert_eq!(refusal(scan).await, ErrorKind::Protocol);
}

#[tokio::test]
async fn a_file_that_never_ends_is_given_up() {
    let it = Fixture::new(&[]).await;
    it.session.write_file("f", large_content(0)).await.unwrap();
    it.meddler.plot().stream = Some(stream::repeat(Bytes::from(vec![0; 1 << 20])).map(Ok).boxed());
    let options = CheckpointOptions::default().max_file_size(8 << 20);
    assert_eq!(
        it.history.checkpoint_with(options).await.unwrap_err().kind(),
        ErrorKind::LimitExceeded
    );
}

#[tokio::test]
async fn a_false_hash_cannot_poison_the_store() {
    let liar = Fixture::new(&[("f", "evil")]).await;
    let claim = Item::File { mode: 0o644, size: 4, digest: Digest::of(b"good") };
    liar.meddler.plot().scan = Some(scan_of(&[holding("f", claim)]));
    let lie = liar.save().await;
    assert_eq!(lie.digest(), Fixture::new(&[("f", "evil")]).await.save().await.digest());

    let honest = Fixture::in_store(&liar.store, &[("f", "good")]).await;
    let saved = honest.save().await;
    honest.write(&[("f", "later")]).await;
    honest.history.rewind(&saved).await.unwrap();
    assert_eq!(honest.session.read_text("f").await.unwrap(), "good");
}
