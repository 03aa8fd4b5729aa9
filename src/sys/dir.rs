//! An open directory. Nothing reached through one follows a symlink or climbs with `..`.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read};
use std::mem::MaybeUninit;
use std::ops::ControlFlow;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use rustix::fs::{self, AtFlags, FileType, Mode, OFlags, RawDir, RenameFlags};

use super::{Errno, ErrorExt, Stat, optional};

#[derive(Clone, Debug)]
pub struct Dir(Arc<OwnedFd>);

impl AsFd for Dir {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl From<OwnedFd> for Dir {
    fn from(fd: OwnedFd) -> Self {
        Self(Arc::new(fd))
    }
}

/// A relative path's directory and last name.
pub fn split(path: &Path) -> (&Path, &OsStr) {
    let parent = path.parent().unwrap_or(Path::new(""));
    (parent, path.file_name().unwrap_or_default())
}

impl Dir {
    /// Opens a path that the operator gave. This alone follows symlinks.
    pub fn open(path: &Path) -> io::Result<Self> {
        let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
        Ok(fs::open(path, flags, Mode::empty())?.into())
    }

    pub fn open_name(&self, name: &OsStr, flags: OFlags, mode: u32) -> io::Result<OwnedFd> {
        let flags = flags | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        Ok(fs::openat(self, name, flags, Mode::from_raw_mode(mode))?)
    }

    /// Holds on to whatever has this name, without opening it for I/O.
    pub fn pin(&self, name: &OsStr) -> io::Result<OwnedFd> {
        self.open_name(name, OFlags::PATH, 0)
    }

    /// The directory at a relative path; the empty path is this one.
    pub fn subdir(&self, path: impl AsRef<Path>) -> io::Result<Self> {
        let flags = OFlags::PATH | OFlags::DIRECTORY;
        path.as_ref().components().try_fold(self.clone(), |dir, component| match component {
            Component::Normal(name) => Ok(dir.open_name(name, flags, 0)?.into()),
            _ => Err(Errno::INVAL.into()),
        })
    }

    pub fn stat(&self, path: impl AsRef<Path>) -> io::Result<Stat> {
        let (parent, name) = split(path.as_ref());
        Stat::at(self.subdir(parent)?, name)
    }

    pub fn find(&self, path: impl AsRef<Path>) -> io::Result<Option<Stat>> {
        optional(self.stat(path))
    }

    /// Opens a regular file. Anything else is refused unopened, since a FIFO would block.
    pub fn open_file(&self, path: impl AsRef<Path>, flags: OFlags) -> io::Result<File> {
        let (parent, name) = split(path.as_ref());
        let pinned = self.subdir(parent)?.pin(name)?;
        if !Stat::of(&pinned)?.is_file() {
            return Err(io::Error::other("not a regular file"));
        }
        super::reopen(pinned, flags)
    }

    /// Up to `limit` bytes from the start of a regular file.
    pub fn read(&self, path: impl AsRef<Path>, limit: u64) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        let file = self.open_file(path, OFlags::RDONLY)?;
        file.take(limit).read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    /// Makes a file that did not exist.
    pub fn create(&self, name: impl AsRef<OsStr>, mode: u32) -> io::Result<File> {
        let flags = OFlags::RDWR | OFlags::CREATE | OFlags::EXCL;
        Ok(self.open_name(name.as_ref(), flags, mode)?.into())
    }

    pub fn mkdir(&self, name: impl AsRef<OsStr>, mode: u32) -> io::Result<()> {
        Ok(fs::mkdirat(self, name.as_ref(), Mode::from_raw_mode(mode))?)
    }

    /// The directory with this name, made first if need be.
    pub fn ensure_dir(&self, name: impl AsRef<OsStr>, mode: u32) -> io::Result<Self> {
        match self.mkdir(&name, mode) {
            Err(error) if !error.is(Errno::EXIST) => Err(error),
            _ => self.subdir(name.as_ref()),
        }
    }

