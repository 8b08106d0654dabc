//! Path resolution and permission bits, as Linux does them.

use sandbox_fs::Symlinks;
use sandbox_fs::limits::{NAME_BYTES, PATH_BYTES, SYMLINK_HOPS};

use super::{Content, Errno, Ino, Inode, ROOT, Sys, Tree};

/// Who makes a call. Root is no exception to the permission bits, since capabilities are dropped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct User {
    pub(crate) uid: u32,
    pub(crate) gid: u32,
    /// `CAP_DAC_OVERRIDE`.
    pub(crate) overrides_bits: bool,
    /// `CAP_FOWNER`.
    pub(crate) owns_all: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Access {
    Read = 4,
    Write = 2,
    Execute = 1,
}

impl User {
    /// The engine, which sets a sandbox up.
    pub(crate) const ENGINE: Self = Self { uid: 0, gid: 0, overrides_bits: true, owns_all: true };

    pub(crate) fn check(self, inode: &Inode, access: Access) -> Sys<()> {
        let shift = match inode {
            _ if inode.uid == self.uid => 6,
            _ if inode.gid == self.gid => 3,
            _ => 0,
        };
        let overridable = access != Access::Execute || inode.is_dir() || inode.mode & 0o111 != 0;
        let allowed = inode.mode >> shift & access as u32 != 0;
        if allowed || (self.overrides_bits && overridable) { Ok(()) } else { Err(Errno::Access) }
    }

    pub(super) fn owns(self, inode: &Inode) -> bool {
        self.owns_all || inode.uid == self.uid
    }
}

/// Where a path leads: a name in a folder, and what has that name.
pub(super) struct Place {
    pub(super) folder: Ino,
    /// `.` for the root.
    pub(super) name: Vec<u8>,
    pub(super) found: Option<Ino>,
    /// The path ended in a slash.
    pub(super) wants_folder: bool,
}

impl Place {
    pub(super) fn is_dots(&self) -> bool {
        matches!(self.name.as_slice(), b"." | b"..")
    }
}

impl Tree {
    /// Follows an absolute path. Only its last name may be missing.
    pub(super) fn locate(&self, path: &[u8], last: Symlinks, user: User) -> Sys<Place> {
        if path.is_empty() {
            return Err(Errno::NotFound);
        } else if path.len() > PATH_BYTES {
            return Err(Errno::NameTooLong);
        }
        let mut pending: Vec<&[u8]> = names(path).collect();
        let mut wants_folder = path.ends_with(b"/");
        let (mut folder, mut hops) = (self.get(ROOT)?, 0);
        loop {
            let name = pending.pop().unwrap_or(b".");
            let Content::Folder { entries, parent } = &folder.content else {
                return Err(Errno::NotDir);
            };
            user.check(folder, Access::Execute)?;
            let found = match name {
                b"." => Some(folder.number),
                b".." => Some(*parent),
                _ if name.len() > NAME_BYTES => return Err(Errno::NameTooLong),
                _ => entries.get(name).copied(),
            };
            let inode = found.map(|number| self.get(number)).transpose()?;
            match inode.map(|inode| &inode.content) {
                Some(Content::Symlink(target))
                    if last == Symlinks::Follow || !pending.is_empty() =>
                {
                    hops += 1;
                    if hops > SYMLINK_HOPS {
                        return Err(Errno::Loop);
                    }
                    wants_folder |= pending.is_empty() && target.as_bytes().ends_with(b"/");
                    pending.extend(names(target.as_bytes()));
                    if target.is_absolute() {
                        folder = self.get(ROOT)?;
                    }
                }
                _ if pending.is_empty() => {
                    let (folder, name) = (folder.number, name.to_vec());
                    return Ok(Place { folder, name, found, wants_folder });
                }
                _ => folder = inode.ok_or(Errno::NotFound)?,
            }
        }
    }

    /// What is at an absolute path.
    pub(super) fn find(&self, path: &[u8], last: Symlinks, user: User) -> Sys<&Inode> {
        let last = if path.ends_with(b"/") { Symlinks::Follow } else { last };
        self.at(&self.locate(path, last, user)?)
    }

    pub(super) fn at(&self, place: &Place) -> Sys<&Inode> {
        let inode = self.get(place.found.ok_or(Errno::NotFound)?)?;
        if place.wants_folder && !inode.is_dir() { Err(Errno::NotDir) } else { Ok(inode) }
    }

    /// Whether the folder `number` is `ancestor` or lies below it.
    pub(super) fn is_within(&self, mut number: Ino, ancestor: Ino) -> bool {
        while number != ancestor {
            match self.get(number).map(|inode| &inode.content) {
                Ok(Content::Folder { parent, .. }) if number != ROOT => number = *parent,
                _ => return false,
            }
        }
        true
    }
}

/// A path's names, last first.
fn names(path: &[u8]) -> impl Iterator<Item = &[u8]> {
    path.rsplit(|byte| *byte == b'/').filter(|name| !name.is_empty())
}
