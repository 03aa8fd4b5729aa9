//! This host's copy of the cluster's leases.
//!
//! Changes come from the watch on etcd. Whoever makes one also logs it in the quarantine, and then
//! revokes every permit. So a host whose watch is behind, or that has lost etcd, still learns of a
//! lease before its next delete. Each change has a stamp, and they may arrive in any order.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use rustc_hash::{FxHashMap, FxHashSet};
use serde::{Deserialize, Serialize};

use crate::lease::{Change, Lease, LeaseTable};
use crate::quarantine::{Feed, Permit, QuarantineDir, Tail};

const LOG: &str = "leases";
/// The log starts a new file once it is this much longer than twice the way that it began.
const SLACK_BYTES: u64 = 256 << 10;

/// An epoch, and etcd's revision in it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Stamp(pub i64, pub i64);

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Update {
    All(Stamp, Vec<Lease>),
    Put(Stamp, Box<Lease>),
    Remove(Stamp, String),
}

#[derive(Default)]
struct Progress {
    /// The table has every change up to this one.
    through: Stamp,
    /// By id: the later changes that it has too.
    ahead: FxHashMap<String, Stamp>,
}

pub struct Replica {
    pub table: LeaseTable,
    quarantine: QuarantineDir,
    progress: Mutex<Progress>,
    /// By host. It is held from the making of a permit until that is in its place.
    tails: Mutex<BTreeMap<String, Tail>>,
    permit: Mutex<Option<Arc<Permit>>>,
    /// One that was made, after which the logs could not be read.
    spare_permit: Mutex<Option<Permit>>,
    /// With its length when it began.
    log: Mutex<Option<(Feed, u64)>>,
    /// etcd has a change that this host has failed to announce.
    is_in_arrears: AtomicBool,
}

impl Replica {
    pub fn open(quarantine: &QuarantineDir) -> io::Result<Self> {
        let (table, progress, tails, permit, spare_permit, log, is_in_arrears) = Default::default();
        let quarantine = quarantine.clone();
        let replica =
            Self { table, quarantine, progress, tails, permit, spare_permit, log, is_in_arrears };
        replica.read_logs().map(|()| replica)
    }

    pub fn apply(&self, update: Update) {
        let progress = &mut *self.progress.lock();
        let (stamp, id, change) = match update {
            Update::All(stamp, leases) => return self.replace(progress, stamp, leases),
            Update::Put(stamp, lease) => (stamp, lease.id.clone(), Change::Put(*lease)),
            Update::Remove(stamp, id) => (stamp, id.clone(), Change::Remove(vec![id])),
        };
        if stamp > progress.ahead.get(&id).copied().unwrap_or_default().max(progress.through) {
            progress.ahead.insert(id, stamp);
            self.change([change]);
        }
    }

    fn replace(&self, progress: &mut Progress, stamp: Stamp, mut leases: Vec<Lease>) {
        if stamp <= progress.through {
            return;
        }
        progress.reach(stamp);
        let listed: FxHashSet<String> = leases.iter().map(|lease| lease.id.clone()).collect();
        let mut ended: Vec<String> = self.table.all().into_iter().map(|lease| lease.id).collect();
        ended.retain(|id| !listed.contains(id) && !progress.ahead.contains_key(id));
        leases.retain(|lease| !progress.ahead.contains_key(&lease.id));
        self.change(leases.into_iter().map(Change::Put).chain([Change::Remove(ended)]));
    }

    fn change(&self, changes: impl IntoIterator<Item = Change>) {
        if let Err(error) = self.table.apply(changes) {
            log::error!("another host has taken a lease that this release cannot read: {error}");
        }
    }

    /// The watch has brought every change up to this one.
    pub fn reach(&self, stamp: Stamp) {
        self.progress.lock().reach(stamp);
    }

    /// Of the last change that is known.
    pub fn latest(&self) -> Stamp {
        let progress = self.progress.lock();
        progress.ahead.values().copied().fold(progress.through, Stamp::max)
    }

