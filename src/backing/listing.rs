//! Reading an open directory.

use std::ffi::OsStr;
use std::io;
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;

use rustix::fs::{self, FileType, RawDir, SeekFrom};

use super::nodes::Origin;
use super::{Backing, HandleId, NodeAttr, ROOT};
use crate::sys::{Dir, ErrorExt};

/// A name in a listing that brings attributes along.
pub struct Listed<'a> {
    pub ino: u64,
    /// The offset of the next name.
    pub next: u64,
    pub kind: FileType,
    pub name: &'a OsStr,
    /// `None` for the dots, and for what cannot be looked up.
    pub entry: Option<NodeAttr>,
    /// Whether this spares the name a lookup of its own.
    pub may_cache_name: bool,
}

impl Backing {
    /// Gives `add` the inode number, next offset, type and name of each entry, until it is full.
    ///
    /// The offsets are the real filesystem's, so they still hold for the next worker.
    pub fn read_dir(
        &self,
        handle: HandleId,
        offset: u64,
        mut add: impl FnMut(u64, u64, FileType, &OsStr) -> bool,
    ) -> io::Result<()> {
        let handle = self.handles.get(handle)?;
        let dir = handle.file()?;
        fs::seek(dir, SeekFrom::Start(offset))?;
        let mut buffer = [MaybeUninit::uninit(); 8192];
        let mut entries = RawDir::new(dir, &mut buffer);
        while let Some(entry) = entries.next() {
            let entry = entry?;
            let name = OsStr::from_bytes(entry.file_name().to_bytes());
            if handle.info.node == ROOT && name == self.hidden.name {
                continue;
            }
            // fuser has no way to say "unknown".
            let kind = match entry.file_type() {
                FileType::Unknown if name == "." || name == ".." => FileType::Directory,
                FileType::Unknown => match fs::statat(dir, name, fs::AtFlags::SYMLINK_NOFOLLOW) {
                    Ok(stat) => FileType::from_raw_mode(stat.st_mode),
                    Err(_) => continue,
                },
                kind => kind,
            };
            if add(entry.ino(), entry.next_entry_cookie(), kind, name) {
                break;
            }
        }
        Ok(())
    }

    /// Like [`Self::read_dir`]. Each entry that `add` takes counts as one lookup of its node.
    pub fn read_dir_plus(
        &self,
        handle: HandleId,
        offset: u64,
        mut add: impl FnMut(Listed<'_>) -> bool,
    ) -> io::Result<()> {
        let parent = self.handles.get(handle)?.info.node;
        let (dir, is_hidden) = (Dir::from(self.pin(parent)?), self.is_hidden(parent));
        let mut has_added = false;
        let result = self.read_dir(handle, offset, |ino, next, kind, name| {
            let at = Origin { is_hidden, is_listed: true, ..Origin::new(parent, &dir, name) };
            let look_up = || dir.pin(name).and_then(|found| self.nodes.remember(at, found));
            let entry = match (name != "." && name != "..").then(look_up) {
                Some(Err(error)) if error.is_absent() => return false,
                found => found.and_then(Result::ok),
            };
            let node = entry.as_ref().map(|entry| entry.node);
            // Only a lookup says which of a file's names is in use.
            let may_cache_name = entry.as_ref().is_some_and(|entry| !entry.stat.has_other_names());
            let is_full = add(Listed { ino, next, kind, name, entry, may_cache_name });
            if let Some(node) = node.filter(|_| is_full) {
                self.forget(node, 1);
            }
            has_added |= !is_full;
            is_full
        });
        // What was counted must reach the kernel. Its next request meets the error again.
        if has_added { Ok(()) } else { result }
    }
}
