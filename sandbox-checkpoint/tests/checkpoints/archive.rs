//! Export and import.

use std::io::Cursor;

use sandbox_checkpoint::{Checkpoint, CheckpointOptions, SkipReason, Skipped, Store};
use sandbox_core::prelude::*;
use tar::{EntryType, Header};

use crate::fixture::{Fixture, host_state, large_content, run, unpacked};

async fn import(store: &Store, archive: Vec<u8>) -> Result<Checkpoint, SandboxError> {
    store.import(Cursor::new(archive), CheckpointOptions::default()).await
}

/// Members are a name, a type, and the content or the link's target.
fn archive_of(members: &[(&str, EntryType, &str)]) -> Vec<u8> {
    let mut builder = tar::Builder::new(Vec::new());
    for (name, kind, text) in members {
        let (mut header, is_link) = (Header::new_gnu(), kind.is_symlink() || kind.is_hard_link());
        let (target, data) = if is_link { (*text, "") } else { ("", *text) };
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        header.set_link_name_literal(target).unwrap();
        header.set_entry_type(*kind);
        header.set_mode(0o644);
        header.set_size(data.len() as u64);
        header.set_cksum();
        builder.append(&header, data.as_bytes()).unwrap();
    }
    builder.into_inner().unwrap()
}

#[tokio::test]
async fn a_workspace_survives_a_trip_through_the_hosts_tar() {
    let long = "n".repeat(200);
    let it =
        Fixture::new(&[(&format!("{long}/{long}"), "1"), (&long[..100], ""), ("x\ny", "2")]).await;
    it.session.write_file(b"\xff", large_content(0)).await.unwrap();
    it.session.symlink("link", format!("/a/.//{long}/")).await.unwrap();
    it.session.create_dir("empty").await.unwrap();
    it.session.set_mode("x\ny", 0o751).await.unwrap();
    let saved = it.save().await;
    let folder = unpacked(&it.store, &saved).await;
    assert!(host_state(folder.path()) == it.state().await);

    for flags in ["--format=gnu", "--format=pax", "--gzip"] {
        let other = Store::memory();
        let imported =
            import(&other, run(folder.path(), &["tar", "-cf", "-", flags, "."])).await.unwrap();
        assert_eq!(imported.digest(), saved.digest(), "{flags}");
        other.verify(&imported).await.unwrap();
    }
}

#[tokio::test]
async fn gzip_is_told_from_a_first_name_with_its_magic_and_on_a_slow_pipe() {
    let it = Fixture::new(&[]).await;
    it.session.write_file(b"\x1f\x8b\x08", "1").await.unwrap();
    let (saved, mut plain) = (it.save().await, Vec::new());
    it.store.export(&saved, &mut plain).await.unwrap();
    assert_eq!(import(&it.store, plain).await.unwrap().digest(), saved.digest());

    let mut first = run(unpacked(&it.store, &saved).await.path(), &["tar", "-czf", "-", "."]);
    let rest = Cursor::new(first.split_off(1));
    let trickle = tokio::io::AsyncReadExt::chain(Cursor::new(first), rest);
    let imported = it.store.import(trickle, CheckpointOptions::default()).await.unwrap();
    assert_eq!(imported.digest(), saved.digest());
}

#[tokio::test]
async fn hard_links_are_copied_devices_reported_and_later_members_win() {
    let it = Fixture::new(&[("d/f", "2"), ("twin", "1")]).await;
    let archive = archive_of(&[
        ("d/f", EntryType::Regular, "1"),
        ("twin", EntryType::Link, "./d/f"),
        ("d/f", EntryType::Regular, "2"),
        ("pipe", EntryType::Fifo, ""),
        ("d/target/out", EntryType::Regular, "3"),
    ]);
    let options = CheckpointOptions::default().exclude(["target/"]);
    let imported = it.store.import(Cursor::new(archive), options).await.unwrap();
    assert_eq!(imported.digest(), it.save().await.digest());
    assert_eq!(imported.skipped(), [Skipped::new("pipe", SkipReason::Special)]);
}

#[tokio::test]
async fn hostile_and_broken_archives_are_refused_whole() {
    let whole = archive_of(&[("a", EntryType::Regular, "1"), ("b", EntryType::Regular, "2")]);
    let file = |name| (name, EntryType::Regular, "x");
    let long = |name: &str| archive_of(&[("L", EntryType::GNULongName, name), file("f")]);
    let cases = [
        (archive_of(&[file("../x")]), "outside the workspace"),
        (archive_of(&[file("a/../../x")]), "outside the workspace"),
        (archive_of(&[file("/etc/x")]), "outside the workspace"),
        (archive_of(&[("l", EntryType::Link, "/etc/passwd")]), "outside the workspace"),
        (archive_of(&[("l", EntryType::Link, "nothing")]), "no file before it"),
        (archive_of(&[("l", EntryType::Symlink, "/"), file("l/x")]), "below a file or a symlink"),
        (archive_of(&[file("l/x"), ("l", EntryType::Symlink, "/")]), "below a file or a symlink"),
        (archive_of(&[("l", EntryType::Symlink, "")]), "target is empty"),
        (archive_of(&[file(".")]), "no name"),
        (long(&"n".repeat(256)), "too long"),
        (long(&"d/".repeat(300)), "256 deep"),
        (long(&"n".repeat(2 << 20)), "headers are too long"),
        (whole[..1024].to_vec(), "cut short"),
        (whole[..1536].to_vec(), "cut short"),
        (Vec::new(), "cut short"),
        (vec![b'x'; 2048], "not a readable tar"),
    ];
    for (archive, cause) in cases {
        let store = Store::memory();
        let error = import(&store, archive).await.unwrap_err();
        assert!(error.to_string().contains(cause), "{cause}: {error}");
        assert_eq!(store.list().await.unwrap(), []);
    }
}

#[tokio::test]
async fn an_archive_is_held_to_the_size_limits() {
    let archive = || {
        Cursor::new(archive_of(&[("a", EntryType::Regular, "123"), ("b", EntryType::Regular, "4")]))
    };
    let (store, options) = (Store::memory(), CheckpointOptions::default);
    let error = store.import(archive(), options().max_total_size(3)).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::LimitExceeded);
    let partial = store.import(archive(), options().max_file_size(2)).await.unwrap();
    assert_eq!(
        (partial.size(), partial.skipped()),
        (1, &[Skipped::new("a", SkipReason::TooLarge)][..])
    );
}
