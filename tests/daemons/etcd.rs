//! etcd under the `etcd` profile.

use std::fs;
use std::process::Command;

use rustix::process::Signal;

use crate::support::*;

const POLICY: &str = r#"profile = "etcd""#;
const FIRST_LOG: &str = "member/wal/0000000000000000-0000000000000000.wal";

/// etcd wants a port even in the name of a socket. These are in the bed's base.
const CLIENT: &str = "unix://client:0";
const PEER: &str = "unix://peer:0";

struct Etcd<'a> {
    bed: &'a Bed,
    server: Background,
}

impl<'a> Etcd<'a> {
    fn start(bed: &'a Bed) -> Self {
        Self::start_with(bed, "")
    }

    /// It takes a snapshot every ten entries, and keeps as few files as it can. Between snapshots
    /// it leaves the database alone, so that the latest keys are only in the log.
    fn start_with(bed: &'a Bed, options: &str) -> Self {
        let script = format!(
            "cd $BASE; rm -f client:0 peer:0
             exec etcd --data-dir $DIR --snapshot-count 10 --max-snapshots 2 --max-wals 1 \
                 --listen-client-urls {CLIENT} --advertise-client-urls {CLIENT} \
                 --listen-peer-urls {PEER} --initial-advertise-peer-urls {PEER} \
                 --initial-cluster default={PEER} --enable-grpc-gateway=false \
                 --heartbeat-interval 20 --election-timeout 200 --max-request-bytes 4000000 \
                 --backend-batch-interval 1h --logger zap {options} 2>etcd.log"
        );
        let mut etcd = Self { bed, server: Background::start(&mut bed.shell(&script)) };
        wait_for("etcd", || {
            !etcd.server.is_running()
                || etcd.try_ask("get x --dial-timeout 200ms --command-timeout 1s").code == 0
        });
        assert!(etcd.server.is_running(), "{}", etcd.log());
        etcd
    }

    fn log(&self) -> String {
        fs::read_to_string(self.bed.base.join("etcd.log")).unwrap()
    }

    fn try_ask(&self, command: &str) -> Run {
        let script = format!("exec etcdctl --endpoints {CLIENT} --command-timeout 50s {command}");
        run(Command::new("sh")
            .args(["-c", &script])
            .current_dir(&self.bed.base)
            .env("ETCDCTL_API", "3"))
    }

    /// Under load a write can time out, and all of these can be repeated.
    fn ask(&self, command: &str) -> String {
        let mut answer = None;
        wait_for(command, || answer.insert(self.try_ask(command)).code == 0);
        answer.unwrap().ok()
    }

    fn add(&self, prefix: &str, count: u32) {
        (0..count).for_each(|n| drop(self.ask(&format!("put key-{prefix}{n} value"))));
    }

    fn keys(&self) -> usize {
        self.ask("get --prefix key- --keys-only").split_whitespace().count()
    }

    /// Fills a log, whose size is fixed at 64 MB, with transactions that store nothing.
    fn rotate(&self) {
        let filler =
            format!("value(\"absent\") = \"x\"\n\nput filler {}\n\n\n", "x".repeat(2_000_000));
        fs::write(self.bed.base.join("filler"), filler).unwrap();
        let newest = || files(self.bed, "*.wal").pop();
        let before = newest();
        while newest() == before {
            self.ask("txn <filler");
        }
    }

    /// Adds twelve keys, and waits for the snapshot that they cause.
    fn add_past_a_snapshot(&self, prefix: &str) {
        self.add(prefix, 12);
        let status = self.try_ask("endpoint status -w json").exits(0).json();
        let index = status[0]["Status"]["raftIndex"].as_u64().unwrap();
        let is_recent = |line: &str| {
            let event: serde_json::Value = serde_json::from_str(line).unwrap_or_default();
            event["msg"] == "saved snapshot"
                && event["snapshot-index"].as_u64().unwrap() + 12 > index
        };
        wait_for("a snapshot", || self.log().lines().any(is_recent));
    }

    fn crash(self) {
        self.server.stop(Signal::KILL);
    }
}

/// The matching files in DIR, in order.
fn files(bed: &Bed, glob: &str) -> Vec<String> {
    let found =
        bed.sh(&format!("find . -ignore_readdir_race -name '{glob}' -printf '%P\\n' | sort")).ok();
    found.lines().map(str::to_owned).collect()
}

#[test]
fn unguarded_it_loses_the_latest_keys_and_takes_no_more_when_the_logs_are_deleted() {
    let bed = Bed::new();
    let etcd = Etcd::start(&bed);
    etcd.add("early", 25);
    etcd.server.stop(Signal::TERM);
    let etcd = Etcd::start_with(&bed, "--snapshot-count 1000");
    etcd.add("late", 5);
    etcd.crash();
    bed.sh("rm member/wal/*.wal").ok();
    let etcd = Etcd::start(&bed);
    assert_eq!(etcd.keys(), 25);
    etcd.try_ask("put key-more value --command-timeout 2s").exits(1);
}

