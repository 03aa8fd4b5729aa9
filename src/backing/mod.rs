//! A plain passthrough to the real directory. It knows nothing of policy.
//!
//! The mount has `default_permissions`, so the kernel has checked access before a call gets here.
//! Calls that destroy data are not here at all: the guard makes them, on a [`Name`].

mod attributes;
mod create;
mod files;
mod handles;
mod nodes;

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use std::time::Duration;

use rustix::fs::OFlags;

use crate::memory::Memory;
use crate::sys::creds::User;
use crate::sys::{self, Dir, Errno, Stat};
pub use attributes::Changes;
pub use create::New;
pub use handles::{Connection, Handle, HandleId, Handles, Keeper, Opener};
pub use nodes::{Entry, NodeId, ROOT};
use nodes::{Node, Nodes, Sighting};

/// How long the kernel may keep a name or attributes without asking again. It never keeps the
/// absence of a name, since rules and restores both depend on being asked.
pub const CACHE_TIME: Duration = Duration::from_secs(1);

/// Who made a request.
#[derive(Clone, Copy, Debug)]
pub struct Caller {
    pub user: User,
    /// Zero if the thread is in a pid namespace that we cannot see.
    pub thread: u32,
    pub request: u64,
    /// A worker read this request and died, perhaps after carrying it out.
    pub resent: bool,
}

/// A second tree, shown read-only under a name in the root that no listing includes.
pub struct Annex {
    pub name: &'static str,
    pub dir: Dir,
}

/// A name in a directory outside the annex, whether or not anything has it.
pub struct Name<'a> {
    pub parent: NodeId,
    pub dir: Dir,
    pub name: &'a OsStr,
}

pub struct Backing {
    pub root: Dir,
    pub handles: Handles,
    nodes: Nodes,
    annex: Annex,
    /// The annex is a subdirectory of the real root, and so adds to its link count.
    annex_inside: bool,
    permission_changes: AtomicU64,
}

impl Backing {
    /// `connection` is `None` when nothing is mounted.
    pub fn new(
        memory: &Memory,
        root: Dir,
        annex: Annex,
        connection: Option<Connection>,
    ) -> io::Result<Self> {
        Ok(Self {
            nodes: Nodes::open(memory, root.clone())?,
            handles: Handles::new(memory, connection)?,
            annex_inside: root.find(annex.name)?.is_some_and(|stat| stat.is_dir()),
            permission_changes: AtomicU64::new(0),
            root,
            annex,
        })
    }

    /// Takes over the open files of a dead worker. See [`Keeper`] for `failed`.
    pub fn resume(&self, failed: &[(HandleId, i32)]) -> io::Result<()> {
        self.handles.resume(failed, |node, flags| self.open_real(node, flags))
    }

    pub fn node_of(&self, ino: u64) -> NodeId {
        self.nodes.id(ino)
    }

    pub fn path(&self, node: NodeId) -> io::Result<PathBuf> {
        self.nodes.path(node)
    }

    /// Grows whenever a directory's path may have come to stand for other permissions.
    pub fn permission_changes(&self) -> u64 {
        self.permission_changes.load(Relaxed)
    }

    pub fn name<'a>(&self, parent: NodeId, name: &'a OsStr) -> io::Result<Name<'a>> {
        let dir = match parent {
            ROOT if name == self.annex.name => return Err(Errno::ROFS.into()),
            ROOT => self.root.clone(),
            _ => self.pin_for_change(parent)?.into(),
        };
        Ok(Name { parent, dir, name })
    }

    pub fn lookup(&self, parent: NodeId, name: &OsStr) -> io::Result<Entry> {
        let node = self.nodes.get(parent)?;
        let dir = match parent {
            ROOT => self.root.clone(),
            _ => self.find(parent, &node, OFlags::PATH)?.into(),
        };
        let mut at = Sighting {
            parent,
            dir: &dir,
            name: Some(name),
            in_annex: node.in_annex,
            created: false,
            creator: None,
        };
        if parent == ROOT && name == self.annex.name {
            at.in_annex = true;
            return self.nodes.remember(at, &self.annex.dir);
        }
        self.nodes.remember(at, dir.pin(name)?)
    }

    pub fn forget(&self, node: NodeId, lookups: u64) {
        // It fails only for want of memory, and then the node just stays.
        let _ = self.nodes.forget(node, lookups);
    }

    /// Notes that an inode has a new name, or with `None` that it has lost one.
    pub fn moved(&self, ino: u64, is_dir: bool, to: Option<&Name<'_>>) -> io::Result<()> {
        if is_dir {
            self.permission_changes.fetch_add(1, Relaxed);
        }
        self.nodes.set_place(ino, to.map(|to| (to.parent, to.name)))
    }

    pub fn stat(&self, id: NodeId) -> io::Result<Entry> {
        let node = self.nodes.get(id)?;
        let stat = if id == ROOT {
            let stat = Stat::of(&self.root)?;
            // btrfs gives every directory one link.
            Stat { nlink: stat.nlink - u32::from(self.annex_inside && stat.nlink > 2), ..stat }
        } else {
            Stat::of(self.find(id, &node, OFlags::PATH)?)?
        };
        let named = id == ROOT || node.place.is_some();
        Ok(Entry { node: id, generation: node.generation, in_annex: node.in_annex, named, stat })
    }

    pub fn creator(&self, id: NodeId) -> Option<u64> {
        self.nodes.get(id).ok()?.creator
    }

    /// Whether the kernel knows the node by a name that has not been deleted.
    pub fn is_named(&self, id: NodeId) -> bool {
        self.nodes.get(id).is_ok_and(|node| node.place.is_some())
    }

    pub fn knows(&self, id: NodeId) -> bool {
        self.nodes.get(id).is_ok()
    }

    pub fn read_link(&self, node: NodeId) -> io::Result<Vec<u8>> {
        Ok(rustix::fs::readlinkat(self.pin(node)?, "", Vec::new())?.into_bytes())
    }

    fn pin(&self, id: NodeId) -> io::Result<OwnedFd> {
        self.find(id, &self.nodes.get(id)?, OFlags::PATH)
    }

    pub fn pin_for_change(&self, id: NodeId) -> io::Result<OwnedFd> {
        match self.nodes.get(id)? {
            node if node.in_annex => Err(Errno::ROFS.into()),
            node => self.find(id, &node, OFlags::PATH),
        }
    }

    fn open_real(&self, id: NodeId, flags: OFlags) -> io::Result<File> {
        match self.nodes.get(id)? {
            node if node.in_annex && flags.intersects(OFlags::WRONLY | OFlags::RDWR) => {
                Err(Errno::ROFS.into())
            }
            node => Ok(self.find(id, &node, flags)?.into()),
        }
    }

    fn find(&self, id: NodeId, node: &Node, flags: OFlags) -> io::Result<OwnedFd> {
        let reopen = |fd: &dyn AsFd| sys::reopen(fd, flags).map(OwnedFd::from);
        if let (true, Some(handle)) = (self.nodes.by_handle, &node.handle) {
            handle.open(&self.root, flags)
        } else if id == ROOT {
            reopen(&self.root)
        } else if let Some(open) = self.handles.on_node(id).first() {
            reopen(open.file()?)
        } else {
            let pinned = self.nodes.pin_by_name(id, node, &self.annex)?;
            if flags == OFlags::PATH { Ok(pinned) } else { reopen(&pinned) }
        }
    }
}
