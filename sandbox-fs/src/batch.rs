//! Applies a [`ChangeSet`], all or nothing.

use std::io::Write;
use std::sync::{MutexGuard, PoisonError};

use crate::error::{Result, invalid, on};
use crate::journal::{Journal, Undo};
use crate::resolve::{Resolved, check, names_a_folder};
use crate::workspace::regular;
use crate::{Change, ChangeSet, Digest, Expect, FsError, FsErrorKind, ReadOptions, Removal};
use crate::{SandboxPath, Symlinks, Workspace, WriteFs};

/// Whether a later step can still fail. The last one needs no way back, which saves system calls.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Step {
    Inner,
    Last,
}

impl<F: WriteFs> Workspace<F> {
    /// Checks the conditions, then makes the changes in order. On any error nothing has changed.
    pub fn apply(&self, set: &ChangeSet) -> Result<()> {
        set.check_limits()?;
        let _lock = self.lock();
        for condition in &set.conditions {
            self.check_condition(&condition.path, &condition.expect)?;
        }
        let mut journal = Journal::new(self);
        for (index, change) in set.changes.iter().enumerate() {
            let step = if index + 1 == set.changes.len() { Step::Last } else { Step::Inner };
            on(change.path(), || self.make(change, step, &mut journal))?;
        }
        journal.commit();
        Ok(())
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, ()> {
        self.writes.lock.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn check_condition(&self, path: &SandboxPath, expect: &Expect) -> Result<()> {
        use FsErrorKind::{Conflict, InvalidInput, IsADirectory, NotADirectory, NotFound};
        let holds = match expect {
            Expect::Absent => self.resolve(path, Symlinks::Keep).map(|at| at.metadata.is_none()),
            Expect::Symlink(target) => self.read_link(path).map(|found| found == *target),
            Expect::Content(digest) => self
                .read(path, ReadOptions::default())
                .and_then(|file| Ok(Digest::of_reader(file)?.0 == *digest)),
        };
        let holds = holds.or_else(|error| match error.kind {
            NotFound | NotADirectory => Ok(*expect == Expect::Absent),
            IsADirectory | InvalidInput => Ok(false),
            _ => Err(error.at(path)),
        })?;
        match expect {
            _ if holds => Ok(()),
            Expect::Absent => {
                Err(FsError::new(Conflict, "exists, and was expected not to").at(path))
            }
            _ => Err(FsError::from(Conflict).at(path)),
        }
    }

    /// Where a write to `path` lands, and the mode that the file will have.
    pub(crate) fn write_target(
        &self,
        path: &SandboxPath,
        mode: Option<u32>,
    ) -> Result<(Resolved, u32)> {
        let target = self.resolve(path, Symlinks::Follow)?;
        let present = target.metadata.map(regular).transpose()?;
        if present.is_some() {
            self.fs.check_writable(&target.path)?;
        } else if names_a_folder(path) {
            return Err(FsErrorKind::IsADirectory.into());
        }
        let mode = mode.or(present.map(|file| file.mode)).unwrap_or(0o644);
        Ok((target, permission_bits(mode)?))
    }

    /// Gives a finished scratch file or symlink its real name.
    pub(crate) fn install(
        &self,
        scratch: &SandboxPath,
        target: &Resolved,
        step: Step,
        journal: &mut Journal<'_, F>,
    ) -> Result<()> {
        if target.metadata.is_some() && step == Step::Inner {
            journal.back_up(&target.path)?;
        }
        self.fs.rename(scratch, &target.path)?;
        if target.metadata.is_none() {
            journal.record(Undo::Remove(target.path.clone()));
        }
        Ok(())
    }

    fn make(&self, change: &Change, step: Step, journal: &mut Journal<'_, F>) -> Result<()> {
        match change {
            Change::Write { path, content, mode } => {
                let (target, mode) = self.write_target(path, *mode)?;
                journal.create_dirs(&target.missing_parents)?;
                let create = |name: &_| self.fs.create_file(name, mode);
                let (scratch, mut file) = self.scratch(&target.path, create)?;
                journal.record(Undo::Remove(scratch.clone()));
                file.write_all(content)?;
                file.flush()?;
                drop(file);
                self.install(&scratch, &target, step, journal)
            }
            Change::CreateDir { path } => {
                let mut target = self.resolve(path, Symlinks::Follow)?;
                match target.metadata {
                    Some(found) if found.is_dir() => return Ok(()),
                    Some(_) => return Err(FsErrorKind::AlreadyExists.into()),
                    None => target.missing_parents.push(target.path),
                }
                journal.create_dirs(&target.missing_parents)
            }
            Change::Symlink { path, target } => {
                check(target)?;
                if target.is_empty() {
                    return Err(invalid("a symlink needs a target"));
                }
                let link = self.resolve(path, Symlinks::Keep)?;
                if link.metadata.is_some_and(|found| !found.is_symlink()) {
                    return Err(FsErrorKind::AlreadyExists.into());
                }
                journal.create_dirs(&link.missing_parents)?;
                let (scratch, ()) =
                    self.scratch(&link.path, |name| self.fs.symlink(target, name))?;
                journal.record(Undo::Remove(scratch.clone()));
                self.install(&scratch, &link, step, journal)
            }
            Change::Remove { path, removal } => self.remove(path, *removal, step, journal),
            Change::Rename { from, to } => self.rename(from, to, step, journal),
            Change::SetMode { path, mode } => {
                let target = self.resolve(path, Symlinks::Follow)?;
                let before = target.existing()?.mode;
                self.fs.set_mode(&target.path, permission_bits(*mode)?)?;
                journal.record(Undo::SetMode(target.path, before));
                Ok(())
            }
        }
    }

    fn remove(
        &self,
        path: &SandboxPath,
        removal: Removal,
        step: Step,
        journal: &mut Journal<'_, F>,
    ) -> Result<()> {
        let target = self.movable(path)?;
        if target.metadata.is_none() && removal == Removal::TreeIfPresent {
            return Ok(());
        }
        if !target.existing()?.is_dir() {
            if step == Step::Last {
                return Ok(self.fs.remove_file(&target.path)?);
            }
        } else if removal != Removal::Entry {
            self.check_removable(&target.path, 0)?;
        } else if !journal.is_empty_dir(&target.path)? {
            return Err(FsErrorKind::DirectoryNotEmpty.into());
        }
        journal.set_aside(&target.path)
    }

    fn rename(
        &self,
        from: &SandboxPath,
        to: &SandboxPath,
        step: Step,
        journal: &mut Journal<'_, F>,
    ) -> Result<()> {
        let source = self.movable(from)?;
        let is_dir = source.existing()?.is_dir();
        let target = on(to, || self.movable(to))?;
        if source.path == target.path {
            return Ok(());
        }
        if target.path.starts_with(&source.path) {
            return Err(invalid("a folder cannot be moved into itself"));
        }
        let refusal = match target.metadata.map(|found| found.is_dir()) {
            Some(true) if !is_dir => Some(FsErrorKind::IsADirectory),
            Some(true) if !journal.is_empty_dir(&target.path)? => {
                Some(FsErrorKind::DirectoryNotEmpty)
            }
            Some(false) if is_dir => Some(FsErrorKind::NotADirectory),
            None if !is_dir && names_a_folder(to) => Some(FsErrorKind::NotADirectory),
            _ => None,
        };
        if let Some(kind) = refusal {
            return Err(FsError::from(kind).at(to));
        }
        journal.create_dirs(&target.missing_parents)?;
        if target.metadata.is_some() {
            // One plain rename replaces a file with no moment at which the name is absent.
            if step == Step::Last && !is_dir && self.fs.rename(&source.path, &target.path).is_ok() {
                return Ok(());
            }
            journal.set_aside(&target.path)?;
        }
        journal.rename(&source.path, &target.path)
    }

    /// Resolves a name that is about to go, which the workspace itself and its parents never do.
    fn movable(&self, path: &SandboxPath) -> Result<Resolved> {
        let found = self.resolve(path, Symlinks::Keep)?;
        if self.root.starts_with(&found.path) {
            return Err(invalid("the workspace itself cannot be removed or replaced"));
        }
        Ok(found)
    }
}

fn permission_bits(mode: u32) -> Result<u32> {
    if mode > 0o7777 {
        return Err(invalid(format!("{mode:o} is not a mode; the highest is 7777 in octal")));
    }
    Ok(mode)
}
