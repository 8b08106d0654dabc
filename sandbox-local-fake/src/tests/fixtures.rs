use std::collections::BTreeMap;

use sandbox_core::manifest::{GitRef, Network};
use sandbox_core::prelude::*;
use sandbox_core::{Feature, Policy, Support};

use super::{open, run, stdout};
use crate::{FakeClient, Files, Image, Reply};

const PRODUCTION: &str = r#"
    image = "registry.example.com/agent:7"
    platform = "linux/arm64"
    shell = ["bash", "-lc"]
    network = { name = "egress" }
    setup = ["pip install -e ."]
    setup_network = "bridge"
    secrets = ["TOKEN"]
    add_capabilities = ["CHOWN"]
    limits = { memory = "2GiB", cpus = 1.5, pids = 64 }
    entries = [{ type = "git_repo", url = "https://example.com/r.git", branch = "main", path = "r" }]
    mounts = [
      { type = "bind", source = "/srv/no-such-folder", path = "/data", read_only = true },
      { type = "tmpfs", path = "/scratch", size = "64MiB" },
    ]
"#;

#[tokio::test]
async fn a_production_manifest_runs_on_fixtures_and_is_recorded() {
    let secrets = BTreeMap::from([("TOKEN".to_owned(), "t".to_owned())]);
    let client = FakeClient::new().policy(Policy::default().secret_source(secrets));
    let manifest = Manifest::from_toml(PRODUCTION).unwrap();
    let missing = client.provision(&manifest).await.unwrap_err();
    assert!(missing.hint().unwrap().contains("register_repo"), "{missing}");
    client.assert_no_leaks();

    let files = Files::new()
        .file("/etc/passwd", "app:x:1001:1002::/home/app:/bin/sh\n")
        .file("/etc/profile", "export FROM_PROFILE=p")
        .file_with_mode("/usr/local/bin/hello", "#!/bin/sh\necho hello", 0o755);
    client
        .register_image(manifest.image(), Image::new(files).env("FROM_IMAGE", "i").user("app"))
        .unwrap();
    let checkout = Files::new().file("src/a.py", "code\n").symlink("main.py", "src/a.py");
    client.register_repo("https://example.com/r.git", GitRef::Branch("main".into()), checkout);
    client.register_host_folder("/srv/no-such-folder", Files::new().file("rows", "1,2\n"));
    client.script("pip install", Reply::ok(""));
    let session = open(&client, &manifest).await;

    let line = "hello; id -u; id -g; echo $HOME $FROM_IMAGE $FROM_PROFILE $TOKEN; cat r/main.py /data/rows";
    assert_eq!(stdout(&session, line).await, "hello\n1001\n1002\n/home/app i p t\ncode\n1,2\n");
    assert!(run(&session, "touch /data/x").await.stderr.text().contains("Read-only"));
    assert!(run(&session, "touch /etc/x").await.stderr.text().contains("Permission denied"));
    let settings = client.sandboxes().await.unwrap().remove(0).settings;
    assert_eq!(
        (settings.limits().memory, settings.network()),
        (Some(2 << 30), &Network::Named("egress".into()))
    );
    assert_eq!(settings.mounts(), manifest.mounts());
    for feature in [Feature::MemoryLimit, Feature::NamedNetwork, Feature::BindMounts] {
        assert_eq!(client.capabilities().support(feature), Support::Simulated);
    }
}

#[tokio::test]
async fn a_snapshot_keeps_hard_links_and_leaves_mounts_and_unlinked_files_out() {
    let client = FakeClient::new();
    let session =
        open(&client, &Manifest::builder().tmpfs("/workspace/t", None).build().unwrap()).await;
    stdout(&session, "echo a > a; ln a b; mkdir t/d; echo x > t/d/x; mv t/d/x x; echo y > t/y")
        .await;
    stdout(&session, "exec 3> open; rm open; sleep 300 &").await;
    let fork = client.fork(&session.identity().await.unwrap().handle, 1).await.unwrap().remove(0);
    let fork = client.start(&fork).await.unwrap();
    assert_eq!(stdout(&fork, "echo b >> b; cat a; find .").await, "a\nb\n.\n./a\n./b\n./t\n./x\n");
    assert_eq!(stdout(&session, "cat a t/y").await, "a\ny\n");
}

#[tokio::test]
async fn only_a_capability_lets_root_past_permission_bits() {
    let client = FakeClient::new();
    let manifest = Manifest::builder().file_with_mode("a", "text", 0o000);
    let plain = open(&client, &manifest.clone().build().unwrap()).await;
    assert_eq!(plain.read_file("a").await.unwrap_err().kind(), ErrorKind::PermissionDenied);
    let able = open(&client, &manifest.add_capability("DAC_OVERRIDE").build().unwrap()).await;
    assert_eq!(stdout(&able, "cat a").await, "text");
}
