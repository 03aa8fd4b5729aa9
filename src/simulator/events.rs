//! Carrying out one event: the operators' commands, and what befalls hosts, disks and clocks.

use std::io;
use std::time::Duration;

use super::machine::Fault;
use super::needs::{Need, Term};
use super::promises::{is_held, is_unsafe};
use super::steps::{Event, Log, Step};
use super::world::World;
use crate::admin::{Command, Purge, Restore, Selection, Undo};
use crate::lease::Lease;
use crate::quarantine::Who;
use crate::sys::{Errno, ErrorExt};

impl World {
    /// Returns how it went, having checked every promise.
    pub fn apply(&mut self, Event { host, step, fault, lags }: Event) -> io::Result<()> {
        let machine = self.hosts[host].machine.clone();
        if self.hosts[host].worker().is_none() {
            // A mount needs some room, which its operator makes.
            self.disk.free();
            self.hosts[host].mount();
            // It writes its card, and then the others read that.
            self.hosts[host].do_chores();
            self.wait(Duration::ZERO);
            self.check();
        }
        machine.fault.set(fault);
        machine.has_struck.set(false);
        // A new worker serves before it has heard from the other hosts.
        self.is_in_step &= !(self.is_cluster() && matches!(fault, Some((Fault::Death, _))));
        let result = self.take(host, step);
        machine.fault.set(None);
        self.check_displaced();

        let is_call = !matches!(step, Step::Heal | Step::Restore(_) | Step::Undo | Step::Purge);
        let needs_etcd = matches!(step, Step::TakeLease(..) | Step::ReleaseLease(_));
        let is_excused =
            machine.has_struck.get() || self.disk.is_full || (needs_etcd && self.is_cluster());
        if let Err(error) = &result {
            // No copy could be whole while another host writes.
            let is_busy = self.is_cluster() && error.is(Errno::BUSY);
            assert!(
                !is_call || is_excused || is_busy || error.is_absent(),
                "it has failed: {error}"
            );
        }
        self.hosts[host].drop_caches();
        if self.is_cluster() {
            self.is_in_step = false;
            (!lags).then(|| self.share_news());
        }
        result
    }

    fn take(&mut self, host: usize, step: Step) -> io::Result<()> {
        let hosts = self.hosts.clone();
        let (on, command) = (&hosts[host], |command| hosts[host].command(command).map(drop));
        match step {
            Step::Commit(log) => return self.commit(host, log),
            Step::Mark(log, is_unshipped) => return self.mark(host, log, is_unshipped),
            Step::OwnHarm(log, harm) => return self.harm(host, log, harm, true),
            Step::Stop => return self.end_daemon(host, false),
            Step::Crash => return self.end_daemon(host, true),
            Step::StrangersHarm(log, harm) => return self.harm(host, log, harm, false),
            Step::StrangersWrite(log) => return self.write_as_stranger(host, log),
            Step::Wipe => return self.wipe(host),

            Step::TakeLease(log, ttl) => return self.take_lease(host, log, ttl),
            Step::ReleaseLease(log) => return self.release_lease(host, log),
            Step::Check => return self.check_alarms(host),
            Step::Heal => return command(Command::Heal(Who::default())),
            Step::Restore(entry) => {
                let all = Selection { only_unsafe: true, ..Selection::default() };
                let selection = entry.and_then(|it| self.select(host, it)).unwrap_or(all);
                return command(Command::Restore(Restore {
                    selection,
                    replace: true,
                    ..Restore::default()
                }));
            }
            Step::Undo => return command(Command::Undo(Undo::default())),
            Step::Dismiss(entry) => return self.dismiss(host, entry),
            Step::Purge => return self.purge(host),

            Step::Chores => on.do_chores(),
            Step::Wait(duration) => self.wait(duration),
            Step::SetClocks(by) => self.set_clocks(by),
            Step::FillDisk { inodes } => {
                self.ledger.in_grace.clear();
                self.disk.fill(inodes);
            }
            Step::FreeDisk => self.disk.free(),
            Step::KillWorker => on.replace_worker(),
            Step::Upgrade => on.upgrade(),
            Step::Remount => {
                self.end_daemon(host, false)?;
                on.unmount();
                // What could not be saved is forgotten.
                if on.machine.has_struck.get() || self.disk.is_full {
                    self.doubt_history();
                }
            }
            Step::Reboot => self.reboot(host),

            Step::LoseEtcd => _ = self.etcd.lock().cut_off.insert(host),
            Step::RegainEtcd => self.etcd.lock().cut_off.clear(),
            Step::LoseReply => self.etcd.lock().loses_reply = true,
            Step::WipeEtcd => self.etcd.lock().wipe(),
        }
        Ok(())
    }

    fn take_lease(&mut self, host: usize, log: Log, ttl: Duration) -> io::Result<()> {
        let (id, mut term) = (self.needs.leases.len().to_string(), Term::until(self.now() + ttl));
        let lease = Lease { id: id.clone(), glob: log.path().into(), ..Lease::default() };
        let taken = self.hosts[host].command(Command::TakeLease { lease, ttl: Some(ttl) });
        taken.is_err().then(|| term.doubt());
        self.needs.leases.insert(id, (log, term));
        taken.map(drop)
    }

