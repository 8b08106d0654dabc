//! `tool`.

use sandbox_core::{ErrorKind, SandboxError};

use super::Target;
use crate::context::Context;
use crate::failure::Outcome;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    target: Target,
    /// The tool
    name: String,
    /// Its arguments, as a JSON object
    #[arg(value_name = "JSON")]
    arguments: String,
    /// The set of tools to choose from
    #[arg(long)]
    toolset: Option<String>,
}

pub(super) async fn run(args: Args, context: &Context) -> Outcome {
    let _session = context.attach(&args.target.handle).await?;
    Err(SandboxError::new(ErrorKind::Unsupported, "this build has no tools").into())
}
