//! Redis under the `redis` profile.

use std::process::Command;

use rustix::process::Signal;

use crate::support::*;

const POLICY: &str = r#"profile = "redis""#;

struct Redis<'a> {
    mnt: &'a TestMount,
    server: Background,
}

impl<'a> Redis<'a> {
    fn start(mnt: &'a TestMount) -> Self {
        Self::start_with(mnt, &[])
    }

    fn start_with(mnt: &'a TestMount, options: &[&str]) -> Self {
        let mut redis = Self::try_start(mnt, options);
        assert!(redis.server.is_running(), "{:#?}", redis.server.wait());
        redis
    }

    fn try_start(mnt: &'a TestMount, options: &[&str]) -> Self {
        let mut command = Command::new("redis-server");
        command.args(["--port", "0", "--appendonly", "yes", "--save", ""]).args(options);
        command.arg("--unixsocket").arg(mnt.base.join("socket")).arg("--dir").arg(&mnt.dir);
        let mut redis = Self { mnt, server: Background::start(&mut command) };
        wait_for("Redis", || {
            !redis.server.is_running() || redis.try_ask("ping").stdout == "PONG\n"
        });
        redis
    }

    fn try_ask(&self, command: &str) -> Run {
        let socket = self.mnt.base.join("socket");
        run(Command::new("redis-cli").args(["-e", "-s"]).arg(socket).args(command.split(' ')))
    }

    fn ask(&self, command: &str) -> String {
        self.try_ask(command).ok()
    }

    fn add(&self, prefix: &str, count: u32) {
        let pairs: Vec<_> = (0..count).map(|n| format!("{prefix}{n} value")).collect();
        self.ask(&format!("mset {}", pairs.join(" ")));
    }

    fn keys(&self) -> u32 {
        self.ask("dbsize").parse().unwrap()
    }

    /// Runs `bgrewriteaof` or `bgsave` to its end.
    fn finish(&self, job: &str) {
        self.ask(job);
        let done = [
            "aof_rewrite_in_progress:0",
            "aof_rewrite_scheduled:0",
            "aof_last_bgrewrite_status:ok",
            "rdb_bgsave_in_progress:0",
            "rdb_last_bgsave_status:ok",
        ];
        wait_for(job, || {
            let info = self.ask("info persistence");
            done.iter().all(|line| info.contains(line))
        });
    }

    fn crash(self) {
        self.server.stop(Signal::KILL);
    }
}

/// Leaves 150 keys, in parts that have been rewritten this many times.
fn fill_and_crash(mnt: &TestMount, rewrites: u32) {
    let redis = Redis::start(mnt);
    redis.add("early", 100);
    (0..rewrites).for_each(|_| redis.finish("bgrewriteaof"));
    redis.add("late", 50);
    redis.crash();
}

#[test]
fn unguarded_it_starts_with_no_keys_when_the_manifest_is_deleted() {
    let mnt = TestMount::new();
    fill_and_crash(&mnt, 1);
    mnt.sh("rm appendonlydir/*.manifest").ok();
    assert_eq!(Redis::start(&mnt).keys(), 0);
}

#[test]
fn every_key_comes_back_after_the_manifest_is_deleted() {
    let mnt = TestMount::guarded(POLICY);
    fill_and_crash(&mnt, 1);
    mnt.sh("rm appendonlydir/*.manifest").ok();
    mnt.restore_as_check_says();
    assert_eq!(Redis::start(&mnt).keys(), 150);
}

#[test]
fn a_plain_start_heals_each_accident() {
    for accident in ["rm *.manifest", "rm *.aof", "rm *.rdb *.manifest", "truncate -s 0 *.aof"] {
        let mnt = TestMount::guarded(POLICY);
        fill_and_crash(&mnt, 1);
        mnt.sh(&format!("cd appendonlydir; {accident}; echo starting >> ../redis.log")).ok();
        assert_eq!(Redis::start(&mnt).keys(), 150, "after {accident}");
        mnt.wg("check", &[]).ok();
    }
}

#[test]
fn a_wipe_is_not_healed_and_a_refused_start_writes_nothing() {
    let mnt = TestMount::guarded(&format!("{POLICY}\n{REFUSE}"));
    fill_and_crash(&mnt, 1);
    mnt.sh("rm -r *").ok();
    mnt.assert_refused(|| Redis::try_start(&mnt, &[]).server.is_running());
    mnt.do_as_check_says("walguard dismiss");

    // One that is running is not starting, though it has nothing open.
    let redis = Redis::start_with(&mnt, &["--appendonly", "no"]);
    assert_eq!(redis.keys(), 0);
    redis.ask("save");
    mnt.kill_worker();
    mnt.sh("rm dump.rdb").ok();
    redis.ask("save");
}

