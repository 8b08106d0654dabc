//! Primitive changes that can be taken back, and the recursive moves and removals that they need.

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::sync::atomic::Ordering;

use crate::error::{Result, exceeded, invalid};
use crate::limits::{DEPTH, PATH_BYTES};
use crate::{FileType, FsErrorKind, SandboxPath, Workspace, WriteFs};

/// How the names of half-written and set-aside files start.
pub const SCRATCH_PREFIX: &str = ".sandbox-tmp-";

/// The most that a scratch name adds to a path: a slash, the prefix and a `u64`.
const SCRATCH_BYTES: usize = 1 + SCRATCH_PREFIX.len() + 20;

pub(crate) enum Undo {
    Remove(SandboxPath),
    Move { from: SandboxPath, to: SandboxPath },
    SetMode(SandboxPath, u32),
    CreateDir(SandboxPath, u32),
}

/// Records how to undo each step, and undoes them all when dropped before [`commit`](Self::commit).
pub(crate) struct Journal<'a, F: WriteFs> {
    workspace: &'a Workspace<F>,
    undo: Vec<Undo>,
    /// Replaced and removed things, kept under scratch names until the commit.
    set_aside: BTreeSet<SandboxPath>,
}

impl<'a, F: WriteFs> Journal<'a, F> {
    pub(crate) fn new(workspace: &'a Workspace<F>) -> Self {
        Self { workspace, undo: Vec::new(), set_aside: BTreeSet::new() }
    }

    pub(crate) fn record(&mut self, undo: Undo) {
        self.undo.push(undo);
    }

