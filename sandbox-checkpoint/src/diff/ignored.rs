//! Drops from a comparison what `git add -A` would not pick up.

use ignore::gitignore::{Gitignore, GitignoreBuilder};
use sandbox_core::tree::Item;
use sandbox_core::{Digest, Result, SandboxPath};

use super::Source;
use crate::compare::Delta;
use crate::forest::Forest;
use crate::objects::Blob;

/// A larger ignore file is disregarded.
const IGNORE_FILE_BYTES: u64 = 1 << 20;

/// A folder above the path at hand.
struct Level {
    folder: SandboxPath,
    rules: Gitignore,
    is_ignored: bool,
}

/// Drops `.git`, and the new paths that the ignore files in the newer tree `root` name.
pub(super) async fn drop_ignored(
    forest: &mut Forest,
    source: &Source,
    root: Digest,
    deltas: Vec<Delta>,
) -> Result<Vec<Delta>> {
    let folder = SandboxPath::default();
    let rules = load(forest, source, &folder, root).await?;
    let (mut levels, mut kept) = (vec![Level { folder, rules, is_ignored: false }], Vec::new());
    for mut delta in deltas {
        if delta.path.components().any(is_git_name) {
            continue;
        }
        while levels.pop_if(|level| !delta.path.starts_with(&level.folder)).is_some() {}
        let is_ignored = levels.last().is_some_and(|level| level.is_ignored)
            || levels.iter().rev().find_map(|level| verdict(level, &delta)) == Some(true);
        if let Some(Item::Directory { digest, .. }) = delta.after {
            let rules = match is_ignored {
                true => Gitignore::empty(),
                false => load(forest, source, &delta.path, digest).await?,
            };
            levels.push(Level { folder: delta.path.clone(), rules, is_ignored });
        }
        if is_ignored && (delta.before.is_none() || delta.was_folder() != delta.is_folder()) {
            delta.after = None;
        }
        if delta.before != delta.after {
            kept.push(delta);
        }
    }
    Ok(kept)
}

fn verdict(level: &Level, delta: &Delta) -> Option<bool> {
    let below = delta.path.strip_prefix(&level.folder).filter(|_| !level.rules.is_empty())?;
    let found = level.rules.matched(&*below.to_string_lossy(), delta.is_folder());
    (!found.is_none()).then(|| found.is_ignore())
}

async fn load(
    forest: &mut Forest,
    source: &Source,
    folder: &SandboxPath,
    tree: Digest,
) -> Result<Gitignore> {
    let mut rules = GitignoreBuilder::new(".");
    for name in [".git/info/exclude", ".gitignore"] {
        let item = forest.item(tree, &name.into()).await?;
        let blob = Blob::of(&folder.join(name), item.as_ref());
        if let Some(blob) = blob.filter(|blob| blob.size <= IGNORE_FILE_BYTES) {
            for content in source.read(&forest.store, &[blob]).await? {
                for line in String::from_utf8_lossy(&content).trim_start_matches('\u{feff}').lines()
                {
                    // Git skips a line that it cannot parse.
                    let _ = rules.add_line(None, line);
                }
            }
        }
    }
    rules.build().map_err(|error| crate::error::invalid(format!("{folder}/.gitignore: {error}")))
}

/// Whether some file system takes `name` for `.git`: by case, by dropping invisible characters or
/// a final dot or space, as a stream of it, or as its short name.
pub(crate) fn is_git_name(name: &[u8]) -> bool {
    let invisible = |it: &char| matches!(it, '\u{200c}'..='\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{206a}'..='\u{206f}' | '\u{feff}');
    let name: String = String::from_utf8_lossy(name).chars().filter(|it| !invisible(it)).collect();
    let name = name.split([':', '\\']).next().unwrap_or_default().trim_end_matches(['.', ' ']);
    name.eq_ignore_ascii_case(".git") || name.eq_ignore_ascii_case("git~1")
}