    /// A valid permit. The table then has every change whose command had returned before this call.
    pub fn permit(&self) -> io::Result<Arc<Permit>> {
        let valid = || self.permit.lock().clone();
        if let Some(permit) = valid().filter(|permit| permit.is_valid()) {
            return Ok(permit);
        }
        let mut tails = self.tails.lock();
        if let Some(permit) = valid().filter(|permit| permit.is_valid()) {
            return Ok(permit);
        }
        let spare = self.spare_permit.lock().take().filter(Permit::is_valid);
        let permit = spare.map_or_else(|| self.quarantine.new_permit(), Ok);
        if let Err(error) = self.read_logs_with(&mut tails) {
            *self.spare_permit.lock() = permit.ok();
            return Err(error);
        }
        Ok(self.permit.lock().insert(Arc::new(permit?)).clone())
    }

    pub fn read_logs(&self) -> io::Result<()> {
        self.read_logs_with(&mut self.tails.lock())
    }

    fn read_logs_with(&self, tails: &mut BTreeMap<String, Tail>) -> io::Result<()> {
        for host in self.quarantine.host_names()? {
            if !tails.contains_key(&host) {
                tails.insert(host.clone(), Tail::from_start(self.quarantine.home_of(&host)?, LOG));
            }
        }
        let mut outcome = Ok(());
        for (host, tail) in tails {
            // A gap does no harm, since each file begins with all the leases.
            let news = tail.read().map_err(|error| outcome = Err(error)).unwrap_or_default();
            for line in news.lines {
                match serde_json::from_slice(&line) {
                    Ok(update) => self.apply(update),
                    Err(error) => log::warn!(
                        "the lease log of {host} has a damaged line, so only etcd has that change: {error}"
                    ),
                }
            }
        }
        outcome
    }

    /// For changes that etcd has taken. Once this returns, no host acts without them.
    pub fn announce(&self, updates: &[Update]) -> io::Result<()> {
        self.log_and_revoke(updates).inspect_err(|_| self.is_in_arrears.store(true, Relaxed))
    }

    /// Makes up for an announcement that has failed.
    pub fn announce_arrears(&self) -> io::Result<()> {
        if !self.is_in_arrears.swap(false, Relaxed) {
            return Ok(());
        }
        let announced = self.log_all().and_then(|()| self.quarantine.revoke_permits());
        announced.inspect_err(|_| self.is_in_arrears.store(true, Relaxed))
    }

    fn log_and_revoke(&self, updates: &[Update]) -> io::Result<()> {
        let mut slot = self.log.lock();
        let (log, start) = self.open_log(&mut slot)?;
        if log.lines.length() > 2 * *start + SLACK_BYTES {
            *start = self.restart(log)?;
        }
        log.lines.append(lines(updates)?, |file| file.sync_data())?;
        drop(slot);
        crate::fault::step("lease.revoke")?;
        self.quarantine.revoke_permits()
    }

    /// Starts a new file of the log, with all the leases.
    pub fn log_all(&self) -> io::Result<()> {
        let mut slot = self.log.lock();
        let (log, start) = self.open_log(&mut slot)?;
        self.restart(log).map(|length| *start = length)
    }

    fn open_log<'a>(&self, slot: &'a mut Option<(Feed, u64)>) -> io::Result<&'a mut (Feed, u64)> {
        let open = || Feed::open(self.quarantine.own(), LOG).map(|log| (log, 0));
        let log = slot.take().map_or_else(open, Ok)?;
        Ok(slot.insert(log))
    }

    fn restart(&self, log: &mut Feed) -> io::Result<u64> {
        let progress = self.progress.lock();
        let later = progress.ahead.iter().map(|(id, &stamp)| match self.table.get(id) {
            Some(lease) => Update::Put(stamp, lease.into()),
            None => Update::Remove(stamp, id.clone()),
        });
        let updates: Vec<_> =
            later.chain([Update::All(progress.through, self.table.all())]).collect();
        drop(progress);
        log.rotate(&(lines(&updates)? + "\n")).map(|()| log.lines.length())
    }
}

impl Progress {
    fn reach(&mut self, stamp: Stamp) {
        self.through = self.through.max(stamp);
        self.ahead.retain(|_, later| *later > stamp);
    }
}

fn lines(updates: &[Update]) -> io::Result<String> {
    Ok(updates.iter().map(serde_json::to_string).collect::<Result<Vec<_>, _>>()?.join("\n"))
}
