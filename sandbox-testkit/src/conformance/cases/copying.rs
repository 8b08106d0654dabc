//! Trees between the host and a sandbox.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use sandbox_core::CopyOptions;

use super::prelude::*;

cases![
    a_tree_survives_the_trip_in_and_out,
    copying_out_never_writes_through_a_link,
    copying_out_drops_setuid_and_reports_what_it_skips,
];

async fn a_tree_survives_the_trip_in_and_out(cx: &Context) -> Outcome {
    let (sandbox, host) = (cx.sandbox().await?, tempfile::tempdir()?);
    let (source, back) = (host.path().join("source"), host.path().join("back"));
    fs::create_dir_all(source.join("empty"))?;
    fs::write(source.join("big"), noise(1 << 20))?;
    fs::write(source.join("run me"), "x")?;
    fs::write(source.join("junk.log"), "")?;
    fs::set_permissions(source.join("run me"), fs::Permissions::from_mode(0o750))?;
    symlink("/etc/passwd", source.join("l"))?;

    let options = CopyOptions::default().exclude(["*.log"]);
    let report = sandbox.copy_in(&source, "to/here", options).await?;
    same!((report.files, report.bytes), (2, (1 << 20) + 1));
    same!(sandbox.names("to/here").await?, ["big", "empty", "l", "run me"]);
    refused!(
        sandbox.copy_out("to", &back, CopyOptions::default().max_total_size(100)),
        LimitExceeded
    );
    same!(sandbox.copy_out("to/here", &back, CopyOptions::default()).await?, report);
    ensure!(fs::read(back.join("big"))? == noise(1 << 20) && back.join("empty").is_dir());
    same!(fs::metadata(back.join("run me"))?.permissions().mode() & 0o7777, 0o750);
    same!(fs::read_link(back.join("l"))?, Path::new("/etc/passwd"));
    Ok(())
}

async fn copying_out_never_writes_through_a_link(cx: &Context) -> Outcome {
    let (sandbox, host) = (cx.sandbox().await?, tempfile::tempdir()?);
    let (victim, destination) = (host.path().join("victim"), host.path().join("destination"));
    fs::create_dir(&victim)?;
    let target = SandboxPath::from(victim.as_os_str().as_encoded_bytes());
    sandbox.symlink("tree/l", &target).await?;
    sandbox.symlink("tree/f", target.join("f")).await?;
    sandbox.copy_out("tree", &destination, CopyOptions::default()).await?;

    sandbox.sh("cd tree; rm l f; mkdir l; echo inside > l/planted; echo inside > f").await?;
    sandbox.copy_out("tree", &destination, CopyOptions::default()).await?;
    same!(fs::read_dir(&victim)?.count(), 0);
    same!(fs::read_to_string(destination.join("l/planted"))?, "inside\n");
    same!(fs::read_to_string(destination.join("f"))?, "inside\n");
    Ok(())
}

async fn copying_out_drops_setuid_and_reports_what_it_skips(cx: &Context) -> Outcome {
    let (sandbox, host) = (cx.sandbox().await?, tempfile::tempdir()?);
    sandbox.sh("echo x > tool; chmod 4755 tool; mkfifo pipe").await?;
    same!(sandbox.copy_out(".", host.path(), CopyOptions::default()).await?.skipped, ["pipe"]);
    same!(fs::metadata(host.path().join("tool"))?.permissions().mode() & 0o7777, 0o755);
    Ok(())
}
