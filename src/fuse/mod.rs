//! The adapter: each handler translates, makes one call, and replies. fuser's types stay here.
//!
//! Locks, `access` and `poll` have no handler, which leaves them to the kernel.

mod meter;
mod session;
mod translate;

use std::ffi::OsStr;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use fuser::{
    BsdFileFlags, CopyFileRangeFlags, FileHandle, INodeNo, KernelConfig, LockOwner, OpenFlags,
    Owner, RenameFlags, ReplyAttr, ReplyCreate, ReplyData, ReplyDirectory, ReplyEmpty, ReplyEntry,
    ReplyLseek, ReplyOpen, ReplyStatfs, ReplyWrite, ReplyXattr, Request, TimeOrNow, WriteFlags,
};
use rustix::fs::{FallocateFlags, OFlags};

use crate::backing::{Backing, Changes, New};
use crate::guard::Guard;
use crate::policy::Op;
use meter::Kind;
pub use meter::{Latency, Meter, Timed};
pub use session::{Server, Terms};
use translate::{Respond, caller, open_flags};

struct Adapter {
    guard: Arc<Guard>,
    meter: Arc<Meter>,
    terms: Terms,
}

impl Adapter {
    fn guard(&self, kind: Kind) -> &Guard {
        self.meter.count(kind);
        &self.guard
    }

    fn backing(&self, kind: Kind) -> &Backing {
        &self.guard(kind).backing
    }

    fn make(
        &self,
        kind: Kind,
        req: &Request,
        parent: INodeNo,
        name: &OsStr,
        new: New<'_>,
        reply: ReplyEntry,
    ) {
        let at = self.backing(kind).name(parent.0, name);
        reply.respond(at.and_then(|at| self.guard.make(&caller(req), &at, new)));
    }

    fn remove(
        &self,
        kind: Kind,
        req: &Request,
        parent: INodeNo,
        name: &OsStr,
        op: Op,
    ) -> io::Result<()> {
        let at = self.backing(kind).name(parent.0, name)?;
        self.meter.time(Timed::Delete, || self.guard.remove(&caller(req), &at, op))
    }
}

impl fuser::Filesystem for Adapter {
    fn init(&mut self, _: &Request, config: &mut KernelConfig) -> io::Result<()> {
        self.terms.ask_for(config);
        Ok(())
    }

    fn lookup(&self, req: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEntry) {
        reply.respond(self.guard(Kind::Lookup).lookup(&caller(req), parent.0, name));
    }

    fn forget(&self, _: &Request, node: INodeNo, lookups: u64) {
        let _ = self.backing(Kind::Forget).forget(node.0, lookups);
    }

    fn getattr(&self, _: &Request, node: INodeNo, _: Option<FileHandle>, reply: ReplyAttr) {
        reply.respond(self.guard(Kind::Getattr).stat(node.0));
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
        reply.respond(self.guard(Kind::Setattr).change(
            &caller(req),
            node.0,
            handle.map(|handle| handle.0),
            &changes,
        ));
    }

    fn readlink(&self, _: &Request, node: INodeNo, reply: ReplyData) {
        reply.respond(self.backing(Kind::Readlink).read_link(node.0));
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
        self.make(Kind::Mknod, req, parent, name, New::Node { mode, umask, rdev }, reply);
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
        self.make(Kind::Mkdir, req, parent, name, New::Directory { mode, umask }, reply);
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
        self.make(Kind::Symlink, req, parent, name, New::Symlink { target }, reply);
    }

    fn link(&self, req: &Request, node: INodeNo, parent: INodeNo, name: &OsStr, reply: ReplyEntry) {
        self.make(Kind::Link, req, parent, name, New::Link { to: node.0 }, reply);
    }

    fn unlink(&self, req: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        reply.respond(self.remove(Kind::Unlink, req, parent, name, Op::Unlink));
    }

    fn rmdir(&self, req: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        reply.respond(self.remove(Kind::Rmdir, req, parent, name, Op::Rmdir));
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
        let (backing, flags) =
            (self.backing(Kind::Rename), rustix::fs::RenameFlags::from_bits_retain(flags.bits()));
        reply.respond(backing.name(parent.0, name).and_then(|from| {
            self.guard.rename(&caller(req), &from, &backing.name(new_parent.0, new_name)?, flags)
        }));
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
        let at = self.backing(Kind::Create).name(parent.0, name);
        reply.respond(
            at.and_then(|at| {
                self.guard.create(&caller(req), &at, (mode, umask), open_flags(flags))
            }),
        );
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
        let (at, flags) = (
            self.backing(Kind::Tmpfile).name(parent.0, OsStr::new(".")),
            open_flags(flags) | OFlags::TMPFILE,
        );
        reply.respond(at.and_then(|at| self.guard.create(&caller(req), &at, (mode, umask), flags)));
    }

