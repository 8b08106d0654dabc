//! An engine of the test's own, which can be restarted and whose disk can fill. It runs in private
//! mount and network namespaces, on overlay2 over a small tmpfs.

use std::process::Stdio;
use std::time::Duration;

use libtest_mimic::{Completion, Trial};
use sandbox_checkpoint::{Checkpointer, Store};
use sandbox_core::Namespace;
use sandbox_core::prelude::*;
use sandbox_docker::DockerClient;
use sandbox_tests::{Image, TestResult, unavailable};
use tempfile::TempDir;

use super::{cli_at, eventually, kind, remains_at, stdout};

const DISK_MIB: usize = 96;
/// Starts the daemon again each time that it ends, for as long as the file `wanted` is there.
const SCRIPT: &str = r#"
set -e
mkdir data
mount -t tmpfs tmpfs /run
mount -t tmpfs -o "size=$1m" tmpfs data
echo '{}' > daemon.json
while [ -e wanted ]; do
    dockerd --config-file daemon.json --data-root "$PWD/data" --pidfile "$PWD/pid" --host "unix://$PWD/sock" \
        --storage-driver overlay2 --bridge none --iptables=false >> log 2>&1 || sleep 1
done"#;

struct OwnEngine {
    folder: TempDir,
    host: String,
    shell: std::process::Child,
}

impl OwnEngine {
    async fn start() -> TestResult<Self> {
        let folder = TempDir::new()?;
        std::fs::write(folder.path().join("wanted"), "")?;
        let mut unshare = std::process::Command::new("unshare");
        unshare
            .args(["--mount", "--net", "sh", "-c", SCRIPT, "sh", &DISK_MIB.to_string()])
            .current_dir(&folder);
        let engine = Self {
            shell: unshare.stdin(Stdio::null()).spawn()?,
            host: format!("unix://{}/sock", folder.path().display()),
            folder,
        };
        engine.wait_until_up().await?;
        Ok(engine)
    }

    async fn wait_until_up(&self) -> TestResult {
        let up = eventually("the engine answers", async || {
            Ok(cli_at(Some(&self.host), &["info"]).await.is_ok())
        })
        .await;
        up.map_err(|error| {
            format!(
                "{error}\n{}",
                std::fs::read_to_string(self.folder.path().join("log")).unwrap_or_default()
            )
            .into()
        })
    }

    fn pid(&self) -> String {
        std::fs::read_to_string(self.folder.path().join("pid")).unwrap_or_default()
    }

    fn signal(&self, signal: &str) {
        let _ = std::process::Command::new("kill").args([signal, self.pid().trim()]).status();
    }

    async fn restart(&self) -> TestResult {
        let before = self.pid();
        self.signal("-TERM");
        eventually("a new daemon starts", async || Ok(![&before, ""].contains(&&*self.pid())))
            .await?;
        self.wait_until_up().await
    }

    async fn leaves_nothing(&self, client: &DockerClient) -> TestResult {
        sandbox_tests::DockerEnv {
            host: Some(self.host.clone()),
            client: client.clone(),
            namespace: Namespace::default(),
            image: String::new(),
        }
        .clean()
        .await?;
        assert_eq!(remains_at(Some(&self.host), &Namespace::default()).await?, [""; 0]);
        assert_eq!(cli_at(Some(&self.host), &["images", "-aq"]).await?.lines().count(), 1);
        assert_eq!(
            cli_at(Some(&self.host), &["volume", "ls", "-q"]).await?.lines().count(),
            1,
            "only the guest's"
        );
        Ok(())
    }
}

impl Drop for OwnEngine {
    fn drop(&mut self) {
        let _ = std::fs::remove_file(self.folder.path().join("wanted"));
        self.signal("-TERM");
        let _ = self.shell.wait();
    }
}

pub(super) fn trials() -> Vec<Trial> {
    vec![
        trial("a_restart_keeps_plain_sandboxes_and_ends_owned_ones", restart),
        trial("a_full_disk_is_a_typed_error_and_loses_nothing", full_disk),
        trial("a_full_disk_loses_no_checkpoint", full_disk_of_checkpoints),
        trial("the_default_namespace_frees_other_releases_guests", old_guests),
        trial("on_overlay2_a_folder_of_the_image_can_be_moved", async |_, client, manifest| {
            super::guest::moves_an_images_folder(client, manifest).await
        }),
    ]
}

fn trial(
    name: &str,
    test: impl AsyncFnOnce(&OwnEngine, &DockerClient, Manifest) -> TestResult + Send + 'static,
) -> Trial {
    Trial::ignorable_test(format!("docker::own_engine::{name}"), move || {
        let probe = std::process::Command::new("unshare")
            .args(["--mount", "--net", "dockerd", "--version"])
            .output();
        if !probe.is_ok_and(|output| output.status.success()) {
            return unavailable("dockerd", "starting an engine needs root, unshare and dockerd");
        }
        let run = async {
            let engine = OwnEngine::start().await?;
            let manifest =
                Manifest::builder().image(Image::Busybox.ensure(Some(&engine.host))?).build()?;
            let client = DockerClient::builder().host(&engine.host).connect().await?;
            test(&engine, &client, manifest).await?;
            engine.leaves_nothing(&client).await
        };
        tokio::runtime::Runtime::new()?.block_on(run).map_err(|error| format!("{error:?}"))?;
        Ok(Completion::Completed)
    })
}

