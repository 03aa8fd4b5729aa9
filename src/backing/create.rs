//! Calls that make a new name.

use std::io;
use std::path::Path;
use std::sync::Arc;

use rustix::fs::{self, FileType, Mode, OFlags};

use super::files::real_flags;
use super::nodes::Sighting;
use super::{Backing, Caller, Entry, Handle, Name, NodeId, Opener};
use crate::sys::attrs::{self, DEFAULT_ACL};
use crate::sys::{self, Dir, Errno, ErrorExt, creds};

/// What to make. Modes are as the caller gave them, before the umask.
#[derive(Clone, Copy)]
pub enum New<'a> {
    Directory { mode: u32, umask: u32 },
    Node { mode: u32, umask: u32, rdev: u32 },
    Symlink { target: &'a Path },
    Link { to: NodeId },
}

impl Backing {
    pub fn make(&self, caller: &Caller, at: &Name<'_>, new: New<'_>) -> io::Result<Entry> {
        let (dir, name) = (&at.dir, at.name);
        let made = creds::acting_as(caller.user, || match new {
            New::Directory { mode, umask } => dir.mkdir(name, masked(dir, mode, umask)?),
            New::Node { mode, umask, rdev } => {
                let permissions = Mode::from_raw_mode(masked(dir, mode, umask)?);
                Ok(fs::mknodat(dir, name, FileType::from_raw_mode(mode), permissions, rdev.into())?)
            }
            New::Symlink { target } => Ok(fs::symlinkat(target, dir, name)?),
            New::Link { to } => sys::link(self.pin_for_change(to)?, dir, name),
        });
        caller.once(made, Errno::EXIST)?;
        crate::fault::step("create.reply")?;
        let created = !matches!(new, New::Link { .. });
        self.nodes.remember(Sighting { created, ..sighting(at) }, dir.pin(name)?)
    }

    /// Makes and opens a regular file. With `O_TMPFILE` in `flags`, the name in `at` is `.`.
    pub fn create(
        &self,
        caller: &Caller,
        opener: Opener,
        at: &Name<'_>,
        (mode, umask): (u32, u32),
        flags: OFlags,
    ) -> io::Result<(Entry, Arc<Handle>)> {
        if let Ok(handle) = self.handles.get(caller.request) {
            return Ok((self.nodes.remember(sighting(at), handle.file()?)?, handle));
        }
        let kept = real_flags(flags);
        // Never opening an existing file here keeps `O_TRUNC` from going round the guard.
        let how = if flags.contains(OFlags::TMPFILE) {
            OFlags::TMPFILE
        } else {
            OFlags::CREATE | OFlags::EXCL
        };
        let mode = masked(&at.dir, mode, umask)?;
        let file =
            match creds::acting_as(caller.user, || at.dir.open_name(at.name, kept | how, mode)) {
                Err(error) if error.is(Errno::EXIST) => {
                    if caller.resent && at.dir.stat(at.name)?.size == 0 {
                        at.dir.open_file(at.name, kept)?
                    } else if flags.contains(OFlags::EXCL) {
                        return Err(error);
                    } else {
                        // A restore took the name since the lookup. This makes the kernel look again.
                        return Err(Errno::STALE.into());
                    }
                }
                opened => opened?.into(),
            };
        crate::fault::step("create.reply")?;
        let entry = self.nodes.remember(
            Sighting { created: true, creator: Some(opener.tag), ..sighting(at) },
            &file,
        )?;
        let handle = self.handles.add(caller, opener, entry.node, kept, file)?;
        Ok((entry, handle))
    }
}

fn sighting<'a>(at: &'a Name<'_>) -> Sighting<'a> {
    let name = Some(at.name).filter(|&name| name != ".");
    Sighting {
        parent: at.parent,
        dir: &at.dir,
        name,
        in_annex: false,
        created: false,
        creator: None,
    }
}

impl Caller {
    /// Forgives the error that a call gets when the last worker has already made it. The kernel
    /// checked the call's conditions and still holds its locks, so nothing else explains one.
    pub fn once(&self, result: io::Result<()>, done_already: Errno) -> io::Result<()> {
        match result {
            Err(error) if self.resent && error.is(done_already) => Ok(()),
            result => result,
        }
    }
}

/// The worker's own umask is zero. A default ACL takes the place of the caller's.
fn masked(dir: &Dir, mode: u32, umask: u32) -> io::Result<u32> {
    let applies = mode & umask != 0 && attrs::find_xattr(dir, DEFAULT_ACL)?.is_none();
    Ok(mode & 0o7777 & if applies { !umask } else { !0 })
}
