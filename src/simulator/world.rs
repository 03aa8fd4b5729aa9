//! The hosts, their disk and their etcd, taken through one event after another.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::calls::OpenFile;
use super::disk::{Commit, Disk, Survey};
use super::etcd::Etcd;
use super::host::Host;
use super::machine::Time;
use super::needs::{Need, Needs};
use super::processes::Process;
use super::promises::{self, Ledger};
use super::steps::Log;
use crate::sys::machine::{self, Visit};

pub struct World {
    pub daemons: Vec<Option<Daemon>>,
    pub hosts: Rc<[Host]>,
    pub time: Rc<Time>,
    pub etcd: Arc<Mutex<Etcd>>,
    pub needs: Needs,
    pub ledger: Ledger,
    /// As of the end of the last step.
    pub survey: Survey,
    pub last_commit: Commit,
    /// Each host has heard of all that the others have seen.
    pub is_in_step: bool,
    pub has_set_clocks: bool,
    pub has_rebooted: bool,
    /// What the last call has taken out of DIR.
    pub just_lost: BTreeSet<Commit>,
    _visit: Visit,
    pub disk: Disk,
}

pub struct Daemon {
    pub process: Process,
    pub log: Option<(Log, OpenFile)>,
}

impl World {
    /// More than one host is a cluster.
    pub fn new(hosts: usize, policy: &str) -> Self {
        let (disk, time, etcd) = (Disk::new(), Rc::new(Time::new()), Arc::default());
        let host = |number| Host::new(number, policy, &disk, &time, (hosts > 1).then_some(&etcd));
        let hosts: Rc<[Host]> = (0..hosts).map(host).collect();
        let others = Rc::downgrade(&hosts);
        time.others
            .get_or_init(|| Box::new(move || others.upgrade().is_some_and(|it| exchange(&it))));
        hosts.iter().for_each(Host::mount);
        let mut world = Self {
            daemons: hosts.iter().map(|_| None).collect(),
            _visit: machine::run_on(hosts[0].machine.clone()),
            hosts,
            time,
            etcd,
            needs: Needs::default(),
            ledger: Ledger::default(),
            survey: Survey::default(),
            last_commit: 0,
            is_in_step: true,
            has_set_clocks: false,
            has_rebooted: false,
            just_lost: BTreeSet::new(),
            disk,
        };
        world.wait(Duration::ZERO);
        world
    }

    pub fn is_cluster(&self) -> bool {
        self.hosts.len() > 1
    }

    pub fn now(&self) -> Duration {
        self.time.passed()
    }

    /// Time passes, and every loop of every worker has its turn.
    pub fn wait(&mut self, duration: Duration) {
        self.time.pass(duration);
        if self.is_cluster() {
            self.share_news();
            self.etcd.lock().expire_sessions();
        }
        self.hosts.iter().for_each(Host::do_chores);
    }

    pub fn share_news(&mut self) {
        while exchange(&self.hosts) {}
        let is_in_touch =
            |host: &Host| host.worker().is_some_and(|it| it.volume.hosts.is_in_touch());
        self.is_in_step = self.hosts.iter().all(is_in_touch);
    }

    /// Whether this log is needed, for a call on `host` by its daemon or by a stranger.
    pub fn need(&self, log: Log, host: usize, is_daemon: bool) -> Need {
        let (Some(file), now) = (self.survey.live.get(&log.path()), self.now()) else {
            return Need::No;
        };
        let when = |holds: bool| if holds { Need::Yes } else { Need::No };
        let holders = (0..self.hosts.len()).filter(|&it| self.open_inode(it) == Some(file.ino));
        let holders: BTreeSet<usize> = holders.filter(|&it| !(is_daemon && it == host)).collect();
        // The daemon may have recovered from the log, and is then free to delete it.
        let crash =
            self.needs.by_crash(file.ino, now).min(if is_daemon { Need::Maybe } else { Need::Yes });
        let by_news =
            if self.is_in_step { when(!holders.is_empty()).max(crash) } else { Need::Maybe };
        let is_unshipped = self.survey.live.contains_key(&log.marker());
        by_news
            .max(when(holders.contains(&host) || is_unshipped))
            .max(self.needs.by_lease(log, now))
    }

    fn open_inode(&self, host: usize) -> Option<u64> {
        Some(self.daemons[host].as_ref()?.log.as_ref()?.1.ino)
    }

    /// Looks at the disk, and checks what holds whatever has happened. Returns the last survey.
    pub fn check(&mut self) -> Survey {
        let before = std::mem::replace(&mut self.survey, self.disk.survey());
        self.ledger.check(&self.survey, self.time.passed());
        // A cluster's hosts are checked when they have had time to catch up.
        if !self.is_cluster() {
            self.check_knowledge();
        }
        before
    }

    pub fn check_knowledge(&self) {
        let check = |host| promises::check_knowledge(host, &self.survey, &self.needs, self.now());
        self.hosts.iter().for_each(check);
    }
}

/// One round of news between the hosts and etcd. Returns whether there was any.
fn exchange(hosts: &[Host]) -> bool {
    hosts.iter().any(Host::follow_etcd) || hosts.iter().any(Host::publish)
}
