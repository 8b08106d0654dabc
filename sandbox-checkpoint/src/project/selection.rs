//! Chooses what of a local project goes into a sandbox.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use ignore::WalkBuilder;
use sandbox_core::{ErrorKind, Result, SandboxError};

use crate::error::at;

/// Patterns for exactly the paths in `root` that git ignores.
pub(super) fn ignored_paths(root: &Path) -> Result<Vec<String>> {
    let is_in_repository = root.ancestors().any(|folder| folder.join(".git").exists());
    let mut walk = WalkBuilder::new(root);
    walk.hidden(false).ignore(false).parents(is_in_repository).require_git(is_in_repository);
    walk.current_dir(root).filter_entry(|entry| entry.file_name() != ".git");
    let (mut kept, mut folders) = (HashSet::new(), Vec::new());
    for entry in walk.build() {
        let entry = match entry {
            Ok(entry) => entry,
            // Git skips a pattern that it cannot parse.
            Err(error) if !error.is_io() => continue,
            Err(error) => {
                let kind = ErrorKind::PermissionDenied;
                return Err(SandboxError::new(kind, format!("cannot read the project: {error}")));
            }
        };
        folders.extend(entry.file_type().filter(|it| it.is_dir()).map(|_| entry.path().to_owned()));
        kept.insert(entry.into_path());
    }
    // A worktree's `.git` is a file that names a host path, which is of no use in a sandbox.
    let has_own_repository = root.join(".git").is_dir();
    let mut patterns = Vec::new();
    for folder in folders {
        for entry in folder.read_dir().map_err(at(&folder))? {
            let path = entry.map_err(at(&folder))?.path();
            let is_repository = path.ends_with(".git") && (has_own_repository || path.is_dir());
            if !kept.contains(&path) && !is_repository {
                patterns.push(literal(path.strip_prefix(root).unwrap_or(&path).as_os_str()));
            }
        }
    }
    Ok(patterns)
}

/// A pattern for this one path. `?` stands in for a byte that a pattern cannot hold.
fn literal(path: &OsStr) -> String {
    let mut pattern = String::from("/");
    for chunk in path.as_bytes().utf8_chunks() {
        for character in chunk.valid().chars() {
            if character.is_control() || (character.is_whitespace() && character != ' ') {
                pattern.push_str(&"?".repeat(character.len_utf8()));
            } else {
                pattern.extend("\\*?[]{} ".contains(character).then_some('\\'));
                pattern.push(character);
            }
        }
        pattern.push_str(&"?".repeat(chunk.invalid().len()));
    }
    pattern
}