    fn open(&self, req: &Request, node: INodeNo, flags: OpenFlags, _: bool, reply: ReplyOpen) {
        reply.respond(self.guard(Kind::Open).open_file(
            &caller(req),
            node.0,
            open_flags(flags.0) - OFlags::DIRECTORY,
        ));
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
        reply.respond(self.backing(Kind::Read).read(handle.0, offset, size));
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
        let (guard, drop_set_id) =
            (self.guard(Kind::Write), flags.contains(WriteFlags::FUSE_WRITE_KILL_SUIDGID));
        reply.respond(
            guard.with_room(0, || guard.backing.write(handle.0, offset, bytes, drop_set_id)),
        );
    }

    fn flush(
        &self,
        req: &Request,
        _: INodeNo,
        handle: FileHandle,
        _: LockOwner,
        reply: ReplyEmpty,
    ) {
        reply.respond(self.guard(Kind::Flush).flush(&caller(req), handle.0));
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
        self.guard(Kind::Release).release(handle.0);
        reply.ok();
    }

    fn fsync(
        &self,
        req: &Request,
        _: INodeNo,
        handle: FileHandle,
        data_only: bool,
        reply: ReplyEmpty,
    ) {
        let handles = &self.backing(Kind::Fsync).handles;
        reply.respond(
            self.meter
                .time(Timed::Fsync, || handles.fsync(caller(req).request, handle.0, data_only)),
        );
    }

    fn opendir(&self, req: &Request, node: INodeNo, flags: OpenFlags, reply: ReplyOpen) {
        reply.respond(self.guard(Kind::Opendir).open_file(
            &caller(req),
            node.0,
            open_flags(flags.0) | OFlags::DIRECTORY,
        ));
    }

    fn readdir(
        &self,
        _: &Request,
        _: INodeNo,
        handle: FileHandle,
        offset: u64,
        mut reply: ReplyDirectory,
    ) {
        let add = |ino, next, kind, name: &OsStr| {
            reply.add(INodeNo(ino), next, translate::file_type(kind), name)
        };
        match self.backing(Kind::Readdir).read_dir(handle.0, offset, add) {
            Ok(()) => reply.ok(),
            Err(error) => reply.error(translate::errno(&error)),
        }
    }

    fn releasedir(
        &self,
        _: &Request,
        _: INodeNo,
        handle: FileHandle,
        _: OpenFlags,
        reply: ReplyEmpty,
    ) {
        self.guard(Kind::Releasedir).release(handle.0);
        reply.ok();
    }

    fn fsyncdir(
        &self,
        req: &Request,
        _: INodeNo,
        handle: FileHandle,
        data_only: bool,
        reply: ReplyEmpty,
    ) {
        reply.respond(self.guard(Kind::Fsyncdir).sync_directory(
            caller(req).request,
            handle.0,
            data_only,
        ));
    }

    fn statfs(&self, _: &Request, _: INodeNo, reply: ReplyStatfs) {
        reply.respond(
            rustix::fs::fstatvfs(&self.backing(Kind::Statfs).root).map_err(io::Error::from),
        );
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
        let guard = self.guard(Kind::Setxattr);
        reply.respond(guard.backing.set_xattr(&caller(req), node.0, name, value, flags as u32));
    }

    fn getxattr(&self, _: &Request, node: INodeNo, name: &OsStr, room: u32, reply: ReplyXattr) {
        reply.respond(
            self.backing(Kind::Getxattr).get_xattr(node.0, name).map(|value| (value, room)),
        );
    }

    fn listxattr(&self, req: &Request, node: INodeNo, room: u32, reply: ReplyXattr) {
        reply.respond(
            self.backing(Kind::Listxattr)
                .list_xattrs(&caller(req), node.0)
                .map(|names| (names, room)),
        );
    }

    fn removexattr(&self, req: &Request, node: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        reply.respond(self.backing(Kind::Removexattr).remove_xattr(&caller(req), node.0, name));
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
        reply.respond(self.guard(Kind::Fallocate).allocate(
            &caller(req),
            handle.0,
            mode,
            offset,
            length,
        ));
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
        reply.respond(self.backing(Kind::Lseek).seek(handle.0, offset, whence));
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
        let (guard, from, to) =
            (self.guard(Kind::CopyFileRange), (from.0, from_offset), (to.0, to_offset));
        reply.respond(
            guard.with_room(0, || guard.backing.copy_range(&caller(req), from, to, length)),
        );
    }
}
