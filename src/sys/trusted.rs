//! The one place that says which symlinks outside DIR the guard may follow: root's, and its own
//! user's. Whoever owns a directory on the way could aim any other at anything.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{FileType, readlinkat};

use super::{Dir, Errno, Stat, creds};
use crate::text::escaped;

/// As many as the kernel follows in one path.
pub const MAX_SYMLINKS: usize = 40;

/// Opens an absolute path one name at a time, and returns where it led. It stops short of `mount`,
/// where the guard would wait for itself.
pub fn open(path: &Path, mount: Option<&Path>) -> io::Result<(Dir, PathBuf)> {
    let names = |path: &Path| path.iter().rev().map(OsStr::to_owned).collect::<Vec<OsString>>();
    let root = Dir::open(Path::new("/"))?;
    let (mut dir, mut reached) = (root.clone(), PathBuf::from("/"));
    let (mut pending, mut symlinks) = (names(path), 0);
    while let Some(name) = pending.pop() {
        let next = match name.as_bytes() {
            b"." => continue,
            b"/" => {
                (dir, reached) = (root.clone(), name.into());
                continue;
            }
            b".." => reached.parent().unwrap_or(&reached).to_owned(),
            _ => reached.join(&name),
        };
        if Some(&*next) == mount {
            return Err(io::Error::other("the way there leads through the guarded directory"));
        }
        let pinned = dir.pin(&name)?;
        let stat = Stat::of(&pinned)?;
        match stat.kind {
            FileType::Directory => (dir, reached) = (pinned.into(), next),
            FileType::Symlink if symlinks == MAX_SYMLINKS => return Err(Errno::LOOP.into()),
            FileType::Symlink if stat.uid == 0 || stat.uid == creds::me().uid => {
                let target = readlinkat(&pinned, "", Vec::new())?;
                pending.extend(names(Path::new(OsStr::from_bytes(target.as_bytes()))));
                symlinks += 1;
            }
            FileType::Symlink => {
                let why =
                    format!("{} is another user's symlink, and is not followed", escaped(&next));
                return Err(io::Error::other(why));
            }
            _ => return Err(Errno::NOTDIR.into()),
        }
    }
    Ok((dir, reached))
}

/// Opens a directory by a path that walguard resolved and stored. Its last name was no symlink
/// then, so one there now is refused, whoever owns it.
pub fn reopen(path: &Path) -> io::Result<(Dir, PathBuf)> {
    let Some((parent, name)) = path.parent().zip(path.file_name()) else { return open(path, None) };
    let (parent, reached) = open(parent, None)?;
    if parent.stat(name)?.kind == FileType::Symlink {
        return Err(io::Error::other("it is a symlink, and is not followed"));
    }
    Ok((parent.subdir(name)?.readable()?, reached.join(name)))
}

/// Has an open directory, and each clone of it, stand for another from now on.
pub fn redirect(dir: &Dir, to: &Dir) -> io::Result<()> {
    // SAFETY: the call takes integers. The descriptor stays open throughout, and keeps its owner.
    match unsafe { libc::dup3(to.as_fd().as_raw_fd(), dir.as_fd().as_raw_fd(), libc::O_CLOEXEC) } {
        -1 => Err(io::Error::last_os_error()),
        _ => Ok(()),
    }
}
