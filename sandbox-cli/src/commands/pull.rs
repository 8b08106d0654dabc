//! `pull`.

use std::ffi::OsString;
use std::process::ExitCode;

use sandbox_checkpoint::Project;
use serde_json::json;

use super::Target;
use super::checkpoints::note_skipped;
use crate::context::Context;
use crate::failure::Outcome;
use crate::print;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    target: Target,
    /// Only changes at or below these paths
    #[arg(value_name = "PATH")]
    paths: Vec<OsString>,
    /// Change nothing, and fail if a pull would be refused
    #[arg(long)]
    dry_run: bool,
    /// Show the changes as a patch rather than as paths
    #[arg(short, long)]
    patch: bool,
}

pub(super) async fn run(args: Args, context: &Context) -> Outcome {
    let session = context.attach(&args.target.handle).await?;
    let mut project = Project::find(&context.store().await?, session).await?;
    let paths = args.paths.iter().map(|path| path.as_encoded_bytes().into()).collect();
    let diff = project.changes_below(paths).await?;
    let patch = if args.patch { Some(diff.patch().await?) } else { None };
    let conflicts = if args.dry_run {
        project.conflicts(&diff).await?
    } else {
        project.pull(&diff).await.map(|()| Vec::new())?
    };
    let folder = project.folder().display();
    if context.json {
        print::json(&json!({
            "folder": folder.to_string(),
            "applied": !args.dry_run,
            "changes": diff.changes(),
            "conflicts": conflicts,
            "skipped": diff.skipped(),
            "patch": patch,
        }))?;
    } else {
        patch.map_or_else(|| print::lines(diff.changes()), |patch| print::patch(&patch))?;
        note_skipped("could not compare", diff.skipped());
        for path in &conflicts {
            print::note(format_args!("conflict: {path} has also changed in {folder}"));
        }
        if diff.is_empty() {
            print::note("nothing has changed");
        } else if !args.dry_run {
            print::note(format_args!("applied to {folder}"));
        }
    }
    Ok(if conflicts.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
