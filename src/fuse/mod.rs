//! The adapter: each handler translates, makes one call, and replies. fuser's types stay here.
//!
//! Locks, `access` and `poll` have no handler, which leaves them to the kernel.

mod bell;
mod meter;
mod session;
mod tempo;
mod translate;
mod turns;

use std::ffi::OsStr;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use fuser::{
    BsdFileFlags, CopyFileRangeFlags, FileHandle, Forget, INodeNo, KernelConfig, LockOwner,
    OpenFlags, Owner, RenameFlags, ReplyAttr, ReplyCreate, ReplyData, ReplyDirectory, ReplyEmpty,
    ReplyEntry, ReplyLseek, ReplyOpen, ReplyStatfs, ReplyWrite, ReplyXattr, Request, TimeOrNow,
    WriteFlags,
};
use rustix::fs::{FallocateFlags, OFlags};

use crate::backing::{Changes, New};
use crate::guard::Guard;
use crate::policy::Op;
use meter::Kind;
pub use meter::{Latency, Meter, Timed};
pub use session::{Server, Terms};
use translate::{Respond, caller, open_flags};
use turns::Turns;

struct Adapter {
    guard: Arc<Guard>,
    meter: Arc<Meter>,
    terms: Terms,
    turns: Turns,
}

impl Adapter {
    fn serve<T>(
        &self,
        kind: Kind,
        reply: impl Respond<T>,
        call: impl FnOnce(&Guard) -> io::Result<T>,
    ) {
        self.meter.count(kind);
        self.turns.take(|| call(&self.guard), |result| reply.respond(result));
    }

    fn make(
        &self,
        kind: Kind,
        req: &Request,
        at: (INodeNo, &OsStr),
        new: New<'_>,
        reply: ReplyEntry,
    ) {
        self.serve(kind, reply, |guard| {
            guard.make(&caller(req), &guard.backing.name(at.0.0, at.1)?, new)
        });
    }

    fn remove(&self, kind: Kind, req: &Request, at: (INodeNo, &OsStr), op: Op, reply: ReplyEmpty) {
        self.serve(kind, reply, |guard| {
            let at = guard.backing.name(at.0.0, at.1)?;
            self.meter.time(Timed::Delete, || guard.remove(&caller(req), &at, op))
        });
    }

    fn close(&self, kind: Kind, handle: FileHandle, reply: ReplyEmpty) {
        self.meter.count(kind);
        // The reply is part of the work: in it the kernel may free a deleted file's cached pages.
        let release = || {
            self.guard.release(handle.0);
            reply.ok();
        };
        if self.guard.backing.handles.get(handle.0).is_ok_and(|handle| handle.closes_quickly()) {
            self.turns.take_quickly(release);
        } else {
            self.turns.take(release, drop);
        }
    }
}

impl fuser::Filesystem for Adapter {
    fn init(&mut self, _: &Request, config: &mut KernelConfig) -> io::Result<()> {
        self.terms.ask_for(config);
        Ok(())
    }

    fn lookup(&self, req: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEntry) {
        self.serve(Kind::Lookup, reply, |guard| guard.lookup(&caller(req), parent.0, name));
    }

    fn forget(&self, _: &Request, node: INodeNo, lookups: u64) {
        self.meter.count(Kind::Forget);
        self.turns.take_quickly(|| self.guard.backing.forget(node.0, lookups));
    }

    fn batch_forget(&self, _: &Request, nodes: &[Forget]) {
        self.meter.count(Kind::Forget);
        let forget = |node: &Forget| self.guard.backing.forget(node.ino().0, node.nlookup());
        self.turns.take(|| nodes.iter().for_each(forget), drop);
    }

    fn getattr(&self, _: &Request, node: INodeNo, _: Option<FileHandle>, reply: ReplyAttr) {
        self.serve(Kind::Getattr, reply, |guard| guard.stat(node.0));
    }

    fn setattr(
        &self,
        req: &Request,
        node: INodeNo,
        mode: Option<u32>,
        uid: Option<u32>,
        gid: Option<u32>,
        size: Option<u64>,
        atime: Option<TimeOrNow>,
        mtime: Option<TimeOrNow>,
        _ctime: Option<SystemTime>,
        handle: Option<FileHandle>,
        _crtime: Option<SystemTime>,
        _chgtime: Option<SystemTime>,
        _bkuptime: Option<SystemTime>,
        _: Option<BsdFileFlags>,
        drop_set_id: bool,
        reply: ReplyAttr,
    ) {
        let (atime, mtime) = (translate::set_time(atime), translate::set_time(mtime));
        let changes = Changes { mode, uid, gid, size, atime, mtime, drop_set_id };
        let handle = handle.map(|handle| handle.0);
        self.serve(Kind::Setattr, reply, |guard| {
            guard.change(&caller(req), node.0, handle, &changes)
        });
    }

