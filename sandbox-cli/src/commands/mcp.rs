//! `mcp`.

use std::path::PathBuf;

use sandbox_core::{ErrorKind, SandboxError};

use crate::arguments::ManifestArgs;
use crate::context::Context;
use crate::failure::Outcome;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    manifest: ManifestArgs,
    /// Serve this sandbox, and leave it running, rather than make one
    #[arg(long, value_name = "HANDLE", conflicts_with_all = ["file", "image", "project"])]
    attach: Option<String>,
    /// Copy this folder in, without what git ignores, and remember it for `pull`
    #[arg(long, value_name = "DIR")]
    project: Option<PathBuf>,
    /// The set of tools to serve
    #[arg(long)]
    toolset: Option<String>,
}

pub(super) async fn run(args: Args, context: &Context) -> Outcome {
    let (_manifest, _client) = (args.manifest.load()?, context.client().await?);
    Err(SandboxError::new(ErrorKind::Unsupported, "this build has no tools").into())
}
