//! Changes a folder on the host, all or nothing, on the word of a sandbox that is not trusted.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use sandbox_core::tree::Item;
use sandbox_core::{Digest, ErrorKind, Result, SandboxError, SandboxPath};

use super::staged;
use crate::compare::Delta;
use crate::diff::is_git_name;
use crate::error::{at, invalid};

/// What is at a path on the host.
#[derive(PartialEq)]
enum Found {
    Nothing,
    Folder,
    File { mode: u32, digest: Digest },
    Symlink(SandboxPath),
    Special,
}

impl Found {
    /// Of a mode, only the owner's x bit is compared: the rest follows each machine's umask.
    fn is(&self, item: &Option<Item>) -> bool {
        match (self, item) {
            (Self::Nothing, None) | (Self::Folder, Some(Item::Directory { .. })) => true,
            (Self::File { mode, digest }, Some(Item::File { mode: bits, digest: wanted, .. })) => {
                digest == wanted && (mode ^ bits) & 0o100 == 0
            }
            (Self::Symlink(found), Some(Item::Symlink { target })) => found == target,
            _ => false,
        }
    }
}

/// What a pull comes to, given what the folder holds now.
#[derive(Default)]
pub(super) struct Survey {
    /// The changes that are still to be made.
    pub(super) to_do: Vec<Delta>,
    /// The paths that the user has changed in another way.
    pub(super) conflicts: Vec<SandboxPath>,
}

impl Survey {
    /// The changes to make, unless there is a conflict.
    pub(super) fn agreed(self) -> Result<Vec<Delta>> {
        if self.conflicts.is_empty() {
            return Ok(self.to_do);
        }
        let mut named: Vec<_> =
            self.conflicts.iter().take(20).map(SandboxPath::to_string).collect();
        let more = self.conflicts.len() - named.len();
        named.extend((more > 0).then(|| format!("and {more} more")));
        let message =
            format!("changed both in the project and in the sandbox: {}", named.join(", "));
        Err(SandboxError::new(ErrorKind::Conflict, message)
            .with_hint("nothing was changed; undo or merge one side's change, then pull again"))
    }
}

enum Undo {
    Move { from: PathBuf, to: PathBuf },
    RemoveFolder(PathBuf),
    CreateFolder(PathBuf, Permissions),
}

#[derive(Clone)]
pub(super) struct HostFolder(pub(super) PathBuf);

impl HostFolder {
    /// `deltas` are sorted, and every folder above one of them is one of them.
    pub(super) fn survey(&self, deltas: &[Delta]) -> Result<Survey> {
        let mut survey = Survey::default();
        let removed = deltas.iter().filter(|delta| delta.after.is_none());
        let removed: HashSet<_> = removed.map(|delta| &delta.path).collect();
        for (index, delta) in deltas.iter().enumerate() {
            let found = self.look(&delta.path)?;
            let gains = || {
                let mut below =
                    deltas[index + 1..].iter().take_while(|it| it.path.starts_with(&delta.path));
                below.any(|it| it.after.is_some() && !it.is_folder())
            };
            let is_safe = match found {
                _ if found.is(&delta.after) => continue,
                // The user removed a folder that the sandbox still has.
                Found::Nothing if delta.was_folder() && delta.is_folder() && !gains() => continue,
                Found::Nothing if delta.is_folder() && delta.was_folder() => true,
                Found::Folder if delta.was_folder() && delta.after.is_some() => {
                    self.holds_only(&delta.path, &removed)?
                }
                _ => found.is(&delta.before),
            };
            if is_safe {
                survey.to_do.push(delta.clone());
            } else {
                survey.conflicts.push(delta.path.clone());
            }
        }
        Ok(survey)
    }

    /// Those of the paths at which the folder has nothing.
    pub(super) fn absent(&self, deltas: Vec<Delta>) -> Result<Vec<SandboxPath>> {
        let mut absent = Vec::new();
        for Delta { path, .. } in deltas {
            let found = self.reach(&path)?.map(|path| lstat(&path)).transpose()?.flatten();
            absent.extend(found.is_none().then_some(path));
        }
        Ok(absent)
    }

    /// Makes the changes. New files are [`staged`] already.
    pub(super) fn apply(&self, to_do: &[Delta], staging: &Path) -> Result<()> {
        let mut undo = Vec::new();
        let result = self.change(to_do, staging, &mut undo);
        for step in undo.into_iter().rev().filter(|_| result.is_err()) {
            let undone = match step {
                Undo::Move { from, to } => fs::rename(from, to),
                Undo::RemoveFolder(path) => fs::remove_dir(path),
                Undo::CreateFolder(path, mode) => {
                    fs::create_dir(&path).and_then(|()| fs::set_permissions(&path, mode))
                }
            };
            undone.unwrap_or_else(|error| tracing::warn!(%error, "could not undo part of a pull"));
        }
        result
    }

