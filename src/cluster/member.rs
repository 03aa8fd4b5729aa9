//! What one host has of its cluster.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64};
use std::time::Instant;

use jiff::Timestamp;
use parking_lot::Mutex;

use super::HostState;
use super::card::Card;
use super::link::Link;
use super::membership::Membership;
use super::replica::Replica;
use crate::evidence::Site;
use crate::lease::LeaseTable;
use crate::policy::ClusterSettings;
use crate::quarantine::{Permit, QuarantineDir};
use crate::sys::clock;

/// A permit, and when etcd was asked whether it may be used.
type Clearance = (Arc<Permit>, Instant);

pub struct Cluster {
    /// Empty for a command on a machine that is none of the hosts.
    pub host: String,
    pub membership: Membership,
    pub(super) quarantine: QuarantineDir,
    settings: Mutex<ClusterSettings>,
    pub(super) link: Arc<Link>,
    pub(super) replica: Arc<Replica>,
    /// Held while this host's card is written.
    pub(super) roster: Mutex<Roster>,
    /// As of the last beat.
    pub(super) hosts: Mutex<BTreeMap<String, Seen>>,
    /// The revision at which this host became the sweeper.
    pub(super) turn: AtomicI64,
    /// The last read that allowed a sweep, and the last that allowed a purge.
    pub(super) clearances: Mutex<[Option<Clearance>; 2]>,
    /// The revision of the last ask that went unanswered.
    pub(super) unanswered: AtomicI64,
    pub(super) is_stopping: AtomicBool,
}

pub(super) struct Roster {
    pub own: Card,
    /// Each worker has its own, since the one before may have lost notices and not said so.
    pub first_notices: u64,
    /// Each host's [`Card::notices`], as of the last time that the quarantine was read.
    pub notices: BTreeMap<String, u64>,
    pub last_beat: Instant,
    pub steady_since: Instant,
}

/// Another host, or this one.
#[derive(Clone)]
pub(super) struct Seen {
    pub card: Card,
    /// By this host's clock.
    pub heard: Timestamp,
    pub state: HostState,
    /// It has been silent for `lost_after`, whether or not it was unmounted first.
    pub is_gone: bool,
}

impl Cluster {
    /// It has the leases from the quarantine. Only a guard connects it to etcd.
    pub fn open(
        quarantine: &QuarantineDir,
        site: &Site,
        settings: ClusterSettings,
        is_guard: bool,
    ) -> io::Result<Self> {
        let (hosts, turn, clearances, unanswered, is_stopping) = Default::default();
        let now = clock::instant();
        let notices = |name: String| {
            let card = Card::read(&quarantine.home_of(&name).ok()?).ok()??;
            Some((name, card.notices))
        };
        let notices = quarantine.host_names().into_iter().flatten().filter_map(notices).collect();
        Ok(Self {
            host: quarantine.host_name().unwrap_or_default().into(),
            membership: Membership::read(quarantine)?,
            quarantine: quarantine.clone(),
            settings: Mutex::new(settings),
            link: Arc::new(Link::new(is_guard)),
            replica: Arc::new(Replica::open(quarantine)?),
            roster: Mutex::new(Roster {
                notices,
                first_notices: fastrand::u64(1..1 << 52),
                own: Card::new(site),
                last_beat: now,
                steady_since: now,
            }),
            hosts,
            turn,
            clearances,
            unanswered,
            is_stopping,
        })
    }

    pub fn settings(&self) -> ClusterSettings {
        self.settings.lock().clone()
    }

    /// If they differ, the connection is made anew.
    pub fn configure(&self, settings: ClusterSettings) {
        *self.settings.lock() = settings;
    }

    pub fn lease_table(&self) -> LeaseTable {
        self.replica.table.clone()
    }

    /// Tells the hosts that have no etcd of a change of a lease, if that has failed before.
    pub fn announce_arrears(&self) -> io::Result<()> {
        self.replica.announce_arrears()
    }

    pub fn is_connected(&self) -> bool {
        self.link.is_connected()
    }

    /// The revision that the watch has reached, while there is one.
    #[cfg(test)]
    pub fn seen(&self) -> Option<i64> {
        self.link.look(|state| state.etcd.is_ok().then_some(state.seen))
    }

    /// Waits a few seconds for a connection that is new or has only just been lost.
    pub fn require_etcd(&self) -> io::Result<()> {
        self.link.sync_patiently()
    }
}