#[test]
fn every_key_comes_back_after_the_logs_the_database_or_everything_is_deleted() {
    let bed = Bed::guarded(POLICY);
    let accidents = ["rm member/wal/*.wal", "rm member/snap/db", "rm -r member"];
    let mut etcd = Etcd::start(&bed);
    for (round, accident) in accidents.into_iter().enumerate() {
        etcd.add(&format!("{round}-"), 8);
        etcd.crash();
        bed.sh(accident).ok();
        bed.restore_as_check_says();
        etcd = Etcd::start(&bed);
        assert_eq!(etcd.keys(), 8 * (round + 1), "after {accident}");
    }
}

#[test]
fn every_key_comes_back_though_etcd_has_since_begun_a_new_log() {
    let bed = Bed::guarded(POLICY);
    let mut etcd = Etcd::start(&bed);
    etcd.add_past_a_snapshot("a");
    // The new log takes the name of the old one, or, once that has been purged, stands beside it.
    for purged in [false, true] {
        if purged {
            etcd.rotate();
            etcd.add_past_a_snapshot("b");
        }
        let keys = etcd.keys();
        etcd.crash();
        if purged {
            bed.sh(&format!("rm -f {FIRST_LOG}; walguard check $DIR")).ok();
        }
        bed.sh("rm member/wal/*.wal").ok();
        Etcd::start(&bed).crash();
        assert_eq!(files(&bed, "*.wal"), [FIRST_LOG]);

        bed.restore_as_check_says();
        etcd = Etcd::start(&bed);
        etcd.add(&format!("{purged}"), 1);
        assert_eq!(etcd.keys(), keys + 1);
    }
}

#[test]
fn logs_kept_apart_are_judged_by_the_snapshots_and_deleting_those_first_frees_none() {
    let bed = Bed::new();
    let options = "--data-dir $BASE/elsewhere --wal-dir $DIR/wal --max-wals 0";
    let etcd = Etcd::start_with(&bed, options);
    etcd.rotate();
    etcd.add_past_a_snapshot("a");
    etcd.crash();

    bed.try_mount(POLICY, &[]).exits(1).says("[reader.etcd]");
    bed.mount(&format!("{POLICY}\nreader.etcd.data_dir = {:?}", bed.base.join("elsewhere")));
    let logs = files(&bed, "*.wal");
    bed.sh("rm wal/*.wal").ok();
    assert_eq!(bed.paths("unsafe"), logs[1..]);
    bed.restore_as_check_says();

    bed.sh("mkdir $BASE/taken; mv $BASE/elsewhere/member/snap/*.snap $BASE/taken; rm wal/*.wal")
        .ok();
    assert_eq!(bed.paths("unsafe"), logs);
    bed.restore_as_check_says();
    bed.sh("mv $BASE/taken/* $BASE/elsewhere/member/snap").ok();
    assert_eq!(Etcd::start_with(&bed, options).keys(), 12);
}

#[test]
fn snapshots_are_never_read_through_the_guards_own_mount() {
    let bed = Bed::new();
    bed.mount(&format!("{POLICY}\nreader.etcd.data_dir = {:?}", bed.base.join("bound")));
    bed.write(FIRST_LOG, "entries");
    bed.sh("mkdir member/snap $BASE/bound; mount --bind $DIR $BASE/bound").ok();
    bed.sh(&format!("walguard why $DIR/{FIRST_LOG}")).says("a bind mount of the guarded directory");
    bed.sh("rm member/wal/*.wal").ok();
    assert_eq!(bed.paths("unsafe"), [FIRST_LOG]);
}

#[test]
fn a_healthy_life_raises_no_alarm_and_makes_no_copy() {
    let bed = Bed::guarded(POLICY);
    let etcd = Etcd::start(&bed);
    etcd.rotate();
    etcd.add_past_a_snapshot("a");
    etcd.ask("defrag");
    etcd.ask("snapshot save backup.db");
    etcd.add("b", 3);
    etcd.crash();

    // It purges when it starts, and every half minute.
    let etcd = Etcd::start(&bed);
    wait_for("the purge", || files(&bed, "*.wal").len() == 1 && files(&bed, "*.snap").len() <= 2);
    assert_eq!(etcd.keys(), 15);
    etcd.server.stop(Signal::TERM);
    let routine = bed.paths("routine");
    assert!(routine.contains(&FIRST_LOG.into()) && routine.contains(&"member/snap/db".into()));
    bed.assert_no_alarm();
    assert_eq!(bed.status()["copies"], 0);
}
