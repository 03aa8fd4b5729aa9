//! Random commands on three hosts, while guards and etcd fail. The test holds each file's inode, and
//! so sees where that is whatever any guard believes.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::Command;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use fastrand::Rng;
use parking_lot::{Mutex, RwLock};
use rustix::process::Signal;
use serde_json::Value;

use super::SOON_LOST;
use crate::support::*;

/// A restore copies no file that is disregarded, so each name has one inode for good.
const POLICY: &str =
    "profile = 'none'\nquarantine.keep_routine = '300ms'\nrestore.disregard = 'd/*'";
/// Commands pick among the newest files, so that hosts meet on them.
const ACTIVE: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Place {
    Tree,
    Unsafe,
    Routine,
    Destroyed,
}

struct Grant {
    id: String,
    file: usize,
    is_quiet: bool,
    /// The file was there once the lease had been granted.
    was_there: bool,
    granted: Instant,
    /// When the first attempt to release it began.
    released: Option<Instant>,
}

struct Delete {
    file: usize,
    pid: u32,
    began: Instant,
    ended: Instant,
}

#[derive(Default)]
struct History {
    files: RwLock<Vec<File>>,
    grants: Mutex<Vec<Grant>>,
    deletes: Mutex<Vec<Delete>>,
    is_over: AtomicBool,
}

impl History {
    fn place(&self, file: usize) -> Place {
        let link = fs::read_link(format!("/proc/self/fd/{}", self.files.read()[file].as_raw_fd()));
        let path = link.unwrap().into_os_string().into_string().unwrap();
        match path.split_once("/.quarantine/").map(|(_, rest)| rest.split('/').next().unwrap()) {
            _ if path.ends_with(" (deleted)") => Place::Destroyed,
            None => Place::Tree,
            Some("unsafe") => Place::Unsafe,
            Some("routine") => Place::Routine,
            Some(_) => Place::Destroyed,
        }
    }

    fn act(&self, mnt: &TestMount, random: &mut Rng) {
        let count = self.files.read().len();
        let file = random.usize(count.saturating_sub(ACTIVE)..count);
        let name = format!("d/{file}");
        match random.u8(..13) {
            0..2 => self.add_file(mnt),
            2..4 => {
                let (is_quiet, mut arguments) =
                    (random.bool(), vec![&*name, "--kind", "archive", "--ttl", "1h"]);
                arguments.extend(is_quiet.then_some("--quiet"));
                let taken = mnt.wg("lease take", &arguments);
                if taken.code == 0 {
                    let (granted, was_there) =
                        (Instant::now(), self.place(file) != Place::Destroyed);
                    self.grants.lock().push(Grant {
                        id: taken.ok(),
                        file,
                        is_quiet,
                        was_there,
                        granted,
                        released: None,
                    });
                }
            }
            4 => self.release_one(mnt, random),
            5..9 => {
                let (began, removed) =
                    (Instant::now(), run(Command::new("rm").arg(mnt.path(name))));
                self.deletes.lock().push(Delete {
                    file,
                    pid: removed.pid,
                    began,
                    ended: Instant::now(),
                });
            }
            9..12 => drop(mnt.wg("restore", &[&name])),
            _ => drop(mnt.wg("purge", &[&name])),
        }
    }

    fn add_file(&self, mnt: &TestMount) {
        let mut files = self.files.write();
        let path = mnt.backing.as_ref().unwrap().join(format!("d/{}", files.len()));
        fs::write(&path, files.len().to_string()).unwrap();
        files.push(File::open(path).unwrap());
    }

    fn release_one(&self, mnt: &TestMount, random: &mut Rng) {
        let mut grants = self.grants.lock();
        let held: Vec<_> = grants.iter_mut().filter(|grant| grant.released.is_none()).collect();
        let Some(grant) = random.choice(held) else { return };
        self.assert_kept(grant);
        grant.released = Some(Instant::now());
        let id = grant.id.clone();
        drop(grants);
        mnt.wg("lease release", &[&id]);
    }

