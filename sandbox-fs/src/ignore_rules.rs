//! Which paths a walk leaves out.

use std::io::Read;

use ignore::gitignore::{Gitignore, GitignoreBuilder};
use serde::{Deserialize, Serialize};

use crate::error::{Result, invalid};
use crate::{ReadFs, ReadOptions, SandboxPath, Workspace};

/// Only this much of an ignore file is read.
const IGNORE_FILE_BYTES: u64 = 1 << 20;

/// Whether ignore files hide anything. Names that start with a dot are never hidden for that alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum IgnoreFiles {
    /// Leave out `.git`, and what `.gitignore`, `.ignore` and `.git/info/exclude` name.
    Respect,
    /// Leave out nothing.
    Disregard,
}

/// Patterns in gitignore syntax, which apply below one folder.
pub(crate) struct Rules {
    folder: SandboxPath,
    patterns: Gitignore,
}

impl Rules {
    /// A caller's patterns, where a bad one is an error.
    pub(crate) fn new(folder: &SandboxPath, patterns: &[String]) -> Result<Self> {
        let bad = |error: ignore::Error| invalid(error.to_string());
        let mut builder = GitignoreBuilder::new(".");
        for pattern in patterns {
            builder.add_line(None, pattern).map_err(bad)?;
        }
        Ok(Self { folder: folder.clone(), patterns: builder.build().map_err(bad)? })
    }

    /// The rules of the ignore files in `folder`, among those whose first name `exists`.
    pub(crate) fn load<F: ReadFs>(
        workspace: &Workspace<F>,
        folder: &SandboxPath,
        exists: impl Fn(&str) -> bool,
    ) -> Option<Self> {
        let mut text = Vec::new();
        for (name, rest) in [(".git", "info/exclude"), (".gitignore", ""), (".ignore", "")] {
            let options = ReadOptions::default().length(IGNORE_FILE_BYTES);
            if exists(name)
                && let Ok(mut file) = workspace.read(&folder.join(name).join(rest), options)
                && file.read_to_end(&mut text).is_ok()
            {
                text.push(b'\n');
            }
        }
        if text.is_empty() {
            return None;
        }
        let mut builder = GitignoreBuilder::new(".");
        for line in String::from_utf8_lossy(&text).lines() {
            // Git skips a line that it cannot parse.
            let _ = builder.add_line(None, line.trim_start_matches('\u{feff}'));
        }
        Some(Self { folder: folder.clone(), patterns: builder.build().ok()? })
    }

    /// Whether these rules leave the absolute `path` out (`true`), let it back in, or say nothing.
    pub(crate) fn verdict(&self, path: &SandboxPath, is_dir: bool) -> Option<bool> {
        if self.patterns.is_empty() {
            return None;
        }
        let relative = path.strip_prefix(&self.folder)?;
        let found = self.patterns.matched(relative.for_matching(), is_dir);
        (!found.is_none()).then(|| found.is_ignore())
    }
}