    pub(crate) fn create_dirs(&mut self, folders: &[SandboxPath]) -> Result<()> {
        for folder in folders {
            match self.workspace.fs.create_dir(folder, 0o755) {
                Ok(()) => self.record(Undo::Remove(folder.clone())),
                // A command made it first.
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    }

    /// Moves `from` to `to`, where nothing is.
    pub(crate) fn rename(&mut self, from: &SandboxPath, to: &SandboxPath) -> Result<()> {
        self.move_tree(from, to, 0)
    }

    /// Takes `path` out of the way until the commit removes it.
    pub(crate) fn set_aside(&mut self, path: &SandboxPath) -> Result<()> {
        let fs = &self.workspace.fs;
        let (aside, ()) = self.workspace.scratch(path, |name| match fs.stat(name) {
            Ok(_) => Err(io::ErrorKind::AlreadyExists.into()),
            Err(_) => Ok(()),
        })?;
        self.rename(path, &aside)?;
        self.set_aside.insert(aside);
        Ok(())
    }

    /// Keeps the file at `path` for undoing, if possible without the name ever being absent.
    pub(crate) fn back_up(&mut self, path: &SandboxPath) -> Result<()> {
        let fs = &self.workspace.fs;
        let Ok((backup, ())) = self.workspace.scratch(path, |name| fs.hard_link(path, name)) else {
            return self.set_aside(path);
        };
        // Renaming one link onto another of the same file does nothing, so remove it as well.
        self.record(Undo::Remove(backup.clone()));
        self.record(Undo::Move { from: backup.clone(), to: path.clone() });
        self.set_aside.insert(backup);
        Ok(())
    }

    /// Whether the folder will be empty after the commit.
    pub(crate) fn is_empty_dir(&self, folder: &SandboxPath) -> Result<bool> {
        let entries = self.workspace.fs.list_types(folder)?;
        Ok(entries.iter().all(|(name, _)| self.set_aside.contains(&folder.join(name))))
    }

    pub(crate) fn commit(mut self) {
        self.undo.clear();
        for path in &self.set_aside {
            // The change is made. At worst a scratch name stays behind.
            if self.workspace.remove_tree(path, 0).is_err() {
                self.remove_from_closed_folder(path);
            }
        }
    }

    /// A later change of the batch may have taken away the permissions that a removal needs.
    fn remove_from_closed_folder(&self, path: &SandboxPath) {
        let fs = &self.workspace.fs;
        let above: Vec<_> = std::iter::successors(path.parent(), SandboxPath::parent).collect();
        let open = |folder: &SandboxPath| {
            let mode = fs.stat(folder).ok()?.metadata.mode;
            (mode & 0o700 != 0o700 && fs.set_mode(folder, mode | 0o700).is_ok()).then_some(mode)
        };
        let opened: Vec<_> =
            above.iter().rev().filter_map(|folder| Some((folder, open(folder)?))).collect();
        let _ = self.workspace.remove_tree(path, 0);
        for (folder, mode) in opened.into_iter().rev() {
            let _ = fs.set_mode(folder, mode);
        }
    }

    fn move_tree(&mut self, from: &SandboxPath, to: &SandboxPath, depth: usize) -> Result<()> {
        let fs = &self.workspace.fs;
        match fs.rename(from, to) {
            Ok(()) => self.record(Undo::Move { from: to.clone(), to: from.clone() }),
            // Between mounts, and on an overlay for any folder that came with the image.
            Err(error) if error.kind() == io::ErrorKind::CrossesDevices => {
                return self.copy_across(from, to, depth);
            }
            Err(error) => return Err(error.into()),
        }
        let inside = from.join([0]);
        let moved = self.set_aside.range(inside..).take_while(|path| path.starts_with(from));
        for old in moved.cloned().collect::<Vec<_>>() {
            self.set_aside.remove(&old);
            self.set_aside.extend(old.strip_prefix(from).map(|rest| to.join(rest)));
        }
        Ok(())
    }

    /// Builds `to` as a copy, and leaves the removal of `from` to the commit.
    fn copy_across(&mut self, from: &SandboxPath, to: &SandboxPath, depth: usize) -> Result<()> {
        within_depth(depth)?;
        let fs = &self.workspace.fs;
        let metadata = fs.stat(from)?.metadata;
        match metadata.file_type {
            FileType::File => {
                let mut copy = fs.create_file(to, metadata.mode)?;
                self.record(Undo::Remove(to.clone()));
                io::copy(&mut fs.open(from)?, &mut copy)?;
                copy.flush()?;
            }
            FileType::Symlink => {
                fs.symlink(&fs.read_link(from)?, to)?;
                self.record(Undo::Remove(to.clone()));
            }
            FileType::Directory => {
                fs.create_dir(to, metadata.mode | 0o700)?;
                self.record(Undo::Remove(to.clone()));
                for (name, _) in fs.list_types(from)? {
                    let (child, moved) = (from.join(&name), to.join(&name));
                    let was_aside = self.set_aside.remove(&child);
                    self.move_tree(&child, &moved, depth + 1)?;
                    self.set_aside.extend(was_aside.then_some(moved));
                }
                fs.set_mode(to, metadata.mode)?;
                return self.retire_dir(from, metadata.mode);
            }
            FileType::Special => return Err(invalid("a special file cannot move between mounts")),
        }
        self.set_aside(from)
    }

    /// Frees the name of a folder whose entries have all been moved or set aside.
    fn retire_dir(&mut self, folder: &SandboxPath, mode: u32) -> Result<()> {
        let fs = &self.workspace.fs;
        let (shell, ()) = self.workspace.scratch(folder, |name| fs.create_dir(name, 0o700))?;
        self.record(Undo::Remove(shell.clone()));
        for (name, _) in fs.list_types(folder)? {
            self.move_tree(&folder.join(&name), &shell.join(&name), 0)?;
        }
        fs.remove_dir(folder)?;
        self.record(Undo::CreateDir(folder.clone(), mode));
        self.set_aside.insert(shell);
        Ok(())
    }
}

impl<F: WriteFs> Drop for Journal<'_, F> {
    fn drop(&mut self) {
        let fs = &self.workspace.fs;
        while let Some(step) = self.undo.pop() {
            // Only a command changing the same names meanwhile can make a step fail.
            let _ = match step {
                Undo::Remove(path) => fs.remove_file(&path).or_else(|_| fs.remove_dir(&path)),
                Undo::Move { from, to } => fs.rename(&from, &to),
                Undo::SetMode(path, mode) => fs.set_mode(&path, mode),
                Undo::CreateDir(path, mode) => fs.create_dir(&path, mode),
            };
        }
    }
}

impl<F: WriteFs> Workspace<F> {
    /// Calls `create` with unused names beside `path` until one is free. Where such a name would
    /// make the path too long, it is in the nearest folder above that has room.
    pub(crate) fn scratch<T>(
        &self,
        path: &SandboxPath,
        create: impl Fn(&SandboxPath) -> io::Result<T>,
    ) -> Result<(SandboxPath, T)> {
        let mut folder = path.parent().unwrap_or_default();
        while folder.as_bytes().len() + SCRATCH_BYTES > PATH_BYTES && folder != self.root {
            folder = folder.parent().unwrap_or_default();
        }
        for _ in 0..10_000 {
            let number = self.writes.scratch_names.fetch_add(1, Ordering::Relaxed);
            let name = folder.join(format!("{SCRATCH_PREFIX}{number}"));
            match create(&name) {
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
                made => return Ok((name, made?)),
            }
        }
        Err(FsErrorKind::AlreadyExists.into())
    }

    pub(crate) fn remove_tree(&self, path: &SandboxPath, depth: usize) -> Result<()> {
        within_depth(depth)?;
        let Err(refusal) = self.fs.remove_file(path) else { return Ok(()) };
        if !self.fs.stat(path)?.metadata.is_dir() {
            return Err(refusal.into());
        }
        for (name, _) in self.fs.list_types(path)? {
            self.remove_tree(&path.join(name), depth + 1)?;
        }
        Ok(self.fs.remove_dir(path)?)
    }

    /// Fails if permissions would stop a recursive removal half way.
    pub(crate) fn check_removable(&self, folder: &SandboxPath, depth: usize) -> Result<()> {
        within_depth(depth)?;
        self.admit(folder)?;
        let entries = self.fs.list_types(folder)?;
        if let Some((first, _)) = entries.first() {
            self.fs.check_writable(folder)?;
            // This needs the right to search the folder, as removing does.
            self.fs.stat(&folder.join(first))?;
        }
        let mut folders = entries.iter().filter(|(_, kind)| *kind == FileType::Directory);
        folders.try_for_each(|(name, _)| self.check_removable(&folder.join(name), depth + 1))
    }
}

pub(crate) fn within_depth(depth: usize) -> Result<()> {
    if depth > DEPTH {
        return Err(exceeded(format!("folders are nested more than {DEPTH} deep")));
    }
    Ok(())
}
