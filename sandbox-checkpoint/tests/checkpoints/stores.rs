//! What every store promises, and what happens to a folder in the real world.

use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::time::Duration;

use sandbox_checkpoint::{CheckpointId, CheckpointOptions, Record, Store};
use sandbox_core::prelude::*;
use sandbox_core::{Digest, GcMode, GcOptions};
use tokio::sync::oneshot;

use crate::fixture::{Fixture, large_content, object_path};

/// `one` and `other` are the same empty store, opened twice.
async fn keeps_its_promises(one: Store, other: Store) {
    checkpoints_are_shared_and_collected(&one, &other).await;
    records_keep_their_checkpoints(&one, &other).await;
    gc_waits_for_a_checkpoint_being_written(&one, &other).await;
}

async fn checkpoints_are_shared_and_collected(one: &Store, other: &Store) {
    let writer = Fixture::in_store(one, &[("d/a", "shared"), ("b", "first"), ("empty", "")]).await;
    let first = writer.save().await;
    writer.session.write_file("b", large_content(0).repeat(3)).await.unwrap();
    let second = writer.save().await;
    assert_eq!(other.list().await.unwrap(), [first.clone(), second.clone()]);
    assert_eq!(other.gc().await.unwrap().removed_objects, 0);

    other.remove(first.id()).await.unwrap();
    assert_eq!(one.remove(first.id()).await.unwrap_err().kind(), ErrorKind::CheckpointNotFound);
    let planned = one.gc_with(GcOptions::default().mode(GcMode::DryRun)).await.unwrap();
    assert_eq!(planned.removed_objects, ["its root", "first"].len() as u64);
    assert_eq!(other.gc().await.unwrap(), planned);
    let reader = Fixture::in_store(other, &[]).await;
    reader.history.rewind(&second).await.unwrap();
    assert!(reader.state().await == writer.state().await);
    other.remove(second.id()).await.unwrap();
    assert_eq!(one.gc().await.unwrap().kept_bytes, 0);
}

async fn records_keep_their_checkpoints(one: &Store, other: &Store) {
    let saved = Fixture::in_store(one, &[("a", "1")]).await.save().await;
    let record =
        Record::new("snapshot", "../any name", &b"\xffsettings"[..]).checkpoint(saved.clone());
    one.put_record(&record).await.unwrap();
    one.put_record(&Record::new("snapshots", "other kind", "")).await.unwrap();
    one.remove(saved.id()).await.unwrap();
    assert_eq!(other.gc().await.unwrap().removed_objects, 0);
    assert_eq!(other.records("snapshot").await.unwrap(), std::slice::from_ref(&record));
    other.verify(&saved).await.unwrap();

    assert!(other.remove_record("snapshot", "../any name").await.unwrap());
    assert!(!other.remove_record("snapshot", "../any name").await.unwrap());
    assert_eq!(one.record("snapshot", "../any name").await.unwrap(), None);
    assert_eq!(one.gc().await.unwrap().kept_objects, 0);
    assert_eq!(one.put_record(&record).await.unwrap_err().kind(), ErrorKind::CheckpointNotFound);
    assert_eq!(one.records("../objects").await.unwrap_err().kind(), ErrorKind::InvalidInput);
}

/// The writer counts on its parent's objects, and the parent goes while it works.
async fn gc_waits_for_a_checkpoint_being_written(one: &Store, other: &Store) {
    let it = Fixture::in_store(one, &[("d/a", "from the parent")]).await;
    let (parent, other) = (it.save().await, other.clone());
    let (report, collecting) = oneshot::channel();
    it.meddler.after_scan(async move {
        other.remove(parent.id()).await.unwrap();
        let gc = tokio::spawn(async move { other.gc().await });
        tokio::time::sleep(Duration::from_millis(500)).await;
        assert!(!gc.is_finished());
        report.send(gc).unwrap();
    });
    it.write(&[("b", "new")]).await;
    let child = it.save().await;
    assert_eq!(collecting.await.unwrap().await.unwrap().unwrap().removed_objects, 1);
    one.verify(&child).await.unwrap();
}

#[tokio::test]
async fn a_memory_store_keeps_its_promises() {
    let store = Store::open("memory:").await.unwrap();
    keeps_its_promises(store.clone(), store).await;
}

#[tokio::test]
async fn a_folder_store_keeps_its_promises() {
    let folder = tempfile::tempdir().unwrap();
    let url = format!("file://{}", folder.path().display());
    keeps_its_promises(Store::folder(&folder).await.unwrap(), Store::open(&url).await.unwrap())
        .await;
}

fn bucket(prefix: &str) -> String {
    let url = std::env::var("SANDBOX_TEST_S3_URL").expect("run this through scripts/s3-server");
    url.replacen('?', &format!("/{prefix}?"), 1)
}

