//! The facts that have changed on this host, and that the others of its cluster have yet to hear.

use std::io;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use serde::{Deserialize, Serialize};

use crate::hash;
use crate::memory::{Memory, Region, Table};

/// Each but a sighting is about an inode.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Fact {
    File(u64),
    Sighting(u64),
    Moved(u64),
    Writers(u64),
    Open(u64),
}

impl Fact {
    /// The kind and the number, as in `file/42`.
    pub fn name(self) -> String {
        match self {
            Self::File(ino) => format!("file/{ino}"),
            Self::Sighting(key) => format!("sighting/{key}"),
            Self::Moved(ino) => format!("moved/{ino}"),
            Self::Writers(ino) => format!("writers/{ino}"),
            Self::Open(ino) => format!("open/{ino}"),
        }
    }

    pub fn parse(name: &str) -> Option<Self> {
        let number = name.rsplit_once('/')?.1.parse().ok()?;
        let kinds = [Self::File, Self::Sighting, Self::Moved, Self::Writers, Self::Open];
        kinds.into_iter().map(|kind| kind(number)).find(|fact| fact.name() == name)
    }

    fn key(self) -> u64 {
        hash::key([self.name().as_bytes()])
    }
}

/// Tells one change of a fact from the next.
pub type Mark = (Fact, u64);

pub struct Unshared {
    /// `None` on a single host.
    marks: Option<Table<Mark>>,
    is_awake: AtomicBool,
    lock: Mutex<()>,
    woken: Condvar,
}

impl Unshared {
    pub(super) fn open(memory: &Memory, is_shared: bool) -> io::Result<Self> {
        let marks = is_shared.then(|| memory.table(Region::Unshared)).transpose()?;
        Ok(Self { marks, is_awake: true.into(), lock: Mutex::new(()), woken: Condvar::new() })
    }

    pub fn is_shared(&self) -> bool {
        self.marks.is_some()
    }

    /// Call this after the change.
    pub fn add(&self, fact: Fact) {
        if let Some(marks) = &self.marks {
            let _ = marks.insert(fact.key(), (fact, fastrand::u64(..)));
            self.wake();
        }
    }

    pub fn has(&self, fact: Fact) -> bool {
        self.marks.as_ref().is_some_and(|marks| marks.contains(fact.key()))
    }

    pub fn all(&self) -> Vec<Mark> {
        self.marks.iter().flat_map(Table::entries).map(|(_, mark)| mark).collect()
    }

    /// Unless the fact has changed again since.
    pub fn remove(&self, mark: Mark) {
        let forget = |slot: &mut Option<Mark>| slot.take_if(|now| *now == mark);
        let _ = self.marks.as_ref().map(|marks| marks.update(mark.0.key(), forget));
    }

    pub fn wake(&self) {
        if !self.is_awake.swap(true, Relaxed) {
            let _lock = self.lock.lock();
            self.woken.notify_one();
        }
    }

    pub fn wait(&self, patience: Duration) {
        let mut lock = self.lock.lock();
        self.woken.wait_while_for(&mut lock, |()| !self.is_awake.swap(false, Relaxed), patience);
    }
}