    fn change(&self, to_do: &[Delta], staging: &Path, undo: &mut Vec<Undo>) -> Result<()> {
        let mut old_modes = vec![None; to_do.len()];
        for (index, delta) in to_do.iter().enumerate().rev().filter(|it| it.1.before.is_some()) {
            let Some(path) = self.reach(&delta.path)? else { continue };
            let Some(found) = lstat(&path)? else { continue };
            if !found.is_dir() {
                old_modes[index] = Some(found.permissions().mode());
                rename(&path, &staging.join(format!("old-{index}")), undo)?;
            } else if fs::read_dir(&path).map_err(at(&path))?.next().is_none() {
                // One that still holds the user's own files stays.
                fs::remove_dir(&path).map_err(at(&path))?;
                undo.push(Undo::CreateFolder(path, found.permissions()));
            }
        }
        for (index, delta) in to_do.iter().enumerate() {
            let Some(item) = &delta.after else { continue };
            // Where names ignore case, an earlier change can have taken this name or one above it.
            let taken = || invalid(format!("{} clashes with another path", delta.path));
            let path = self.reach(&delta.path)?.ok_or_else(taken)?;
            if lstat(&path)?.is_some() {
                return Err(taken());
            }
            let staged = staged(staging, &delta.path);
            match item {
                Item::Directory { .. } => {
                    fs::create_dir(&path).map_err(at(&path))?;
                    undo.push(Undo::RemoveFolder(path));
                    continue;
                }
                Item::Symlink { target } => symlink(OsStr::from_bytes(target.as_bytes()), &staged),
                Item::File { mode, .. } => {
                    let kept = old_modes[index].filter(|_| delta.old_blob().is_some());
                    set_mode(&staged, kept, *mode & 0o100 != 0)
                }
            }
            .map_err(at(&path))?;
            rename(&staged, &path, undo)?;
        }
        Ok(())
    }

    /// The host path, if every name above it is a real folder and not a symlink.
    fn reach(&self, path: &SandboxPath) -> Result<Option<PathBuf>> {
        let mut reached = self.0.clone();
        for (depth, name) in path.components().enumerate() {
            if !SandboxPath::from(name).is_plain_name() || is_git_name(name) {
                return Err(invalid(format!("a pull never touches {path}")));
            }
            if depth > 0 && !lstat(&reached)?.is_some_and(|found| found.is_dir()) {
                return Ok(None);
            }
            reached.push(OsStr::from_bytes(name));
        }
        Ok(Some(reached))
    }

    fn look(&self, path: &SandboxPath) -> Result<Found> {
        let Some(path) = self.reach(path)? else { return Ok(Found::Nothing) };
        Ok(match lstat(&path)? {
            None => Found::Nothing,
            Some(found) if found.is_dir() => Found::Folder,
            Some(found) if found.is_file() => {
                let hash = File::open(&path).and_then(Digest::of_reader).map_err(at(&path))?;
                Found::File { mode: found.permissions().mode(), digest: hash.0 }
            }
            Some(found) if found.is_symlink() => Found::Symlink(
                fs::read_link(&path).map_err(at(&path))?.as_os_str().as_bytes().into(),
            ),
            Some(_) => Found::Special,
        })
    }

    /// Whether all that is below `folder` is among `expected`.
    fn holds_only(&self, folder: &SandboxPath, expected: &HashSet<&SandboxPath>) -> Result<bool> {
        let Some(path) = self.reach(folder)? else { return Ok(true) };
        for entry in fs::read_dir(&path).map_err(at(&path))? {
            let entry = entry.map_err(at(&path))?;
            let inner = folder.join(entry.file_name().as_bytes());
            let is_folder = entry.file_type().map_err(at(&path))?.is_dir();
            if !expected.contains(&inner) || (is_folder && !self.holds_only(&inner, expected)?) {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

fn lstat(path: &Path) -> Result<Option<fs::Metadata>> {
    crate::error::unless_absent(fs::symlink_metadata(path)).map_err(at(path))
}

fn rename(from: &Path, to: &Path, undo: &mut Vec<Undo>) -> Result<()> {
    fs::rename(from, to).map_err(at(to))?;
    undo.push(Undo::Move { from: to.to_owned(), to: from.to_owned() });
    Ok(())
}

/// The sandbox chooses only whether a file can be run. The rest is the old file's, or the umask's.
fn set_mode(path: &Path, old: Option<u32>, is_executable: bool) -> io::Result<()> {
    let base = old.unwrap_or(fs::metadata(path)?.permissions().mode()) & 0o777;
    let mode = match (base & 0o100 != 0, is_executable) {
        (false, true) => base | 0o100 | (base & 0o444) >> 2,
        (true, false) => base & !0o111,
        _ => base,
    };
    fs::set_permissions(path, Permissions::from_mode(mode))
}
