//! The one door. Every call that would destroy data comes here, to gather the facts, ask the
//! policy and act on the verdict. The guard also watches other calls for what rules infer from.

mod actors;
mod alarm;
mod clock;
pub mod commands;
mod counts;
mod cut;
mod door;
mod facts;
mod heal;
mod holders;
mod incidents;
mod remove;
mod rename;
mod room;
mod rules;
mod upkeep;
mod watch;

use std::io;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use parking_lot::RwLock;

use crate::backing::{Annex, Backing, Connection, NodeId};
use crate::error::{Cannot, Result};
use crate::lease::readers::Site;
use crate::lease::{Evidence, History, LeaseFile, Leases, Listings};
use crate::memory::{Memory, Region, Table};
use crate::quarantine::{self, Home, Record, Store, Tier};
use crate::sys::Dir;
use actors::Actors;
use clock::Clock;
pub use counts::{Counts, Tally, VerdictCount};
use incidents::Incidents;
pub use rules::Rules;
pub use upkeep::Writing;

const SCAN_RETRY: std::time::Duration = std::time::Duration::from_secs(10);

pub struct Guard {
    pub site: Site,
    pub backing: Backing,
    pub store: Store,
    pub leases: Leases,
    pub counts: Counts,
    clock: Clock,
    history: History,
    listings: Listings,
    actors: Actors,
    incidents: Incidents,
    /// By directory: the last rename out of it that leaves its source name taken. See `rename`.
    swaps: Table<(u64, u64)>,
    rules: RwLock<Arc<Rules>>,
    /// Shared from each verdict to the end of its call. Exclusive for whatever would make a verdict
    /// wrong meanwhile: a directory's rename, a restore, the grant of a lease.
    ///
    /// It comes before every other lock, and is never taken twice. Nobody holds it while waiting
    /// for a client or for one of the kernel's locks on the mount.
    door: RwLock<()>,
    hooks: OnceLock<Hooks>,
    started: Instant,
}

/// The ties to a live mount, which exist only once the guard does.
pub struct Hooks {
    /// The mount's device number, as other processes see it.
    pub device: u64,
    /// Tells the kernel that a node's attributes changed behind its back. Must take no lock there.
    pub invalidate: Box<dyn Fn(NodeId) + Send + Sync>,
    /// Called with the first unsafe delete of each incident. Must not block.
    pub alarm: Box<dyn Fn(&Record) + Send + Sync>,
}

/// What a guard is made of.
pub struct Parts<'a> {
    pub site: Site,
    pub root: Dir,
    pub home: Home,
    pub rules: Rules,
    pub memory: &'a Memory,
    pub connection: Option<Connection>,
}

impl Guard {
    /// Reads only. The quarantine counts as empty until [`Store::scan`] has run.
    pub fn open(parts: Parts<'_>) -> Result<Self> {
        let file = || LeaseFile::new(parts.home.clone());
        let leases = match Leases::load(file()) {
            // DIR's owner, who may look at root's quarantine but can never lock or change it.
            Err(error)
                if error.kind() == io::ErrorKind::PermissionDenied
                    && parts.connection.is_none() =>
            {
                Leases::unknown(file())
            }
            leases => leases.cannot("load the leases")?,
        };
        Self::assemble(parts, leases).cannot("set up the guard")
    }

    fn assemble(parts: Parts<'_>, leases: Leases) -> io::Result<Self> {
        let Parts { site, root, home, rules, memory, connection } = parts;
        let annex = Annex { name: quarantine::NAME, dir: home.dir.clone() };
        Ok(Self {
            site,
            backing: Backing::new(memory, root, annex, connection)?,
            store: Store::new(home)?,
            leases,
            counts: Counts::open(memory)?,
            clock: Clock::default(),
            history: History::open(memory)?,
            listings: Listings::default(),
            actors: Actors::default(),
            incidents: Incidents::open(memory)?,
            swaps: memory.table(Region::Swaps)?,
            rules: RwLock::new(Arc::new(rules)),
            door: RwLock::new(()),
            hooks: OnceLock::new(),
            started: Instant::now(),
        })
    }

    /// Reads what the last mount knew of files. A worker that replaces another has it already.
    pub fn recall_history(&self) {
        match self.history.load(&self.store.home, self.clock.now()) {
            Err(error) if error.kind() != io::ErrorKind::PermissionDenied => {
                log::warn!(
                    "cannot read what is known of crashes, reads and lookups before this mount: {error}"
                );
            }
            _ => {}
        }
    }

    /// Indexes the quarantine and mends what a crash left. Takes seconds for a million entries.
    pub fn scan_and_repair(&self) {
        while !self.store.scan(&Tier::ALL, Some(&self.backing.root)) {
            log::error!("part of the quarantine cannot be read; trying again soon");
            std::thread::sleep(SCAN_RETRY);
        }
        self.raise_lost_alarms();
    }

    pub fn attach(&self, hooks: Hooks) {
        let _ = self.hooks.set(hooks);
    }

    /// The policy in force.
    pub fn rules(&self) -> Arc<Rules> {
        self.rules.read().clone()
    }

    /// Lets the deletes under way finish, admits no more, and runs `last`.
    pub fn close_door(&self, patience: std::time::Duration, last: impl FnOnce()) {
        let _door = self.door.try_write_for(patience);
        last();
    }

    fn evidence(&self) -> Evidence<'_> {
        Evidence { root: &self.backing.root, listings: &self.listings, store: Some(&self.store) }
    }

    fn invalidate(&self, ino: u64) {
        let node = self.backing.node_of(ino);
        if let Some(hooks) = self.hooks.get().filter(|_| self.backing.knows(node)) {
            (hooks.invalidate)(node);
        }
    }
}

#[cfg(test)]
mod tests;
