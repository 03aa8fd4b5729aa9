//! Fixed courses of events: those in which time has to pass, and those that a seed has found.

use std::time::Duration;

use jiff::SignedDuration;

use super::steps::Step::*;
use super::steps::{Event, Harm, Log, POLICY, Step};
use super::world::World;
use crate::admin::Command;
use crate::lease::{Lease, Process};
use crate::sys::machine;

const LOGS: [Log; 3] = [Log(0), Log(1), Log(2)];

fn minutes(count: u64) -> Step {
    Wait(Duration::from_secs(60 * count))
}

fn hours(count: u64) -> Step {
    minutes(60 * count)
}

fn rm(log: Log) -> Step {
    StrangersHarm(log, Harm::Unlink)
}

impl World {
    /// Takes the steps on this host. Returns the path and the state of each entry of a log.
    fn on(&mut self, host: usize, steps: &[Step]) -> Vec<String> {
        steps.iter().for_each(|&step| self.apply(Event { host, ..step.into() }).unwrap());
        let list = |volume: &crate::volume::Volume| {
            volume.catch_up();
            volume.quarantine.all(|entry| entry.path().starts_with("wal"))
        };
        let entries = self.hosts[host].run(|worker| list(&worker.volume)).unwrap_or_default();
        let lines = entries.iter().map(|it| format!("{} {:?}", it.path().display(), it.state));
        let mut lines: Vec<_> = lines.collect();
        lines.sort();
        lines
    }
}

#[test]
fn a_daemons_delete_has_an_hour_a_strangers_a_day_and_an_alarm_a_week_from_its_end() {
    let defaults: Vec<_> = POLICY.lines().filter(|line| !line.contains("keep_")).collect();
    let (mut world, [own, strangers, needed]) = (World::new(1, &defaults.join("\n")), LOGS);
    world.on(0, &[Commit(own), Commit(strangers), Commit(needed), OwnHarm(own, Harm::Unlink)]);
    assert_eq!(world.on(0, &[rm(strangers), rm(needed), Stop, minutes(59)]).len(), 3);
    assert_eq!(world.on(0, &[minutes(2)]), ["wal/1 Routine", "wal/2 Alarmed"]);
    assert_eq!(world.on(0, &[hours(22)]).len(), 2);
    assert_eq!(world.on(0, &[hours(30 * 24)]), ["wal/2 Alarmed"]);
    assert_eq!(world.on(0, &[Dismiss(0), hours(167)]), ["wal/2 Dismissed"]);
    assert_eq!(world.on(0, &[hours(2)]), [""; 0]);
}

#[test]
fn a_cleaner_that_takes_a_healed_file_on_the_next_night_has_had_another_accident() {
    let (mut world, [log, other, _]) = (World::new(1, POLICY), LOGS);
    world.on(0, &[Commit(log), Mark(log, true), Commit(other), Stop, rm(log), Heal]);
    assert_eq!(world.on(0, &[hours(24), rm(log)]), ["wal/0 Alarmed"]);
    assert_eq!(world.on(0, &[Heal, minutes(5), rm(log)]), ["wal/0 DeletedAgain"]);
}

#[test]
fn a_clock_that_is_set_ahead_ends_nothing_and_time_that_passes_still_does() {
    let (year, hour) = (SignedDuration::from_hours(8760), SignedDuration::from_hours(1));
    for steps in [vec![year], vec![-hour, year], vec![year, -hour], vec![year, year]] {
        let (mut world, [routine, leased, crashed]) = (World::new(1, POLICY), LOGS);
        world.on(0, &[Commit(routine), Commit(leased), Commit(crashed), Crash, rm(routine)]);
        world.on(0, &[TakeLease(leased, Duration::from_secs(1800))]);
        world.on(0, &Vec::from_iter(steps.iter().map(|&by| SetClocks(by))));
        let all = ["wal/0 Routine", "wal/1 Alarmed", "wal/2 Alarmed"];
        assert_eq!(world.on(0, &[KillWorker, Remount, minutes(5), rm(leased), rm(crashed)]), all);
        world.on(0, &[Restore(None), hours(3)]);
        let all = ["wal/1 Routine", "wal/2 Routine"];
        assert_eq!(world.on(0, &[rm(leased), rm(crashed)]), all, "{steps:?}");
    }
}

#[test]
fn nothing_expires_while_a_host_is_cut_off_and_its_open_file_alarms_when_it_is_back() {
    let (mut world, [log, ..]) = (World::new(2, POLICY), LOGS);
    world.on(1, &[LoseEtcd, minutes(1), Commit(log)]);
    assert_eq!(world.on(0, &[minutes(1), rm(log), hours(1), hours(1)]), ["wal/0 Routine"]);
    assert_eq!(world.on(0, &[RegainEtcd, Chores]), ["wal/0 Alarmed"]);
}

#[test]
fn a_lease_for_a_process_outlasts_a_partition_and_ends_with_its_host() {
    let (mut world, [log, ..]) = (World::new(2, POLICY), LOGS);
    let (hosts, second) = (world.hosts.clone(), Wait(Duration::from_secs(1)));
    let backup = hosts[1].spawn("backup");
    let visit = machine::run_on(hosts[1].machine.clone());
    let processes = Vec::from_iter(Process::of(backup.pid));
    drop(visit);
    world.on(0, &[Commit(log), Stop, rm(log)]);
    let lease = Lease { id: "backup".into(), glob: "wal".into(), processes, ..Lease::default() };
    hosts[1].command(Command::TakeLease { lease, ttl: None }).unwrap();
    let mut leases_after = |host, steps: &[Step]| {
        let entries = world.on(host, steps).len();
        world.on(0, &[second; 4]);
        let count =
            |volume: &crate::volume::Volume| volume.sources().leases.list(volume.now()).len();
        (hosts[0].run(|worker| count(&worker.volume)), entries)
    };
    assert_eq!(leases_after(1, &[LoseEtcd, hours(1), hours(1)]), (Some(1), 1));
    leases_after(1, &[Reboot]);
    assert_eq!(leases_after(0, &[minutes(2)]).0, Some(0));
    assert_eq!(leases_after(0, &[Chores]), (Some(0), 0));
}

#[test]
fn an_open_file_that_has_been_restored_is_still_leased_on_other_hosts() {
    let (mut world, [log, ..]) = (World::new(2, POLICY), LOGS);
    assert_eq!(world.on(0, &[Commit(log), rm(log), Restore(None)]), [""; 0]);
    assert_eq!(world.on(1, &[rm(log)]), ["wal/0 Alarmed"]);
}

#[test]
fn a_delete_on_a_full_disk_reaches_the_other_hosts_though_its_worker_dies() {
    let (mut world, [log, ..]) = (World::new(2, POLICY), LOGS);
    world.on(0, &[Commit(log), FillDisk { inodes: false }, rm(log), KillWorker, FreeDisk, Chores]);
    assert_eq!(world.on(1, &[Chores]), ["wal/0 Alarmed"]);
}
