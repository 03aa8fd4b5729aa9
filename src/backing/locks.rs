//! The locks of the mount's users, which are taken on the real files.
//!
//! Each owner has an open file of its own for each file that it locks. The supervisor keeps that
//! open too, so the locks stand while there is no worker. Shared memory says what they are, so
//! they are taken again if the supervisor has died as well.
//!
//! Each change is made on the real file first, and may be made twice: a request is sent again
//! unless it was answered.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

use dashmap::DashMap;
use rustc_hash::{FxBuildHasher, FxHashMap};
use rustix::fs::OFlags;
use serde::{Deserialize, Serialize};

use super::ranges::LockedRanges;
use super::{FdStore, Handle, HandleId, Handles, NodeId};
use crate::memory::{Memory, Region, Table};
use crate::sys::lock::{self, Conflict, Mode, Range};
use crate::sys::{self, Errno, ErrorExt, Stat, proc};

/// Whether a descriptor in the [`FdStore`] carries locks. The others have a handle's number, which
/// is a request's id and so is even.
pub fn carries_locks(key: u64) -> bool {
    key % 2 == 1
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum LockOwner {
    /// Of `fcntl` locks: a process, or for an OFD lock an open file. The kernel does not say which.
    Fcntl(u64),
    Flock(HandleId),
}

impl LockOwner {
    fn competes_with(self, other: Self) -> bool {
        self != other && std::mem::discriminant(&self) == std::mem::discriminant(&other)
    }

    fn set(self, file: impl AsFd, range: Range, mode: Option<Mode>) -> io::Result<()> {
        match self {
            Self::Fcntl(_) => lock::set_range(file, range, mode),
            Self::Flock(_) => lock::set_flock(file, mode),
        }
    }
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct LockRequest {
    pub id: u64,
    pub node: NodeId,
    pub handle: HandleId,
    pub owner: LockOwner,
    pub pid: u32,
    pub range: Range,
    /// `None` unlocks.
    pub mode: Option<Mode>,
}

/// What one owner holds on one file.
#[derive(Clone, Serialize, Deserialize)]
struct Record {
    node: NodeId,
    owner: LockOwner,
    /// The one that it last locked through.
    handle: HandleId,
    pid: u32,
    /// Whose share of the descriptors it counts against.
    uid: u32,
    /// Whether its own file is open for writing, as an exclusive range needs.
    writes: bool,
    /// That process has closed `handle` since, so the last close may have come.
    was_closed: bool,
    ranges: LockedRanges,
}

impl Record {
    fn conflict(&self, request: &LockRequest) -> Option<Conflict> {
        let mode = request.mode.filter(|_| self.owner.competes_with(request.owner))?;
        let (range, mode) = self.ranges.conflict(request.range, mode)?;
        Some(Conflict { range, mode, pid: self.pid })
    }

    /// A new open file that has these locks.
    fn take(&self, handle: &Handle) -> io::Result<File> {
        let access = if self.writes { OFlags::RDWR } else { OFlags::RDONLY };
        // The file's permissions may no longer allow what its handle was opened for.
        let file = match sys::reopen(handle.file()?, access) {
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                handle.file()?.try_clone()?
            }
            file => file?,
        };
        for (range, mode) in self.ranges.iter() {
            self.owner.set(&file, range, Some(mode))?;
        }
        Ok(file)
    }
}

struct Holder {
    /// Its name in shared memory and in the [`FdStore`].
    key: u64,
    record: Record,
    file: File,
}

pub struct Locks {
    saved: Table<Record>,
    by_node: DashMap<NodeId, Vec<Holder>, FxBuildHasher>,
    /// `None` when nothing is mounted.
    fd_store: Option<Arc<dyn FdStore>>,
}

impl Locks {
    pub(super) fn new(memory: &Memory, fd_store: Option<Arc<dyn FdStore>>) -> io::Result<Self> {
        Ok(Self { saved: memory.table(Region::Locks)?, by_node: DashMap::default(), fd_store })
    }

    /// Takes over the last worker's locks, with the files that the supervisor has `kept`.
    pub fn resume(&self, handles: &Handles, mut kept: FxHashMap<u64, OwnedFd>) {
        let records = self.saved.entries();
        for (key, file) in kept.extract_if(|key, _| !self.saved.contains(*key)) {
            let _ = (lock::set_range(&file, Range::WHOLE, None), lock::set_flock(&file, None));
            self.fd_store.iter().for_each(|store| store.release(key));
        }
        for (key, record) in records {
            let take_again = || {
                // Only a handle that writes is sure to open for writing.
                let open = handles.on_node(record.node);
                let handle = open.iter().max_by_key(|it| it.info.writes()).ok_or(Errno::BADF)?;
                let file = record.take(handle).or_else(|error| {
                    let (pid, node) = (record.pid, record.node);
                    log::error!(
                        "the lock of pid {pid} on inode {node} now holds only on the mount: {error}"
                    );
                    Record { ranges: LockedRanges::default(), ..record.clone() }.take(handle)
                })?;
                self.keep(key, &file);
                io::Result::Ok(file)
            };
            match kept.remove(&key).map_or_else(take_again, |file| Ok(file.into())) {
                Ok(file) => {
                    handles.budget.take(record.uid);
                    self.by_node.entry(record.node).or_default().push(Holder { key, record, file });
                }
                Err(_) => drop(self.saved.remove(key)),
            }
        }
    }

    /// Gives a new supervisor what the last one had in its [`FdStore`].
    pub fn store_again(&self) {
        for holders in &self.by_node {
            holders.iter().for_each(|holder| self.keep(holder.key, &holder.file));
        }
    }

    fn keep(&self, key: u64, file: &File) {
        if let (Some(store), Ok(())) = (&self.fd_store, crate::fault::step("locks.keep")) {
            store.keep(key, file.as_fd());
        }
    }

    /// Locks or unlocks, and fails with `EAGAIN` on a conflict.
    pub fn set(&self, handles: &Handles, request: &LockRequest) -> io::Result<()> {
        let handle = handles.get(request.handle)?;
        let mut holders = self.by_node.entry(request.node).or_default();
        let is_free = holders.iter().all(|it| it.record.conflict(request).is_none());
        let index = match holders.iter().position(|it| it.record.owner == request.owner) {
            Some(index) => index,
            None if request.mode.is_none() => return Ok(()),
            None if !is_free => return Err(Errno::AGAIN.into()),
            None => {
                holders.push(self.add_holder(handles, &handle, request)?);
                holders.len() - 1
            }
        };
        let holder = &mut holders[index];
        let changed = match is_free {
            true => self.change(holder, &handle, request),
            false => Err(Errno::AGAIN.into()),
        };
        // flock gives up a lock that it cannot convert, or two that wait to would deadlock.
        if changed.is_err()
            && matches!(request.owner, LockOwner::Flock(_))
            && !holder.record.ranges.is_empty()
        {
            self.change(holder, &handle, &LockRequest { mode: None, ..*request })?;
        }
        changed
    }

    fn add_holder(
        &self,
        handles: &Handles,
        handle: &Handle,
        request: &LockRequest,
    ) -> io::Result<Holder> {
        let &LockRequest { id, node, owner, pid, .. } = request;
        let (key, uid) = (id | 1, handle.info.opener.user.uid);
        let is_owner = || handle.file().and_then(Stat::of).is_ok_and(|stat| stat.uid == uid);
        handles.budget.admit(uid, is_owner).map_err(|_| Errno::NOLCK)?;
        let (writes, ranges) = (handle.info.writes(), LockedRanges::default());
        let record =
            Record { node, owner, handle: handle.id, pid, uid, writes, was_closed: false, ranges };
        let file = record.take(handle)?;
        self.saved.insert(key, record.clone())?;
        self.keep(key, &file);
        handles.budget.take(uid);
        Ok(Holder { key, record, file })
    }

    fn change(
        &self,
        holder: &mut Holder,
        handle: &Handle,
        request: &LockRequest,
    ) -> io::Result<()> {
        let Holder { key, record, file } = holder;
        if handle.info.writes() && !record.writes {
            // Its locks so far are shared ones, so both files can have them for a moment.
            let wider = Record { writes: true, ..record.clone() }.take(handle)?;
            self.keep(*key, &wider);
            let _ = record.owner.set(std::mem::replace(file, wider), Range::WHOLE, None);
            record.writes = true;
            self.saved.insert(*key, record.clone())?;
        }
        record.owner.set(file, request.range, request.mode)?;
        record.ranges.set(request.range, request.mode);
        if request.mode.is_some() {
            record.was_closed &= record.handle == handle.id;
            (record.handle, record.pid) = (handle.id, request.pid);
        }
        self.saved.insert(*key, record.clone())
    }

    /// `F_GETLK`.
    pub fn test(&self, handles: &Handles, request: &LockRequest) -> io::Result<Option<Conflict>> {
        let (handle, holders) = (handles.get(request.handle)?, self.by_node.get(&request.node));
        let holders = holders.as_deref().map_or(&[][..], Vec::as_slice);
        // The real file would not name the process.
        let on_mount = holders.iter().find_map(|it| it.record.conflict(request));
        let (None, Some(mode)) = (on_mount, request.mode) else { return Ok(on_mount) };
        let own = holders.iter().find(|it| it.record.owner == request.owner);
        lock::test_range(own.map_or(handle.file(), |it| Ok(&it.file))?, request.range, mode)
    }

    /// The users of the mount that are in a request's way, each with its process.
    pub fn blockers(&self, request: &LockRequest) -> Vec<(LockOwner, u32)> {
        let Some(holders) = self.by_node.get(&request.node) else { return Vec::new() };
        let blocker = |it: &Holder| Some((it.record.owner, it.record.conflict(request)?.pid));
        holders.iter().filter_map(blocker).collect()
    }

    /// Whether a request's outcome would change if an open file has been closed for good, and the
    /// news is still on its way. A new open file can even have the owner's id of the closed one.
    pub fn hangs_on_a_close(&self, request: &LockRequest, may_wait: bool) -> bool {
        let matters = |Holder { record, .. }: &Holder| {
            let is_own = record.owner == request.owner && !record.ranges.is_empty();
            record.was_closed
                && record.handle != request.handle
                && (is_own || (!may_wait && record.conflict(request).is_some()))
        };
        self.by_node.get(&request.node).is_some_and(|holders| holders.iter().any(matters))
    }

    /// A process has closed a descriptor, which ends its POSIX locks on that file. Returns whether
    /// anything was unlocked.
    pub fn close(
        &self,
        handles: &Handles,
        (node, handle): (NodeId, HandleId),
        owner: u64,
        thread: u32,
    ) -> bool {
        self.end_holders(handles, node, |key, record| {
            // A child's close cannot be the last while the locker has the file.
            let may_be_locker = || record.pid == 0 || proc::has_thread(record.pid, thread);
            if record.handle == handle && !record.was_closed && may_be_locker() {
                record.was_closed = true;
                let _ = self.saved.insert(key, record.clone());
            }
            record.owner == LockOwner::Fcntl(owner)
        })
    }

    /// The same for the last descriptor of an open file, and its flock and OFD locks.
    pub fn release(&self, handles: &Handles, node: NodeId, handle: HandleId) -> bool {
        self.end_holders(handles, node, |_, record| record.handle == handle)
    }

    fn end_holders(
        &self,
        handles: &Handles,
        node: NodeId,
        mut has_ended: impl FnMut(u64, &mut Record) -> bool,
    ) -> bool {
        let mut has_unlocked = false;
        self.by_node.remove_if_mut(&node, |_, holders| {
            for Holder { key, record, file } in
                holders.extract_if(.., |it| has_ended(it.key, &mut it.record))
            {
                // Closing it would not do, while the supervisor has it too.
                if let Err(error) = record.owner.set(&file, Range::WHOLE, None)
                    && !error.is(Errno::STALE)
                {
                    log::warn!("cannot unlock inode {node}: {error}");
                }
                self.saved.remove(key);
                self.fd_store.iter().for_each(|store| store.release(key));
                handles.budget.give_back(record.uid);
                has_unlocked |= !record.ranges.is_empty();
            }
            holders.is_empty()
        });
        has_unlocked
    }
}