#[tokio::test]
#[ignore = "needs an S3 server and the feature s3: see scripts/s3-server"]
async fn an_s3_store_keeps_its_promises() {
    let url = bucket("team/promises");
    keeps_its_promises(Store::open(&url).await.unwrap(), Store::open(&url).await.unwrap()).await;
}

#[tokio::test]
#[ignore = "needs an S3 server and the feature s3: see scripts/s3-server"]
async fn an_s3_store_names_what_is_wrong_and_never_its_key() {
    let url = bucket("errors");
    let denied = Store::open(&format!("{url}canary")).await.unwrap_err();
    assert_eq!(denied.kind(), ErrorKind::PermissionDenied);
    assert!(!format!("{denied:?}").contains("canary"));
    assert_eq!(Store::open(&url).await.unwrap().location(), "s3://checkpoints/errors");
    let unknown = Store::open(&format!("{url}&colour=red")).await.unwrap_err();
    assert!(unknown.to_string().contains("colour"), "{unknown}");
}

#[tokio::test]
#[ignore = "needs an S3 server and the feature s3: see scripts/s3-server"]
async fn s3_writers_and_collectors_take_turns() {
    writers_and_collectors_take_turns(Store::open(&bucket("turns")).await.unwrap()).await;
}

#[tokio::test]
async fn folder_writers_and_collectors_take_turns() {
    let folder = tempfile::tempdir().unwrap();
    writers_and_collectors_take_turns(Store::folder(&folder).await.unwrap()).await;
}

/// Everyone writes the same few objects, and keeps turning them into garbage.
async fn writers_and_collectors_take_turns(store: Store) {
    let work = |store: Store| async move {
        let it = Fixture::in_store(&store, &[]).await;
        for round in 0..6 {
            it.write(&[("d/f", ["x", "y"][round % 2])]).await;
            let saved = it.save().await;
            store.verify(&saved).await.unwrap();
            store.remove(saved.id()).await.unwrap();
            store.gc().await.unwrap();
        }
    };
    futures::future::try_join_all((0..3).map(|_| tokio::spawn(work(store.clone())))).await.unwrap();
    assert_eq!(store.gc().await.unwrap().kept_objects, 0);
}

/// The test starts itself again as the writer, with the store's folder in this variable.
const WRITER: &str = "CHECKPOINT_TEST_WRITER";

#[tokio::test]
async fn every_returned_id_survives_sigkill_and_another_process_collecting() {
    if let Ok(folder) = std::env::var(WRITER) {
        let it = Fixture::in_store(&Store::folder(folder).await.unwrap(), &[]).await;
        for round in 0..10_000 {
            it.write(&[(&format!("d{}/f", round % 7), &format!("{} {round}", std::process::id()))])
                .await;
            println!("saved {}", it.save().await.id());
        }
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    let (store, mut ids) = (Store::folder(&folder).await.unwrap(), Vec::new());
    for wanted in [3, 10, 25] {
        let mut writer = std::process::Command::new(std::env::current_exe().unwrap());
        writer.args(["--nocapture", "every_returned_id_survives"]).env(WRITER, folder.path());
        let mut writer = writer.stdout(Stdio::piped()).spawn().unwrap();
        let lines = BufReader::new(writer.stdout.take().unwrap()).lines().map(Result::unwrap);
        let mut saved =
            lines.filter_map(|line| line.split_once("saved ")?.1.parse::<CheckpointId>().ok());
        ids.extend(saved.by_ref().take(wanted));
        store.gc().await.unwrap();
        ids.extend(saved.next());
        writer.kill().unwrap();
        writer.wait().unwrap();
        ids.extend(saved);
        store.gc().await.unwrap();
    }
    assert!(ids.len() >= 41);
    for id in ids {
        store.verify(&store.get(id).await.unwrap()).await.unwrap();
    }
    assert_eq!(folder.path().join("incoming").read_dir().unwrap().count(), 0);
}

#[tokio::test]
async fn a_checkpoint_made_into_a_record_is_kept_and_never_listed() {
    let it = Fixture::new(&[("a", "1")]).await;
    let saved = it
        .history
        .checkpoint_into(Record::new("k", "n", "v"), CheckpointOptions::default())
        .await
        .unwrap();
    assert_eq!(it.store.gc().await.unwrap().removed_objects, 0);
    assert_eq!(it.store.list().await.unwrap(), []);
    assert_eq!(it.store.record("k", "n").await.unwrap().unwrap().checkpoint, Some(saved));
}

#[tokio::test]
async fn a_name_is_a_label_or_the_start_of_an_id() {
    let it = Fixture::new(&[]).await;
    let labelled = async |label| {
        it.history.checkpoint_with(CheckpointOptions::default().label(label)).await.unwrap()
    };
    let (first, _, _) = (labelled("once").await, labelled("twice").await, labelled("twice").await);
    for name in ["once".to_owned(), format!("{:.12}", first.id()), first.id().to_string()] {
        assert_eq!(it.store.find(&name).await.unwrap(), first);
    }
    assert_eq!(it.store.find("twice").await.unwrap_err().kind(), ErrorKind::InvalidInput);
    for name in ["", "never", "../format"] {
        assert_eq!(it.store.find(name).await.unwrap_err().kind(), ErrorKind::CheckpointNotFound);
    }
}

#[tokio::test]
async fn a_damaged_checkpoint_stops_gc_until_it_is_removed() {
    let folder = tempfile::tempdir().unwrap();
    let it = Fixture::in_store(&Store::folder(&folder).await.unwrap(), &[("a", "1")]).await;
    let id = it.save().await.id();
    let path = folder.path().join(format!("checkpoints/{id}"));
    std::fs::write(
        &path,
        std::fs::read_to_string(&path).unwrap().replace("\"size\":1", "\"size\":2"),
    )
    .unwrap();
    std::fs::write(folder.path().join("objects/notes.txt"), "mine").unwrap();

    let error = it.store.gc().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Corrupt);
    assert!(error.to_string().contains(path.to_str().unwrap()), "{error}");
    assert!(object_path(folder.path(), "1").exists());
    it.store.remove(it.store.resolve(&format!("{id:.8}")).await.unwrap()).await.unwrap();
    assert_eq!(it.store.gc().await.unwrap().removed_objects, 2);
    assert!(folder.path().join("objects/notes.txt").exists());
}

