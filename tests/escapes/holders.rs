//! Files that are only mapped, and alarms that settle when the last reader has gone.

use std::fs::File;

use rustix::process::Signal;

use crate::support::*;

/// Maps the file, closes it, perhaps leaves the mapping to a child, and stays.
fn map(mnt: &TestMount, mode: &str, protection: u8, then: &str) -> Background {
    let script = format!(
        r#"exec perl -e 'require "syscall.ph"; open my $f, "{mode}", "log" or die;
            syscall(&SYS_mmap, 0, 4096, {protection}, 1, fileno $f, 0) != -1 or die; close $f; {then};
            open my $ready, ">", "$ENV{{BASE}}/ready";
            select undef, undef, undef, 0.02 while -e "$ENV{{BASE}}/ready"'"#
    );
    let mapper = mnt.start(&script);
    wait_for("the mapping", || mnt.base.join("ready").exists());
    mapper
}

#[test]
fn a_file_that_is_only_mapped_counts_as_open() {
    for arguments in [&[][..], &["--no-passthrough"]] {
        for (accident, then) in [("rm log", ""), ("> log", ""), ("rm log", "exit if fork; sleep 1")]
        {
            let mnt = TestMount::new();
            mnt.try_mount("[quarantine]\nkeep_routine = '0s'", arguments).ok();
            mnt.write("log", "commit");
            let _mapper = map(&mnt, "+<", 3, then);
            mnt.kill_worker();
            mnt.sh(accident).ok();
            assert_eq!(mnt.saved("unsafe", "log"), ["commit"], "{accident} {then} {arguments:?}");
        }
    }
}

#[test]
fn a_mapping_that_has_ended_holds_nothing() {
    let mnt = TestMount::guarded("");
    mnt.write("log", "commit");
    map(&mnt, "+<", 3, "").stop(Signal::TERM);
    mnt.sh("rm log").ok();
    mnt.assert_no_alarm();
}

fn await_settled(mnt: &TestMount, path: &str) {
    let is_settled = |entry: &serde_json::Value| entry["path"] == path && entry["settled"] == true;
    wait_for("the alarm to settle", || mnt.list().iter().any(is_settled));
}

#[test]
fn an_alarm_settles_once_the_readers_have_closed_the_file() {
    let mnt = TestMount::guarded("[quarantine]\nkeep_routine = '1ms'");
    mnt.sh("echo shipped > log; touch held written taken cut; echo x > cut").ok();
    mnt.lease("taken");
    let [shipper, held, written, taken, cut] =
        ["log", "held", "written", "taken", "cut"].map(|name| File::open(mnt.path(name)).unwrap());
    let writer = Holder::open(&mnt.path("written"));
    mnt.sh("rm log held written taken; > cut").ok();
    assert_eq!(mnt.paths("unsafe").len(), 5);
    mnt.kill_worker();
    writer.close();
    drop((written, taken, cut));
    drop(shipper);
    await_settled(&mnt, "log");
    assert_eq!(mnt.paths("unsafe"), ["cut", "held", "taken", "written"]);
    mnt.wg("log", &[]).says("settled   log only readers had it open");

    // It outlasts keep_routine, also without the others, and for the next worker.
    drop(held);
    await_settled(&mnt, "held");
    mnt.wg("purge", &["--unsafe", "--force"]).ok();
    mnt.kill_worker();
    mnt.sh("touch plain; rm plain").ok();
    wait_for("a plain entry to expire", || mnt.paths("routine") == ["held", "log"]);
    mnt.wg("check", &[]).ok();
}

#[test]
fn a_shipper_that_holds_every_segment_does_not_fill_the_disk() {
    let mnt = TestMount::on_disk(32, "mkfs.ext4", "rw");
    mnt.mount("[quarantine]\nmax_size = '7MiB'\nmin_free = '0%'");
    for number in 0..12 {
        let name = number.to_string();
        mnt.write(&name, vec![1; 3 << 20]);
        let shipper = File::open(mnt.path(&name)).unwrap();
        mnt.sh(&format!("rm {name}")).ok();
        drop(shipper);
        await_settled(&mnt, &name);
    }
    // A plain routine entry goes first, though it is the youngest.
    mnt.sh("head -c 2M /dev/urandom > plain; rm plain").ok();
    wait_for("the eviction", || mnt.paths("routine") == ["10", "11"]);
}
