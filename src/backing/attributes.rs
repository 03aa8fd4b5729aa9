//! Calls that read or change an inode's attributes.

use std::ffi::OsStr;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::sync::atomic::Ordering::Relaxed;

use rustix::fs::OFlags;

use super::{Backing, Caller, HandleId, NodeAttr, NodeId, ROOT};
use crate::sys::attrs::{self, ACCESS_ACL, DEFAULT_ACL, SetTime};
use crate::sys::{self, Errno, ErrorExt, Stat, proc};

const SET_UID: u32 = 0o4000;
const SET_GID: u32 = 0o2000;
const GROUP_EXECUTE: u32 = 0o010;

#[derive(Default, PartialEq)]
pub struct Changes {
    pub mode: Option<u32>,
    pub uid: Option<u32>,
    pub gid: Option<u32>,
    pub size: Option<u64>,
    pub atime: SetTime,
    pub mtime: SetTime,
    pub drop_set_id: bool,
}

impl Backing {
    pub fn change(
        &self,
        node: NodeId,
        handle: Option<HandleId>,
        changes: &Changes,
    ) -> io::Result<NodeAttr> {
        let fd = self.pin_for_change(node)?;
        // An empty change is all that the kernel sends before an unprivileged passthrough write.
        if changes.drop_set_id || *changes == Changes::default() {
            drop_set_id(&fd)?;
        }
        let new_owner = changes.uid.is_some() || changes.gid.is_some();
        if new_owner {
            attrs::chown(&fd, changes.uid, changes.gid)?;
        }
        if let Some(uid) = changes.uid.filter(|_| node == ROOT && self.hidden_is_inside) {
            // The way into the quarantine with nothing mounted passes to DIR's new owner.
            let _ = self.opened_top.map(|_| attrs::let_read(&self.hidden.dir, uid));
        }
        if let Some(mode) = changes.mode {
            attrs::chmod(&fd, mode & 0o7777)?;
        }
        if let Some(size) = changes.size {
            match handle {
                Some(handle) => self.handles.get(handle)?.file()?.set_len(size)?,
                None => sys::reopen(&fd, OFlags::WRONLY)?.set_len(size)?,
            }
        }
        if (changes.atime, changes.mtime) != (SetTime::Keep, SetTime::Keep) {
            attrs::set_times(&fd, changes.atime, changes.mtime)?;
        }
        let entry = self.stat(node)?;
        if entry.stat.is_dir() && (new_owner || changes.mode.is_some()) {
            self.permission_changes.fetch_add(1, Relaxed);
        }
        Ok(entry)
    }

    pub fn get_xattr(&self, node: NodeId, name: &OsStr) -> io::Result<Vec<u8>> {
        if Some(node) == self.opened_top && name == ACCESS_ACL {
            return Err(Errno::NODATA.into());
        }
        // The kernel asks for `security.capability` before a file's first write.
        let value = match self.handles.on_node(node).first().and_then(|handle| handle.file().ok()) {
            Some(file) => attrs::get_xattr_of_open(file, name),
            None => attrs::get_xattr(self.pin(node)?, name),
        };
        // On a filesystem without ACLs, any other answer fails the kernel's permission check.
        let is_acl = name == ACCESS_ACL || name == DEFAULT_ACL;
        value.map_err(
            |error| if is_acl && error.is(Errno::NOTSUP) { Errno::NODATA.into() } else { error },
        )
    }

    /// The names that the caller may see, each ended by a NUL.
    pub fn list_xattrs(&self, caller: &Caller, node: NodeId) -> io::Result<Vec<u8>> {
        let names = attrs::list_xattrs(self.pin(node)?)?;
        let visible = |name: &&[u8]| caller.user.uid == 0 || !name.starts_with(b"trusted.");
        let names = names.iter().map(|name| name.as_bytes()).filter(visible);
        Ok(names.flat_map(|name| name.iter().copied().chain([0])).collect())
    }

    pub fn set_xattr(
        &self,
        caller: &Caller,
        node: NodeId,
        name: &OsStr,
        value: &[u8],
        flags: u32,
    ) -> io::Result<()> {
        let fd = self.pin_for_change(node)?;
        let set = caller.act(|| attrs::set_xattr(&fd, name, value, flags));
        caller.once(set, Errno::EXIST)?;
        if name == ACCESS_ACL {
            self.permission_changes.fetch_add(1, Relaxed);
            // As with chmod, someone outside the file's group cannot keep its set-group-id bit.
            let (stat, user) = (Stat::of(&fd)?, caller.user);
            let member = || {
                user.uid == 0
                    || user.gid == stat.gid
                    || proc::groups(caller.thread).contains(&stat.gid)
            };
            if stat.mode & SET_GID != 0 && !member() {
                attrs::chmod(&fd, stat.mode & !SET_GID)?;
            }
        }
        Ok(())
    }

    pub fn remove_xattr(&self, caller: &Caller, node: NodeId, name: &OsStr) -> io::Result<()> {
        caller.once(attrs::remove_xattr(self.pin_for_change(node)?, name), Errno::NODATA)?;
        self.permission_changes.fetch_add(u64::from(name == ACCESS_ACL), Relaxed);
        Ok(())
    }
}

/// The worker's own writes keep set-id bits, so it clears them for callers whose writes would not.
pub(super) fn drop_set_id(fd: impl AsFd) -> io::Result<()> {
    let stat = Stat::of(&fd)?;
    let bits = if stat.mode & GROUP_EXECUTE == 0 { SET_UID } else { SET_UID | SET_GID };
    if stat.is_dir() || stat.mode & bits == 0 {
        return Ok(());
    }
    attrs::chmod(fd, stat.mode & !bits)
}