    pub fn unlink(&self, name: impl AsRef<OsStr>) -> io::Result<()> {
        Ok(fs::unlinkat(self, name.as_ref(), AtFlags::empty())?)
    }

    pub fn rmdir(&self, name: impl AsRef<OsStr>) -> io::Result<()> {
        Ok(fs::unlinkat(self, name.as_ref(), AtFlags::REMOVEDIR)?)
    }

    /// Unlinks a file or removes an empty directory.
    pub fn remove(&self, name: &OsStr, is_dir: bool) -> io::Result<()> {
        if is_dir { self.rmdir(name) } else { self.unlink(name) }
    }

    pub fn rename(
        &self,
        name: &OsStr,
        to: &Self,
        new: &OsStr,
        flags: RenameFlags,
    ) -> io::Result<()> {
        Ok(fs::renameat_with(self, name, to, new, flags)?)
    }

    /// Renames, or fails with `EEXIST` if the new name is taken.
    pub fn move_to(&self, name: &OsStr, to: &Self, new: &OsStr) -> io::Result<()> {
        match self.rename(name, to, new, RenameFlags::NOREPLACE) {
            // A filesystem without the flag. Our callers' locks cover the gap.
            Err(error) if error.is(Errno::INVAL) => match to.find(new)? {
                Some(_) => Err(Errno::EXIST.into()),
                None => self.rename(name, to, new, RenameFlags::empty()),
            },
            result => result,
        }
    }

    pub fn sync(&self) -> io::Result<()> {
        self.readable()?.sync_all()
    }

    fn readable(&self) -> io::Result<File> {
        Ok(self.open_name(OsStr::new("."), OFlags::RDONLY, 0)?.into())
    }

    /// Shows `visit` each name but `.` and `..`, and whether it is a directory, until it breaks.
    fn visit(&self, mut visit: impl FnMut(&OsStr, bool) -> ControlFlow<()>) -> io::Result<()> {
        let mut buffer = [MaybeUninit::uninit(); 16 * 1024];
        let mut entries = RawDir::new(self.readable()?, &mut buffer);
        while let Some(entry) = entries.next() {
            let entry = entry?;
            let name = OsStr::from_bytes(entry.file_name().to_bytes());
            let is_dir = match entry.file_type() {
                _ if name == "." || name == ".." => continue,
                FileType::Unknown => self.find(name)?.is_some_and(|stat| stat.is_dir()),
                kind => kind == FileType::Directory,
            };
            if visit(name, is_dir).is_break() {
                break;
            }
        }
        Ok(())
    }

    /// Every name, and whether it is a directory.
    pub fn list(&self) -> io::Result<Vec<(OsString, bool)>> {
        let mut names = Vec::new();
        self.visit(|name, is_dir| {
            names.push((name.to_owned(), is_dir));
            ControlFlow::Continue(())
        })?;
        Ok(names)
    }

    pub fn is_empty(&self) -> io::Result<bool> {
        let mut empty = true;
        self.visit(|_, _| {
            empty = false;
            ControlFlow::Break(())
        })?;
        Ok(empty)
    }

    /// Shows `visit` everything below, parents first, with its directory and its relative path.
    /// It returns whether to go into a directory. What vanishes meanwhile is passed over.
    pub fn walk(
        &self,
        mut visit: impl FnMut(&Self, &Path, bool) -> io::Result<bool>,
    ) -> io::Result<()> {
        // A queue of paths, so that no depth exhausts the stack or the descriptors.
        let mut pending = vec![PathBuf::new()];
        while let Some(path) = pending.pop() {
            let Some(dir) = optional(self.subdir(&path))? else {
                continue;
            };
            for (name, is_dir) in optional(dir.list())?.unwrap_or_default() {
                let child = path.join(name);
                if visit(&dir, &child, is_dir)? && is_dir {
                    pending.push(child);
                }
            }
        }
        Ok(())
    }
}