    fn assert_kept(&self, Grant { id, file, was_there, .. }: &Grant) {
        assert!(
            !was_there || self.place(*file) != Place::Destroyed,
            "d/{file} was destroyed under {id}"
        );
    }
}

#[derive(Clone, Copy, Debug)]
enum Trouble {
    KillWorker,
    KillGuard,
    PauseSweeper,
    KillLeader,
    LoseQuorum,
    Compact,
    CutOff,
}

fn cause(trouble: Trouble, hosts: &Hosts, random: &mut Rng) {
    let (sweeper, host) = (hosts.await_agreement(), random.usize(..3));
    match trouble {
        Trouble::KillWorker => (0..3).for_each(|host| hosts[host].kill_worker()),
        Trouble::KillGuard => {
            let status = hosts[sweeper].status();
            for process in ["supervisor_pid", "worker_pid"] {
                signal(status[process].as_u64().unwrap() as u32, Signal::KILL);
            }
            hosts.await_state((sweeper + 1) % 3, sweeper, "lost");
            let policy = hosts.policy(sweeper, &format!("{POLICY}{SOON_LOST}"));
            hosts[sweeper].try_mount(&policy, &["--force"]).ok();
        }
        Trouble::PauseSweeper => {
            let other = (sweeper + 1) % 3;
            let worker = hosts[sweeper].worker_pid();
            signal(worker, Signal::STOP);
            wait_for("another sweeper", || {
                hosts.view(other)["sweeper"].as_str().is_some_and(|it| it != format!("h{sweeper}"))
            });
            signal(worker, Signal::CONT);
        }
        Trouble::KillLeader | Trouble::LoseQuorum => {
            let (leader, count) =
                (hosts.etcd.leader(), if let Trouble::KillLeader = trouble { 1 } else { 2 });
            (0..count).for_each(|it| hosts.etcd.kill((leader + it) % 3));
            sleep(Duration::from_secs(2 * count as u64));
            hosts.etcd.restart();
        }
        Trouble::Compact => {
            let behind = || hosts[host].log().matches("fell behind a compaction").count();
            let (before, worker) = (behind(), hosts[host].worker_pid());
            let ((), stall) = hosts[host].stall("etcd.watch", || signal(worker, Signal::KILL));
            sleep(Duration::from_secs(1));
            hosts.etcd.ask("put /filler 1").ok();
            let revision =
                hosts.etcd.ask("put /filler 2 -w json").json()["header"]["revision"].clone();
            hosts.etcd.ask(&format!("compact {revision}")).ok();
            drop(stall);
            wait_for("the watch to fail", || behind() > before);
        }
        Trouble::CutOff => {
            hosts.set_cut(host, true);
            hosts.await_state((host + 1) % 3, host, "cut_off");
            sleep(Duration::from_secs(1));
            hosts.set_cut(host, false);
        }
    }
}

fn live_through(seed: u64) {
    use Trouble::*;
    let hosts = Hosts::new(3, EtcdServer::start(3), TestMount::new());
    hosts.shared.sh("mkdir d").ok();
    hosts.mount_all(&format!("{POLICY}{SOON_LOST}"));
    let (history, mut random) = (History::default(), Rng::with_seed(seed));
    (0..ACTIVE).for_each(|_| history.add_file(&hosts[0]));
    let mut troubles =
        [KillWorker, KillGuard, PauseSweeper, KillLeader, LoseQuorum, Compact, CutOff];
    random.shuffle(&mut troubles);
    println!("seed {seed}: {troubles:?}");
    thread::scope(|scope| {
        for host in [0, 1, 2, 0, 1, 2] {
            let (hosts, history, mut random) = (&hosts, &history, random.fork());
            scope.spawn(move || {
                while !history.is_over.load(Relaxed) {
                    history.act(&hosts[host], &mut random);
                    sleep(Duration::from_millis(random.u64(..60)));
                }
            });
        }
        // On this thread, since a member of etcd ends with the thread that has started it.
        let causing = || troubles.into_iter().for_each(|it| cause(it, &hosts, &mut random));
        let outcome = catch_unwind(AssertUnwindSafe(causing));
        history.is_over.store(true, Relaxed);
        outcome.unwrap();
    });
    check(&history, &hosts);
}