async fn restart(engine: &OwnEngine, client: &DockerClient, manifest: Manifest) -> TestResult {
    let (handle, owned) = (client.provision(&manifest).await?, client.sandbox(&manifest));
    let session = client.start(&handle).await?;
    session.write_file("a", "1").await?;
    let (snapshot, owned_handle) = (client.snapshot(&handle).await?, owned.handle().await?);
    let mut long = session.spawn(Command::shell("echo x >> runs; echo begun; sleep 600")).await?;
    long.next().await?;

    // Lifecycle calls that are under way when the engine goes down.
    let slow = manifest.to_builder().setup("sleep 600").build()?;
    let restart = async {
        tokio::time::sleep(Duration::from_millis(100)).await;
        engine.restart().await
    };
    let (provisioned, committed, resumed, restarted) = tokio::join!(
        client.provision(&slow),
        client.snapshot(&handle),
        client.resume(&snapshot),
        restart
    );
    restarted?;
    assert!(provisioned.is_err());
    for failure in [kind(provisioned), kind(committed), kind(resumed)].into_iter().flatten() {
        assert!(
            matches!(failure, ErrorKind::Unavailable | ErrorKind::OutcomeUnknown),
            "{failure:?}"
        );
    }

    assert_eq!(kind(long.wait().await), Some(ErrorKind::OutcomeUnknown));
    assert_eq!(stdout(&*client.start(&handle).await?, "cat a runs").await?, "1x\n");
    assert_eq!(kind(client.start(&owned_handle).await), Some(ErrorKind::SandboxNotFound));
    assert_eq!(client.start(&client.resume(&snapshot).await?).await?.read_text("a").await?, "1");
    Ok(owned.close().await?)
}

async fn old_guests(engine: &OwnEngine, client: &DockerClient, manifest: Manifest) -> TestResult {
    client.stop(&client.provision(&manifest).await?).await?;
    let old = ["c", "a", "d", "b"].map(|hash| format!("sandbox-guest_{hash}"));
    for name in &old {
        cli_at(Some(&engine.host), &["volume", "create", "--label=sandbox.guest=0", name]).await?;
    }
    let other = DockerClient::builder().host(&engine.host).namespace("other".parse()?);
    assert_eq!(other.connect().await?.gc().await?, []);
    let freed: Vec<_> = client.gc().await?.into_iter().map(|garbage| garbage.name).collect();
    assert_eq!(freed, [&*old[1], &old[3], &old[0], &old[2]]);
    Ok(())
}

async fn full_disk(_: &OwnEngine, client: &DockerClient, manifest: Manifest) -> TestResult {
    let handle = client.provision(&manifest.to_builder().file("a", "1").build()?).await?;
    let (session, snapshot) = (client.start(&handle).await?, client.snapshot(&handle).await?);
    assert_eq!(
        kind(session.write_file("a", vec![7; DISK_MIB << 20]).await),
        Some(ErrorKind::StorageFull)
    );
    assert_eq!(stdout(&*session, "ls -A; cat a").await?, "a\n1");

    session.write_file("large", vec![7; (DISK_MIB * 2 / 3) << 20]).await?;
    assert_eq!(kind(client.snapshot(&handle).await), Some(ErrorKind::StorageFull));
    assert_eq!(client.snapshots().await?.len(), 1);
    session.remove("large").await?;
    assert_eq!(client.start(&client.resume(&snapshot).await?).await?.read_text("a").await?, "1");
    Ok(client.snapshot(&handle).await.map(drop)?)
}

/// The store shares the engine's disk.
async fn full_disk_of_checkpoints(
    engine: &OwnEngine,
    client: &DockerClient,
    manifest: Manifest,
) -> TestResult {
    let disk = format!("/proc/{}/root{}/data", engine.pid().trim(), engine.folder.path().display());
    let store = Store::folder(format!("{disk}/store")).await?;
    let handle = client.provision(&manifest.to_builder().file("a", "1").build()?).await?;
    let session = client.start(&handle).await?;
    let history = Checkpointer::new(&store, session.clone());
    let first = history.checkpoint().await?;

    // One large object, and then many small ones, which are stored in another way.
    for (count, size) in [(1, 64 << 20), (1024, 64 << 10)] {
        let fill = format!("for n in $(seq {count}); do head -c {size} /dev/urandom > $n; done");
        stdout(&*session, &fill).await?;
        assert_eq!(kind(history.checkpoint().await), Some(ErrorKind::StorageFull));
        assert_eq!((store.list().await?.len(), history.head().await?), (1, Some(first.id())));
        store.gc().await?;
        store.verify(&first).await?;
        history.rewind(&first).await?;
        assert_eq!(stdout(&*session, "ls -A; cat a").await?, "a\n1");
    }

    // A rewind that does not fit can be repeated once there is room.
    session.write_file("large", vec![7; (DISK_MIB / 4) << 20]).await?;
    let second = history.checkpoint().await?;
    history.rewind(&first).await?;
    session.exec_command("cat /dev/zero > /tmp/filler", None).await?;
    assert_eq!(kind(history.rewind(&second).await), Some(ErrorKind::StorageFull));
    stdout(&*session, "rm /tmp/filler").await?;
    history.rewind(&second).await?;
    assert_eq!(history.checkpoint().await?.digest(), second.digest());
    Ok(())
}
