//! Clones a repository on the host, so that the sandbox needs no network, git or credentials.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use tempfile::TempDir;

use crate::manifest::{GitRef, GitUrl};
use crate::{ErrorKind, Result, SandboxError};

const TIMEOUT: Duration = Duration::from_secs(30 * 60);
/// Keeps the host's line endings, hooks and user name out of the clone.
const SETTINGS: [&str; 4] = [
    "core.autocrlf=false",
    "core.hooksPath=/dev/null",
    "core.logAllRefUpdates=false",
    "protocol.ext.allow=never",
];

/// A clone in a private folder, which goes when this is dropped.
pub(super) struct Checkout(TempDir, std::path::PathBuf);

impl Checkout {
    pub(super) fn path(&self) -> &Path {
        &self.1
    }
}

pub(super) async fn clone(url: &GitUrl, reference: &GitRef) -> Result<Checkout> {
    let private = std::fs::Permissions::from_mode(0o700);
    let folder =
        tempfile::Builder::new().prefix("sandbox-clone-").permissions(private).tempdir()?;
    let path = folder.path().join("repo");
    let checkout = Checkout(folder, path);

    let mut arguments = vec!["clone", "--quiet", "--no-local", "--template=", "--origin=origin"];
    match reference {
        GitRef::Default => {}
        GitRef::Branch(branch) => arguments.extend(["--branch", branch]),
        GitRef::Rev(_) => arguments.push("--no-checkout"),
    }
    arguments.extend(["--", url.expose(), "repo"]);
    git(checkout.0.path(), url, &arguments).await?;

    let repo = checkout.path();
    if let GitRef::Rev(rev) = reference {
        let detach =
            async |rev: &str| git(repo, url, &["checkout", "--quiet", "--detach", rev, "--"]).await;
        // A commit that no branch holds, such as a pull request's, must be fetched by name.
        if detach(rev).await.is_err() {
            git(repo, url, &["fetch", "--quiet", "origin", rev]).await?;
            detach("FETCH_HEAD").await?;
        }
    }
    git(repo, url, &["remote", "set-url", "--", "origin", &url.to_string()]).await?;
    Ok(checkout)
}

async fn git(folder: &Path, url: &GitUrl, arguments: &[&str]) -> Result<()> {
    let mut command = tokio::process::Command::new("git");
    command
        .args(SETTINGS.iter().flat_map(|setting| ["-c", setting]))
        .args(arguments)
        .current_dir(folder);
    command.env("GIT_TERMINAL_PROMPT", "0").stdin(Stdio::null()).kill_on_drop(true);
    // Inside a git hook these would point every command at the caller's own repository.
    for variable in
        ["GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY", "GIT_COMMON_DIR"]
    {
        command.env_remove(variable);
    }
    let error = match tokio::time::timeout(TIMEOUT, command.output()).await {
        Ok(Ok(output)) if output.status.success() => return Ok(()),
        Ok(Ok(output)) => {
            let mut said = String::from_utf8_lossy(&output.stderr).trim().to_owned();
            for secret in url
                .credentials()
                .into_iter()
                .flat_map(|all| all.split(':'))
                .filter(|part| !part.is_empty())
            {
                said = said.replace(secret, "***");
            }
            SandboxError::new(
                ErrorKind::CommandFailed,
                format!("git {} failed: {said}", arguments.first().unwrap_or(&"")),
            )
            .with_hint(
                "check the address, the branch or rev, and that git on this host can reach it",
            )
        }
        Ok(Err(error)) => {
            SandboxError::new(ErrorKind::Unsupported, "git cannot be run on this host")
                .with_source(error)
                .with_hint("install git, or use a `host` entry")
        }
        Err(_) => SandboxError::new(ErrorKind::TimedOut, "git did not finish in 30 minutes"),
    };
    Err(error.with_subject(url))
}