    fn readlink(&self, _: &Request, node: INodeNo, reply: ReplyData) {
        self.serve(Kind::Readlink, reply, |guard| guard.backing.read_link(node.0));
    }

    fn mknod(
        &self,
        req: &Request,
        parent: INodeNo,
        name: &OsStr,
        mode: u32,
        umask: u32,
        rdev: u32,
        _: Owner,
        reply: ReplyEntry,
    ) {
        self.make(Kind::Mknod, req, (parent, name), New::Node { mode, umask, rdev }, reply);
    }

    fn mkdir(
        &self,
        req: &Request,
        parent: INodeNo,
        name: &OsStr,
        mode: u32,
        umask: u32,
        _: Owner,
        reply: ReplyEntry,
    ) {
        self.make(Kind::Mkdir, req, (parent, name), New::Directory { mode, umask }, reply);
    }

    fn symlink(
        &self,
        req: &Request,
        parent: INodeNo,
        name: &OsStr,
        target: &Path,
        _: Owner,
        reply: ReplyEntry,
    ) {
        self.make(Kind::Symlink, req, (parent, name), New::Symlink { target }, reply);
    }

    fn link(&self, req: &Request, node: INodeNo, parent: INodeNo, name: &OsStr, reply: ReplyEntry) {
        self.make(Kind::Link, req, (parent, name), New::Link { to: node.0 }, reply);
    }

    fn unlink(&self, req: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        self.remove(Kind::Unlink, req, (parent, name), Op::Unlink, reply);
    }

    fn rmdir(&self, req: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        self.remove(Kind::Rmdir, req, (parent, name), Op::Rmdir, reply);
    }

    fn rename(
        &self,
        req: &Request,
        parent: INodeNo,
        name: &OsStr,
        new_parent: INodeNo,
        new_name: &OsStr,
        flags: RenameFlags,
        _: Option<Owner>,
        reply: ReplyEmpty,
    ) {
        let flags = rustix::fs::RenameFlags::from_bits_retain(flags.bits());
        self.serve(Kind::Rename, reply, |guard| {
            let from = guard.backing.name(parent.0, name)?;
            guard.rename(&caller(req), &from, &guard.backing.name(new_parent.0, new_name)?, flags)
        });
    }

    fn create(
        &self,
        req: &Request,
        parent: INodeNo,
        name: &OsStr,
        mode: u32,
        umask: u32,
        flags: i32,
        _: bool,
        _: Owner,
        reply: ReplyCreate,
    ) {
        self.serve(Kind::Create, reply, |guard| {
            let at = guard.backing.name(parent.0, name)?;
            guard.create(&caller(req), &at, (mode, umask), open_flags(flags))
        });
    }

    fn tmpfile(
        &self,
        req: &Request,
        parent: INodeNo,
        mode: u32,
        umask: u32,
        flags: i32,
        _: bool,
        _: Owner,
        reply: ReplyCreate,
    ) {
        self.serve(Kind::Tmpfile, reply, |guard| {
            let at = guard.backing.name(parent.0, OsStr::new("."))?;
            guard.create(&caller(req), &at, (mode, umask), open_flags(flags) | OFlags::TMPFILE)
        });
    }

    fn open(&self, req: &Request, node: INodeNo, flags: OpenFlags, _: bool, reply: ReplyOpen) {
        let flags = open_flags(flags.0) - OFlags::DIRECTORY;
        self.serve(Kind::Open, reply, |guard| guard.open_file(&caller(req), node.0, flags));
    }

    fn read(
        &self,
        _: &Request,
        _: INodeNo,
        handle: FileHandle,
        offset: u64,
        size: u32,
        _: OpenFlags,
        _: Option<LockOwner>,
        reply: ReplyData,
    ) {
        self.serve(Kind::Read, reply, |guard| guard.backing.read(handle.0, offset, size));
    }

    fn write(
        &self,
        _: &Request,
        _: INodeNo,
        handle: FileHandle,
        offset: u64,
        bytes: &[u8],
        flags: WriteFlags,
        _: OpenFlags,
        _: Option<LockOwner>,
        reply: ReplyWrite,
    ) {
        let drop_set_id = flags.contains(WriteFlags::FUSE_WRITE_KILL_SUIDGID);
        self.serve(Kind::Write, reply, |guard| {
            guard.with_room(0, || guard.backing.write(handle.0, offset, bytes, drop_set_id))
        });
    }

    fn flush(
        &self,
        req: &Request,
        _: INodeNo,
        handle: FileHandle,
        _: LockOwner,
        reply: ReplyEmpty,
    ) {
        self.serve(Kind::Flush, reply, |guard| guard.flush(&caller(req), handle.0));
    }