#[test]
fn every_key_comes_back_though_redis_has_since_written_over_the_parts() {
    for rewrites in 0..3 {
        let mnt = TestMount::guarded(&format!("{POLICY}\nstart.heal = false"));
        fill_and_crash(&mnt, rewrites);
        mnt.sh("rm appendonlydir/*.manifest").ok();
        let unaware = Redis::start(&mnt);
        assert_eq!(unaware.keys(), 0);
        (0..3).for_each(|_| unaware.finish("bgrewriteaof"));
        unaware.crash();
        mnt.restore_as_check_says();
        assert_eq!(Redis::start(&mnt).keys(), 150, "after {rewrites} rewrites");
    }
}

#[test]
fn deleting_the_manifest_first_does_not_unprotect_the_parts() {
    let mnt = TestMount::guarded(POLICY);
    let names = ["--appenddirname", "journal", "--appendfilename", "my café"];
    let redis = Redis::start_with(&mnt, &names);
    redis.add("early", 100);
    redis.finish("bgrewriteaof");
    redis.add("late", 50);
    redis.crash();
    mnt.sh("touch 'journal/my café.1.incr.aof'; rm journal/*.1.incr.aof").ok();
    mnt.assert_no_alarm();

    mnt.sh("rm journal/*.manifest; rm -r journal").ok();
    let lost = ["2.base.rdb", "2.incr.aof", "manifest"].map(|end| format!("journal/my café.{end}"));
    assert_eq!(mnt.paths("unsafe"), lost);
    mnt.restore_as_check_says();
    assert_eq!(Redis::start_with(&mnt, &names).keys(), 150);
}

#[test]
fn a_part_that_is_cut_and_a_dump_that_is_deleted_are_saved() {
    let mnt = TestMount::guarded(POLICY);
    let redis = Redis::start(&mnt);
    redis.add("key", 100);
    redis.ask("save");
    redis.crash();
    mnt.sh("truncate -s 100 appendonlydir/*.incr.aof; rm dump.rdb").ok();
    assert_eq!(mnt.paths("unsafe"), ["appendonlydir/appendonly.aof.1.incr.aof", "dump.rdb"]);
    mnt.restore_as_check_says();
    assert_eq!(Redis::start(&mnt).keys(), 100);
}

#[test]
fn a_healthy_life_raises_no_alarm_and_makes_no_copy() {
    let mnt = TestMount::guarded(POLICY);
    // The second life begins with Redis 6's single file, which the first start moves.
    for old_style in [false, true] {
        if old_style {
            mnt.sh(r"walguard allow $DIR --reason test -- rm -r appendonlydir dump.rdb
                     printf '*1\r\n$8\r\nflushall\r\n' >appendonly.aof")
                .ok();
        }
        let redis = Redis::start(&mnt);
        for round in ["a", "b", "c"] {
            redis.add(round, 50);
            redis.finish("bgrewriteaof");
            redis.finish("bgsave");
            redis.ask("save");
        }
        redis.ask("config set appendonly no");
        redis.ask("config set appendonly yes");
        redis.finish("ping");
        redis.add("d", 50);
        redis.crash();
        mnt.sh(r"printf '*3\r\n$3\r\nset\r\n$4\r\nto' >>$(echo appendonlydir/*.incr.aof)").ok();

        let redis = Redis::start(&mnt);
        assert_eq!(redis.keys(), 200);
        redis.server.stop(Signal::TERM).exits(0).says("Truncating the AOF");
    }
    assert!(mnt.paths("routine").contains(&"appendonlydir/appendonly.aof.2.incr.aof".into()));
    mnt.assert_no_alarm();
    assert_eq!(mnt.status()["copies"], 0);
}

#[test]
fn a_mount_that_would_break_redis_or_be_blind_is_refused() {
    let mut mnt = TestMount::new();
    fill_and_crash(&mnt, 0);
    mnt.sh("rm appendonlydir/*.manifest").ok();
    mnt.try_mount(POLICY, &[]).exits(1).says("appendonly.aof.manifest is missing");
    mnt.dir.push("appendonlydir");
    mnt.try_mount(POLICY, &[]).exits(1).says("guard the directory above");
}

#[test]
fn cutting_off_a_torn_first_command_or_fixing_a_part_raises_no_alarm_and_holds() {
    let mnt = TestMount::guarded(POLICY);
    Redis::start(&mnt).crash();
    mnt.sh(r"printf '*3\r\n$3\r\nSE' | tee -a appendonlydir/*.incr.aof").ok();
    let redis = Redis::start(&mnt);
    redis.add("key", 10);
    redis.crash();
    mnt.sh("echo garbage | tee -a appendonlydir/*.incr.aof; redis-check-aof --fix appendonlydir/*.manifest <<<y").ok();
    assert_eq!(Redis::start(&mnt).keys(), 10);
    mnt.assert_no_alarm();
}
