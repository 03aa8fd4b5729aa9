//! Real daemons that are each driven by a few scripts, through the same accidents and the same life.

mod any_daemon;
mod kafka;
mod mongodb;
mod mysql;
mod prometheus;
mod sqlite;

use std::time::Duration;

use rustix::process::Signal;

use crate::support::*;

/// Many times what any step takes on an idle machine.
const LONG: Duration = Duration::from_secs(180);

struct Daemon {
    profile: &'static str,
    /// Shell functions for every script: `serve`, which ends in `exec`, and `is_ready`.
    script: &'static str,
    /// Commits to a new daemon, which it may restart.
    fill: fn(&mut Server<'_>),
    /// How much of that can be read.
    count: fn(&Server<'_>) -> u32,
    all: u32,
}

/// What an accident does to a daemon with no guard.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Unguarded {
    Refuses,
    Loses,
    LosesAfterACrash,
    /// As far as this test can tell.
    Nothing,
}

struct Server<'a> {
    daemon: &'a Daemon,
    mnt: &'a TestMount,
    host: String,
    process: Option<Background>,
}

impl Daemon {
    fn policy(&self) -> String {
        format!("profile = '{}'", self.profile)
    }

    fn on<'a>(&'a self, mnt: &'a TestMount) -> Server<'a> {
        Server { daemon: self, mnt, host: own_loopback(), process: None }
    }

    /// Running, with all its data.
    fn filled<'a>(&'a self, mnt: &'a TestMount) -> Server<'a> {
        let mut server = self.on(mnt);
        server.start();
        (self.fill)(&mut server);
        server
    }

    /// Each accident happens to copies of what a guarded daemon leaves when it gets this signal.
    fn survives(&self, how: Signal, accidents: &[(&str, Unguarded)]) {
        let original = TestMount::guarded(&self.policy());
        self.filled(&original).stop(how);
        original.assert_no_alarm();
        let copy = || {
            let mnt = TestMount::new();
            original.sh(&format!("cp -a --sparse=always . {}", mnt.dir.display())).ok();
            mnt
        };
        for &(accident, expected) in accidents {
            let bare = copy();
            bare.sh(accident).ok();
            let mut server = self.on(&bare);
            let outcome = match server.try_start() {
                false => Unguarded::Refuses,
                true if server.count() < self.all => Unguarded::Loses,
                true => Unguarded::Nothing,
            };
            let expected = match expected {
                Unguarded::LosesAfterACrash if how == Signal::KILL => Unguarded::Loses,
                Unguarded::LosesAfterACrash => Unguarded::Nothing,
                other => other,
            };
            assert_eq!(outcome, expected, "unguarded, after {accident}");
            drop(server);

            let mnt = copy();
            let paged = mnt.base.join("paged");
            mnt.mount(&format!("profile = 'auto'\non_alarm = ['touch', '{}']", paged.display()));
            assert_eq!(mnt.status()["profile"], self.profile);
            mnt.sh(accident).ok();
            mnt.wg("check", &[]).exits(1);
            wait_for("on_alarm", || paged.exists());
            let mut server = self.on(&mnt);
            server.start();
            assert_eq!(server.count(), self.all, "guarded, after {accident}");
            mnt.wg("check", &[]).ok();
        }
    }

    /// The daemon goes on for a while after the accident, and is then killed.
    fn survives_while_running(&self, accident: &str, go_on: &str) {
        let mnt = TestMount::guarded(&self.policy());
        let mut server = self.filled(&mnt);
        server.sh(&format!("{accident}; {go_on}")).ok();
        server.stop(Signal::KILL);
        assert_eq!(mnt.safety(), "safe");
        server.start();
        assert!(server.count() > self.all);
        mnt.wg("check", &[]).ok();
    }

    /// Neither a backup nor a wipe gets the files that were deleted to make way for it.
    fn heals_nothing_into_a_backup_or_a_wipe(&self, restore: &str) {
        for (script, why) in [(restore, "as from a backup"), ("rm -r *", "wiped whole")] {
            let mnt = TestMount::guarded(&self.policy());
            self.filled(&mnt).stop(Signal::TERM);
            mnt.sh(&format!("cp -a . $BASE/backup; {script}")).ok();
            let before = mnt.tree();
            mnt.wg("check", &["--heal"]).exits(1).says(why);
            assert_eq!(mnt.tree(), before);
        }
    }

    /// With no heal, the daemon starts without what it has lost, and commits.
    fn refuses_a_late_restore(&self, accident: &str, go_on: &str, why: &str) {
        let mnt = TestMount::guarded(&format!("{}\nstart.heal = false", self.policy()));
        let mut server = self.filled(&mnt);
        server.stop(Signal::KILL);
        mnt.sh(accident).ok();
        server.start();
        server.sh(go_on).ok();
        server.stop(Signal::KILL);
        let before = mnt.tree();
        mnt.wg("restore", &["--unsafe", "--replace"]).exits(1).says("harmful").says(why);
        assert_eq!(mnt.tree(), before);
    }
}

impl Server<'_> {
    fn command(&self, script: &str) -> std::process::Command {
        let mut command = self.mnt.shell(&format!("cd $BASE\n{}\n{script}", self.daemon.script));
        command.env("HOST", &self.host).env("CHECKOUT", env!("CARGO_MANIFEST_DIR"));
        command
    }

    #[track_caller]
    fn sh(&self, script: &str) -> Run {
        run_within(LONG, &mut self.command(&format!("cd $DIR; {script}")))
    }

    fn try_start(&mut self) -> bool {
        let mut process = Background::start(&mut self.command("serve >>$BASE/daemon.log 2>&1"));
        wait_within(LONG, "the daemon", || !process.is_running() || self.sh("is_ready").code == 0);
        self.process = process.is_running().then_some(process);
        self.process.is_some()
    }

    #[track_caller]
    fn start(&mut self) {
        assert!(self.try_start(), "the daemon did not start");
    }

    fn stop(&mut self, how: Signal) {
        self.process.take().unwrap().stop(how);
    }

    fn restart(&mut self, how: Signal) {
        self.stop(how);
        self.start();
    }

    fn count(&self) -> u32 {
        (self.daemon.count)(self)
    }

    /// Kills the daemon when `work` has got to its first `call`, `delete` or `rename`, and starts it.
    fn crash_during(&mut self, call: &str, work: &str) {
        let start = || Background::start(&mut self.command(&format!("cd $DIR; {work}")));
        let (_client, stalled) = self.mnt.stall(&format!("{call}.journal"), start);
        signal(self.process.as_ref().unwrap().pid(), Signal::KILL);
        drop(stalled);
        self.restart(Signal::KILL);
    }

    /// Waits until the daemon has deleted a file whose path has `part` in it.
    #[track_caller]
    fn await_routine(&self, part: &str) {
        wait_for(part, || self.mnt.paths("routine").iter().any(|path| path.contains(part)));
    }
}

impl Drop for Server<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let log = std::fs::read(self.mnt.base.join("daemon.log")).unwrap_or_default();
            let log = String::from_utf8_lossy(&log);
            log.lines()
                .skip(log.lines().count().saturating_sub(40))
                .for_each(|it| eprintln!("  {it:.300}"));
        }
    }
}