    fn release(
        &self,
        _: &Request,
        _: INodeNo,
        handle: FileHandle,
        _: OpenFlags,
        _: Option<LockOwner>,
        _: bool,
        reply: ReplyEmpty,
    ) {
        self.close(Kind::Release, handle, reply);
    }

    fn fsync(
        &self,
        req: &Request,
        _: INodeNo,
        handle: FileHandle,
        data_only: bool,
        reply: ReplyEmpty,
    ) {
        self.serve(Kind::Fsync, reply, |guard| {
            let sync = || guard.backing.handles.fsync(caller(req).request, handle.0, data_only);
            self.meter.time(Timed::Fsync, sync)
        });
    }

    fn opendir(&self, req: &Request, node: INodeNo, flags: OpenFlags, reply: ReplyOpen) {
        let flags = open_flags(flags.0) | OFlags::DIRECTORY;
        self.serve(Kind::Opendir, reply, |guard| guard.open_file(&caller(req), node.0, flags));
    }

    fn readdir(
        &self,
        _: &Request,
        _: INodeNo,
        handle: FileHandle,
        offset: u64,
        mut reply: ReplyDirectory,
    ) {
        self.meter.count(Kind::Readdir);
        let fill = || {
            let add = |ino, next, kind, name: &OsStr| {
                reply.add(INodeNo(ino), next, translate::file_type(kind), name)
            };
            (self.guard.backing.read_dir(handle.0, offset, add), reply)
        };
        self.turns.take(fill, |(result, reply)| reply.respond(result));
    }

    fn releasedir(
        &self,
        _: &Request,
        _: INodeNo,
        handle: FileHandle,
        _: OpenFlags,
        reply: ReplyEmpty,
    ) {
        self.close(Kind::Releasedir, handle, reply);
    }

    fn fsyncdir(
        &self,
        req: &Request,
        _: INodeNo,
        handle: FileHandle,
        data_only: bool,
        reply: ReplyEmpty,
    ) {
        self.serve(Kind::Fsyncdir, reply, |guard| {
            guard.sync_directory(caller(req).request, handle.0, data_only)
        });
    }

    fn statfs(&self, _: &Request, _: INodeNo, reply: ReplyStatfs) {
        self.serve(Kind::Statfs, reply, |guard| Ok(rustix::fs::fstatvfs(&guard.backing.root)?));
    }

    fn setxattr(
        &self,
        req: &Request,
        node: INodeNo,
        name: &OsStr,
        value: &[u8],
        flags: i32,
        _: u32,
        reply: ReplyEmpty,
    ) {
        self.serve(Kind::Setxattr, reply, |guard| {
            guard.backing.set_xattr(&caller(req), node.0, name, value, flags as u32)
        });
    }

    fn getxattr(&self, _: &Request, node: INodeNo, name: &OsStr, room: u32, reply: ReplyXattr) {
        self.serve(Kind::Getxattr, reply, |guard| {
            Ok((guard.backing.get_xattr(node.0, name)?, room))
        });
    }

    fn listxattr(&self, req: &Request, node: INodeNo, room: u32, reply: ReplyXattr) {
        self.serve(Kind::Listxattr, reply, |guard| {
            Ok((guard.backing.list_xattrs(&caller(req), node.0)?, room))
        });
    }

    fn removexattr(&self, req: &Request, node: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        self.serve(Kind::Removexattr, reply, |guard| {
            guard.backing.remove_xattr(&caller(req), node.0, name)
        });
    }

    fn fallocate(
        &self,
        req: &Request,
        _: INodeNo,
        handle: FileHandle,
        offset: u64,
        length: u64,
        mode: i32,
        reply: ReplyEmpty,
    ) {
        let mode = FallocateFlags::from_bits_retain(mode as u32);
        self.serve(Kind::Fallocate, reply, |guard| {
            guard.allocate(&caller(req), handle.0, mode, offset, length)
        });
    }

    fn lseek(
        &self,
        _: &Request,
        _: INodeNo,
        handle: FileHandle,
        offset: i64,
        whence: i32,
        reply: ReplyLseek,
    ) {
        self.serve(Kind::Lseek, reply, |guard| guard.backing.seek(handle.0, offset, whence));
    }

    fn copy_file_range(
        &self,
        req: &Request,
        _: INodeNo,
        from: FileHandle,
        from_offset: u64,
        _: INodeNo,
        to: FileHandle,
        to_offset: u64,
        length: u64,
        _: CopyFileRangeFlags,
        reply: ReplyWrite,
    ) {
        let (from, to) = ((from.0, from_offset), (to.0, to_offset));
        self.serve(Kind::CopyFileRange, reply, |guard| {
            guard.with_room(0, || guard.backing.copy_range(&caller(req), from, to, length))
        });
    }
}
