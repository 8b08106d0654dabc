//! `List`, `Glob` and `Grep`, which need nothing in the image.

use std::sync::Arc;

use sandbox_core::prelude::*;
use sandbox_core::{
    Case, FileType, GlobOptions, Result, SearchLine, SearchOptions, WalkEntry, WalkOptions,
};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::read::with_advice;
use crate::limits::{ENTRIES, MATCHES, PAGE_BYTES};
use crate::{Effect, Tool, ToolContext, ToolOutput, tool_fn};

const MATCH_CHARACTERS: usize = 400;

#[derive(Deserialize, JsonSchema)]
struct ListArguments {
    /// The folder. By default, the workspace.
    path: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
struct GlobArguments {
    /// Such as `**/*.rs` or `src/*.{ts,tsx}`. `*` stays within a name, and `**` spans folders.
    pattern: String,
    /// The folder that the pattern starts in. By default, the workspace.
    path: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
struct GrepArguments {
    /// A regular expression in ripgrep's syntax, matched within one line.
    pattern: String,
    /// The file or folder to search. By default, the workspace.
    path: Option<String>,
    /// Search only the files that match this, such as `*.py`. A leading `!` leaves them out.
    glob: Option<String>,
    /// Match upper and lower case alike.
    #[serde(default)]
    ignore_case: bool,
    /// How many lines to show on each side of a match.
    context: Option<usize>,
}

/// A result's items, of which as many are shown as fit.
struct Page<'a> {
    items: Vec<String>,
    /// Whether there are more than these.
    truncated: bool,
    unreadable: &'a [SandboxPath],
}

impl Page<'_> {
    fn show(self, if_none: &str, if_cut: &str) -> ToolOutput {
        let (mut text, mut count) = (String::new(), 0);
        for item in &self.items {
            if count > 0 && text.len() + item.len() > PAGE_BYTES {
                break;
            }
            text.push_str(item);
            count += 1;
        }
        let truncated = self.truncated || count < self.items.len();
        if count == 0 {
            text = format!("[{if_none}]\n");
        }
        if truncated {
            text += &format!("[These are the first {count}, and there are more. {if_cut}]\n");
        }
        if let [first, others @ ..] = self.unreadable {
            let others = if others.is_empty() { "" } else { " and others" };
            text += &format!("[Could not read {first}{others}]\n");
        }
        ToolOutput::new(text).with_data(json!({ "count": count, "truncated": truncated }))
    }
}

fn or_workspace(path: Option<String>) -> String {
    path.filter(|path| !path.is_empty()).unwrap_or_else(|| ".".to_owned())
}

pub(super) fn list_tool() -> Arc<dyn Tool> {
    let description = format!(
        "Lists a folder, hidden names included, sorted by name, up to {ENTRIES} of them. A folder ends \
         in `/`, a file has its size in bytes, and a symlink its target."
    );
    tool_fn("List", description, Effect::Read, |it: ListArguments, context| async move {
        list(&context, &or_workspace(it.path), WalkOptions::default().max_depth(1)).await
    })
}

pub(super) async fn list(
    context: &ToolContext,
    path: &str,
    options: WalkOptions,
) -> Result<ToolOutput> {
    let walk = context.session.walk_with(&path.into(), options.limit(ENTRIES)).await;
    let walk = with_advice(context, path, walk).await?;
    let line =
        |WalkEntry { path, metadata, target, .. }: &WalkEntry| match (metadata.file_type, target) {
            (_, Some(target)) => format!("{path} -> {target}\n"),
            (FileType::Directory, _) => format!("{path}/\n"),
            (FileType::File, _) => format!("{path} ({})\n", metadata.size),
            _ => format!("{path} (special)\n"),
        };
    let items = walk.entries.iter().map(line).collect();
    let page = Page { items, truncated: walk.truncated, unreadable: &walk.unreadable };
    Ok(page.show("The folder is empty", "Look for names by a pattern instead."))
}

pub(super) fn glob_tool() -> Arc<dyn Tool> {
    let description = format!(
        "Finds paths by a pattern, sorted by name, up to {ENTRIES} of them. What .gitignore names is \
         left out, unless the pattern starts by naming that folder."
    );
    tool_fn("Glob", description, Effect::Read, |it: GlobArguments, context| async move {
        let path = or_workspace(it.path);
        let options = GlobOptions::default().path(&path).limit(ENTRIES);
        let glob = context.session.glob_with(&it.pattern, options).await?;
        let if_none = if glob.paths.is_empty() {
            with_advice(&context, &path, context.session.metadata(&path).await).await?;
            let deeper = if it.pattern.contains('/') {
                ""
            } else {
                ". To look in subfolders too, start with **/"
            };
            format!("No paths match{deeper}")
        } else {
            String::new()
        };
        let items = glob.paths.iter().map(|path| format!("{path}\n")).collect();
        let page = Page { items, truncated: glob.truncated, unreadable: &glob.unreadable };
        Ok(page.show(&if_none, "Narrow the pattern or the path."))
    })
}

pub(super) fn grep_tool() -> Arc<dyn Tool> {
    let description = format!(
        "Searches the contents of files, and gives up to {MATCHES} matches as `path:line:text`, sorted \
         by path. Binary files, .git and what .gitignore names are left out."
    );
    tool_fn("Grep", description, Effect::Read, grep)
}

async fn grep(arguments: GrepArguments, context: ToolContext) -> Result<ToolOutput> {
    let GrepArguments { pattern, path, glob, ignore_case, context: around } = arguments;
    let (path, around) = (or_workspace(path), around.unwrap_or(0));
    let case = if ignore_case { Case::Insensitive } else { Case::Sensitive };
    let mut options =
        SearchOptions::default().path(&path).case(case).context(around).limit(MATCHES);
    options.glob = glob.filter(|glob| !glob.is_empty());
    let search =
        with_advice(&context, &path, context.session.search_with(&pattern, options).await).await?;

    let (mut items, mut last) = (Vec::new(), None);
    for found in &search.matches {
        let mut item = String::new();
        let before = found.before.iter().map(|line| (line, '-'));
        let lines =
            before.chain([(&found.line, ':')]).chain(found.after.iter().map(|line| (line, '-')));
        for (SearchLine { number, text, .. }, mark) in lines {
            let follows = last
                .replace((&found.path, *number))
                .is_none_or(|it| it == (&found.path, number.wrapping_sub(1)));
            let gap = if around > 0 && !follows { "--\n" } else { "" };
            let text = context.mask.shorten(text, MATCH_CHARACTERS);
            item += &format!("{gap}{}{mark}{number}{mark}{text}\n", found.path);
        }
        items.push(item);
    }
    let page = Page { items, truncated: search.truncated, unreadable: &search.unreadable };
    Ok(page.show("No matches", "Narrow the pattern, the path or the glob."))
}
