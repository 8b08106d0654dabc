//! `Write` and `ApplyPatch`.

use std::sync::Arc;

use sandbox_core::Result;
use sandbox_core::prelude::*;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::edit::unquotable;
use crate::limits::PAGE_BYTES;
use crate::tool::invalid;
use crate::{Effect, Tool, ToolContext, ToolOutput, tool_fn};

pub(super) const PATCH_DESCRIPTION: &str = "Applies a patch to one or more files: all of it, or \
nothing. Give a unified or git diff, or this form:
*** Begin Patch
*** Update File: src/app.py
@@ def greet():
     name = ask()
-    print(name)
+    print(\"Hello\", name)
*** Add File: notes.txt
+a new line
*** Delete File: old.txt
*** End Patch
After `@@` comes an earlier line of the file that tells similar places apart. Include about three \
unchanged lines on each side of a change. `*** Move to: path` right after `Update File` renames it.";

#[derive(Deserialize, JsonSchema)]
struct Arguments {
    /// The file: relative to the workspace, or absolute.
    path: String,
    /// Its whole new content.
    content: String,
}

#[derive(Deserialize, JsonSchema)]
struct PatchArguments {
    /// The whole patch.
    patch: String,
}

pub(super) fn tool() -> Arc<dyn Tool> {
    let description = "Creates a file, or replaces all of it. Missing folders are made.";
    tool_fn("Write", description, Effect::Write, |it: Arguments, context| {
        write(context, it.path, it.content)
    })
}

pub(super) async fn write(
    context: ToolContext,
    path: String,
    content: String,
) -> Result<ToolOutput> {
    // This would make a folder named `~`, which a model then removes with `rm -r ~`.
    if path == "~" || path.starts_with("~/") {
        return Err(invalid("only a shell takes `~` for the home folder")
            .with_hint("use a path inside the workspace, or write the file with a command"));
    }
    context.mask.check_new_text(&content)?;
    context.session.write_file(&path, &content).await?;
    let text = format!("Wrote {} bytes to {}", content.len(), SandboxPath::from(&path));
    Ok(ToolOutput::new(text).with_data(json!({ "path": path, "bytes": content.len() })))
}

pub(super) fn patch_tool() -> Arc<dyn Tool> {
    tool_fn("ApplyPatch", PATCH_DESCRIPTION, Effect::Write, |it: PatchArguments, context| {
        patch(context, it.patch)
    })
}

pub(super) async fn patch(context: ToolContext, patch: String) -> Result<ToolOutput> {
    let mut added = patch.lines().filter(|line| line.trim_start().starts_with('+'));
    added.try_for_each(|line| context.mask.check_new_text(line))?;
    let advice = unquotable(&patch);
    let report = context.session.apply_patch(patch).await.map_err(|error| match advice {
        Some(advice) if error.kind() == ErrorKind::PatchRejected => error.with_hint(advice),
        _ => error,
    })?;
    let text = context.mask.shorten(&format!("Applied the patch:\n{report}"), PAGE_BYTES);
    Ok(ToolOutput::new(text).with_data(json!(report)))
}
