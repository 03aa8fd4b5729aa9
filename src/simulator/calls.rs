//! The kernel's part: a process's system calls become requests, which outlive a worker.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::path::Path;

use rustix::fs::{OFlags, RenameFlags};
use serde_json::Value;

use super::host::{Host, Worker};
use super::processes::Process;
use crate::admin::{Answer, Command};
use crate::backing::{Caller, Changes, HandleId, New, NodeAttr, NodeId, ROOT};
use crate::policy::Op;
use crate::recovery::triggers;
use crate::sys::{self, ErrorExt, Stat, creds};

/// A process on a host.
pub struct Program<'a> {
    pub host: &'a Host,
    pub process: &'a Process,
}

pub struct OpenFile {
    pub ino: u64,
    handle: HandleId,
    /// What the process table shows for it.
    real: File,
}

impl Program<'_> {
    fn request<T>(&self, call: impl Fn(&Worker, &Caller) -> io::Result<T>) -> io::Result<T> {
        let (thread, request) = (self.process.pid, self.host.next_id().into());
        let mut caller = Caller { user: creds::me(), thread, request, resent: false };
        loop {
            match self.host.run(|worker| call(worker, &caller)) {
                Some(result) => return result,
                None => caller.resent = true,
            }
        }
    }

    /// The kernel counts each node that it is given, and forgets files when it likes.
    fn count(&self, attr: &NodeAttr) -> NodeId {
        if !attr.stat.is_dir() {
            *self.host.lookups.borrow_mut().entry(attr.node).or_default() += 1;
        }
        attr.node
    }

    fn look_up_in(&self, parent: NodeId, name: &OsStr) -> io::Result<NodeId> {
        let found = self
            .request(|it, caller| triggers::lookup(&it.volume, &it.gate, caller, (parent, name)));
        Ok(self.count(&found?))
    }

    pub fn look_up(&self, path: &Path) -> io::Result<NodeId> {
        path.iter().try_fold(ROOT, |parent, name| self.look_up_in(parent, name))
    }

    /// Its parent and its name, and its node if it exists.
    fn resolve<'a>(&self, path: &'a Path) -> io::Result<((NodeId, &'a OsStr), Option<NodeId>)> {
        let (parent, name) = sys::split(path);
        let parent = self.look_up(parent)?;
        Ok(((parent, name), sys::optional(self.look_up_in(parent, name))?))
    }

    fn require<'a>(&self, path: &'a Path) -> io::Result<(NodeId, &'a OsStr)> {
        let (at, node) = self.resolve(path)?;
        node.map(|_| at).ok_or(sys::Errno::NOENT.into())
    }

    pub fn mkdir(&self, path: &Path) -> io::Result<()> {
        let ((parent, name), None) = self.resolve(path)? else { return Ok(()) };
        let new = New::Directory { mode: 0o755, umask: 0 };
        self.request(|it, caller| it.volume.make(caller, parent, name, new)).map(drop)
    }

    /// For appending. It is made if it is absent.
    pub fn open(&self, path: &Path) -> io::Result<OpenFile> {
        let flags = OFlags::WRONLY | OFlags::APPEND;
        let handle = match self.resolve(path)? {
            (_, Some(node)) => {
                let open = |it: &Worker, caller: &_| {
                    triggers::open(&it.volume, &it.gate, caller, node, flags)
                };
                match self.request(open) {
                    Err(error) if error.is(sys::Errno::STALE) => return self.open(path),
                    opened => opened?,
                }
            }
            (at, None) => {
                let flags = flags | OFlags::CREATE;
                let (attr, handle) =
                    self.request(|it, caller| it.volume.create(caller, at, (0o644, 0), flags))?;
                self.count(&attr);
                handle
            }
        };
        let real = handle.file()?.try_clone()?;
        self.process.show(handle.id, &real);
        Ok(OpenFile { ino: Stat::of(&real)?.ino, handle: handle.id, real })
    }

    /// Appends a line, and syncs it.
    pub fn commit(&self, file: &OpenFile, line: &str) -> io::Result<()> {
        let (end, line) = (Stat::of(&file.real)?.size, format!("{line}\n"));
        self.request(|it, _| it.volume.write(file.handle, end, line.as_bytes(), false))?;
        self.request(|it, caller| it.volume.sync(caller, file.handle, true))
    }

    pub fn close(&self, file: OpenFile) -> io::Result<()> {
        self.process.hide(file.handle);
        let flushed = self.request(|it, caller| it.volume.flush(caller, file.handle));
        flushed.and(self.request(|it, _| it.volume.release(file.handle)))
    }

    /// Makes a file, or adds to it.
    pub fn write(&self, path: &Path, line: Option<&str>) -> io::Result<()> {
        let file = self.open(path)?;
        line.map_or(Ok(()), |line| self.commit(&file, line)).and(self.close(file))
    }

    pub fn remove(&self, path: &Path, op: Op) -> io::Result<()> {
        let (parent, name) = self.require(path)?;
        self.request(|it, caller| it.volume.remove(caller, parent, name, op))
    }

    pub fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let (from, (to, _)) = (self.require(from)?, self.resolve(to)?);
        self.request(|it, caller| it.volume.rename(caller, from, to, RenameFlags::empty()))
    }

    pub fn truncate(&self, path: &Path) -> io::Result<()> {
        let (node, changes) =
            (self.look_up(path)?, Changes { size: Some(0), ..Changes::default() });
        self.request(|it, caller| it.volume.change(caller, node, None, &changes)).map(drop)
    }
}

impl Host {
    /// Has the kernel forget the files that nobody has open.
    pub fn drop_caches(&self) {
        self.run(|Worker { volume, .. }| {
            let mut lookups = self.lookups.borrow_mut();
            let unused = lookups.extract_if(|&node, _| volume.backing.handles_on(node).is_empty());
            unused.for_each(|(node, count)| volume.forget(node, count));
        });
    }

    /// The result of an operator's command, unless any line of its answer has an error.
    pub fn command(&self, command: Command) -> io::Result<Value> {
        let mut lines = Vec::<Value>::new();
        let mut take = |line: &[u8]| {
            lines.push(serde_json::from_slice(line)?);
            Ok(())
        };
        let ran = self.run(|it| command.run(&it.volume, 0, &mut Answer(&mut take)).unwrap());
        if ran.is_none() {
            return Err(io::Error::other("the worker has died"));
        }
        let mut errors = lines.iter().flat_map(|line| [&line["error"], &line["item"]["error"]]);
        if let Some(error) = errors.find(|error| !error.is_null()) {
            return Err(io::Error::other(error.to_string()));
        }
        Ok(lines.last().map(|line| line["done"].clone()).unwrap_or_default())
    }
}