    fn release_lease(&mut self, host: usize, log: Log) -> io::Result<()> {
        let now = self.now();
        let mut leases = self.needs.leases.iter_mut().rev();
        let is_it =
            |(_, (it, term)): &(_, &mut (Log, Term))| *it == log && term.at(now) == Need::Yes;
        let Some((id, (_, term))) = leases.find(is_it) else { return Ok(()) };
        let released = self.hosts[host].command(Command::ReleaseLease(id.clone()));
        term.doubt();
        released.map(|_| term.end())
    }

    fn check_alarms(&mut self, host: usize) -> io::Result<()> {
        let count = self.hosts[host].command(Command::Check)?["unsafe"].as_u64();
        // A host whose notice has been lost tells the others only with its next card.
        let is_due = !(self.ledger.promised.is_empty() || self.is_cluster());
        assert!(count > Some(0) || !is_due, "`check` sees no alarm");
        Ok(())
    }

    fn select(&self, host: usize, index: usize) -> Option<Selection> {
        let entries = self.hosts[host].worker()?.volume.quarantine.all(|entry| !entry.is_dir);
        let entry = entries.get(index % entries.len().max(1))?;
        Some(Selection { ids: vec![entry.id.to_string()], ..Selection::default() })
    }

    fn dismiss(&mut self, host: usize, index: usize) -> io::Result<()> {
        let Some(selection) = self.select(host, index) else { return Ok(()) };
        let dismissed = self.hosts[host].command(Command::Dismiss(selection));
        let alarmed = self.disk.survey().stored_commits(is_unsafe);
        self.ledger.promised.retain(|commit| alarmed.contains(commit));
        dismissed.map(drop)
    }

    /// Without `--force`, it spares what is unsafe or held.
    fn purge(&mut self, host: usize) -> io::Result<()> {
        self.ledger.in_grace.clear();
        let request = Purge { without_etcd: !self.is_in_step, ..Purge::default() };
        let purged = self.hosts[host].command(Command::Purge(request));
        let held = [&self.survey, &self.disk.survey()].map(|survey| survey.stored_commits(is_held));
        assert_eq!(held[0], held[1], "a purge has taken what a restore holds");
        purged.map(drop)
    }

    fn set_clocks(&mut self, by: jiff::SignedDuration) {
        // Nothing can tell a step that it has slept through.
        if self.hosts.iter().any(|host| host.worker().is_none()) {
            return;
        }
        self.time.set_clocks(by);
        // A worker that dies before it has saved one step takes the next for part of it.
        if std::mem::replace(&mut self.has_set_clocks, true) {
            self.ledger.in_grace.clear();
            self.needs.crashes.values_mut().for_each(Term::doubt);
        }
        self.needs.crashes.values_mut().for_each(Term::doubt_end);
        // A lease goes by the clock on other hosts, and after a boot.
        if self.is_cluster() || self.has_rebooted {
            self.needs.lease_terms().for_each(Term::doubt_both_ends);
        }
    }

    fn reboot(&mut self, host: usize) {
        self.daemons[host] = None;
        self.hosts[host].reboot();
        self.has_rebooted = true;
        self.doubt_history();
    }

    fn doubt_history(&mut self) {
        self.needs.doubt_crashes();
        if self.has_set_clocks {
            self.ledger.in_grace.clear();
            self.needs.lease_terms().for_each(Term::doubt_both_ends);
        }
    }

    /// Once all trouble is over, the hosts agree, and each commit that was promised can be had back.
    pub fn finish(&mut self) {
        for host in 0..self.hosts.len() {
            for step in [Step::FreeDisk, Step::RegainEtcd, Step::Stop] {
                self.apply(Event { host, ..step.into() }).unwrap();
            }
        }
        self.etcd.lock().loses_reply = false;
        for _ in 0..if self.is_cluster() { 2 } else { 0 } {
            self.apply(Step::Wait(Duration::from_secs(1)).into()).unwrap();
        }
        self.check_knowledge();
        while let Some(&commit) = self.ledger.promised.first() {
            let mut stored = self.survey.stored.iter();
            let place = stored
                .find(|(at, it)| is_unsafe(at) && it.commits.contains(&commit))
                .map(|it| it.0);
            let quarantine = &self.hosts[0].worker().unwrap().volume.quarantine;
            let entries = quarantine.all(|entry| Some(&entry.stored()) == place);
            let selection =
                Selection { ids: vec![entries[0].id.to_string()], ..Selection::default() };
            let restore = Restore { selection, replace: true, force: true, dry_run: false };
            self.hosts[0].command(Command::Restore(restore)).unwrap();
            self.check_displaced();
            assert!(
                !self.ledger.promised.contains(&commit),
                "the commit {commit} does not come back"
            );
        }
    }
}