fn check(history: &History, hosts: &Hosts) {
    hosts.await_agreement();
    let (grants, deletes, files) =
        (history.grants.lock(), history.deletes.lock(), history.files.read().len());
    let places =
        || BTreeMap::from_iter((0..files).map(|file| (format!("d/{file}"), history.place(file))));
    // All hosts list exactly the files that are in quarantine, and the same leases.
    let leases = |mnt: &TestMount| mnt.wg("lease list", &["--json"]).json();
    let text = |entry: &Value, field| entry[field].as_str().unwrap().to_owned();
    let on_disk = || {
        let found = hosts.shared.sh("find .quarantine/{unsafe,routine} -type f");
        BTreeSet::from_iter(found.stdout.lines().map(String::from))
    };
    for mnt in &hosts.all {
        wait_until_equal(|| (mnt.list().iter().map(|it| text(it, "stored")).collect(), on_disk()));
        for (verdict, place) in [("unsafe", Place::Unsafe), ("routine", Place::Routine)] {
            let is_in_tier = |it: &&Value| it["verdict"] == verdict;
            wait_until_equal(|| {
                let mut listed =
                    Vec::from_iter(mnt.list().iter().filter(is_in_tier).map(|it| text(it, "path")));
                listed.sort();
                (listed, places().into_iter().filter(|it| it.1 == place).map(|it| it.0).collect())
            });
        }
        wait_until_equal(|| (leases(mnt), leases(&hosts[0])));
    }
    let held = hosts[0].wg("lease list", &[]).ok();
    for grant in grants.iter().filter(|grant| grant.released.is_none()) {
        history.assert_kept(grant);
        assert!(held.contains(&grant.id), "the lease {} is lost", grant.id);
    }

    let journal = hosts[1].wg("log", &["--json"]).ok();
    let records: Vec<Value> =
        journal.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let of = |event: &'static str| {
        records.iter().filter(move |it| it["event"] == event && it["id"].is_string())
    };
    let restored: BTreeSet<_> = of("restore").map(|record| record["id"].as_str()).collect();
    assert_eq!(restored.len(), of("restore").count(), "an entry was restored twice");
    let mut leased_deletes = 0;
    for record in of("delete").filter(|record| record["who"]["program"] == "rm") {
        let delete = deletes
            .iter()
            .find(|it| record["who"]["pid"] == it.pid && record["path"] == format!("d/{}", it.file))
            .unwrap_or_else(|| panic!("nobody made this delete: {record}"));
        let covers = |it: &Grant| {
            (it.file, it.is_quiet) == (delete.file, false)
                && it.granted < delete.began
                && it.released.is_none_or(|end| end > delete.ended)
        };
        if grants.iter().any(covers) {
            assert_eq!(record["verdict"], "unsafe", "{record}");
            leased_deletes += 1;
        }
        // Nothing but a restore takes an unsafe entry away, and a killed worker may not record that.
        let later =
            |it: &Delete| it.file == delete.file && it.ended > delete.began && it.pid != delete.pid;
        let is_lost = history.place(delete.file) == Place::Destroyed && !deletes.iter().any(later);
        assert!(!(record["verdict"] == "unsafe" && is_lost), "{record}");
    }
    let destroyed = places().values().filter(|place| **place == Place::Destroyed).count();
    println!(
        "{files} files, {} grants, {} deletes ({leased_deletes} leased), {} restores, {destroyed} destroyed",
        grants.len(),
        of("delete").count(),
        restored.len()
    );
    assert!(leased_deletes > 0 && destroyed > 0 && !restored.is_empty(), "too little has happened");
}

#[test]
fn no_leased_file_is_destroyed_no_entry_is_lost_or_restored_twice_and_all_hosts_agree() {
    (1..=scale(1, 10)).for_each(live_through);
}