#[tokio::test]
async fn a_repairing_checkpoint_mends_older_ones_too() {
    let folder = tempfile::tempdir().unwrap();
    let it = Fixture::in_store(&Store::folder(&folder).await.unwrap(), &[("a", "1")]).await;
    let saved = it.save().await;
    std::fs::write(object_path(folder.path(), "1"), "2").unwrap();
    std::fs::write(folder.path().join(format!("objects/{0:.2}/{0}", saved.digest())), "").unwrap();
    assert_eq!(it.store.verify(&saved).await.unwrap_err().kind(), ErrorKind::Corrupt);
    it.history.checkpoint_with(CheckpointOptions::default().repair(true)).await.unwrap();
    it.store.verify(&saved).await.unwrap();
}

#[tokio::test]
async fn other_versions_and_unknown_places_are_refused() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("format"), "sandbox-checkpoint-store 2\n").unwrap();
    assert_eq!(Store::folder(&folder).await.unwrap_err().kind(), ErrorKind::Unsupported);
    for place in ["", "ftp://example/x"] {
        assert_eq!(Store::open(place).await.unwrap_err().kind(), ErrorKind::InvalidInput);
    }
}

/// Users have this on disk, so it is spelt out by the format's page and not by our own encoders.
#[tokio::test]
async fn a_version_1_store_opens_whole() {
    let folder = tempfile::tempdir().unwrap();
    let put = |key: String, value: &[u8]| {
        let path = folder.path().join(key);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, value).unwrap();
    };
    let object = |value: &[u8]| {
        let hash = Digest::of(value).to_string();
        put(format!("objects/{hash:.2}/{hash}"), value);
        Digest::of(value)
    };
    let (one, three) = (1_u64.to_be_bytes(), 3_u64.to_be_bytes());
    let file = object(b"hi\n");
    let inner = object(&[&b"sandbox-tree 1\n\x01af\x01\xa4"[..], &three, file.as_bytes()].concat());
    let head = b"sandbox-tree 1\n\x01dd\x01\xed";
    let root = object(&[&head[..], &one, &three, inner.as_bytes(), b"\x01ll\0\x03d/a"].concat());
    let checkpoint = format!(
        r#"{{"digest":"{root}","parent":null,"label":"old","created_nanos":5,"entries":3,"size":3,"exclude":["*.o"],"max_file_size":9,"skipped":{{"paths":[{{"path":"p","reason":"special"}}],"count":1}}}}"#
    );
    let record = format!(r#"{{"kind":"k","name":"n","data":"dg==","checkpoint":{checkpoint:?}}}"#);
    let record = format!("{}\n{record}", Digest::of(record.as_bytes()));
    put("format".into(), b"sandbox-checkpoint-store 1\n");
    put(format!("checkpoints/{}", Digest::of(checkpoint.as_bytes())), checkpoint.as_bytes());
    put(format!("records/k/{}", Digest::of(b"n")), record.as_bytes());

    let store = Store::folder(folder.path()).await.unwrap();
    let (old, record) = (store.find("old").await.unwrap(), store.record("k", "n").await.unwrap());
    assert_eq!(record, Some(Record::new("k", "n", "v").checkpoint(old.clone())));
    let sandbox = sandbox_local_fake::FakeClient::new().sandbox(&Manifest::default());
    let history = sandbox_checkpoint::Checkpointer::new(&store, sandbox.to_shared());
    history.rewind(&old).await.unwrap();
    assert_eq!(sandbox.read_text("l").await.unwrap(), "hi\n");
    assert_eq!(history.checkpoint().await.unwrap().digest(), root);
}
