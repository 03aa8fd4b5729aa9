//! A real daemon that a few shell functions drive.

use std::process::Command;
use std::time::Duration;

use rustix::process::Signal;

use super::*;

/// Many times what any step takes on an idle machine.
pub const LONG: Duration = Duration::from_secs(180);

pub struct Server<'a> {
    pub mnt: &'a TestMount,
    functions: String,
    host: String,
    process: Option<Background>,
}

impl<'a> Server<'a> {
    /// Every script has the `functions`, which must include `serve`, ending in `exec`, and
    /// `is_ready`. It also has `$HOST`, an address on loopback, and the running daemon's `$PID`.
    pub fn new(mnt: &'a TestMount, functions: &str) -> Self {
        Self { mnt, functions: functions.into(), host: own_loopback(), process: None }
    }

    fn command(&self, script: &str) -> Command {
        let mut command = self.mnt.shell(&format!("cd $BASE\n{}\n{script}", self.functions));
        command.env("HOST", &self.host).env("CHECKOUT", env!("CARGO_MANIFEST_DIR"));
        command.env("PID", self.process.as_ref().map_or(String::new(), |it| it.pid().to_string()));
        command
    }

    /// Runs a script in DIR.
    #[track_caller]
    pub fn sh(&self, script: &str) -> Run {
        let mut run = run_within(LONG, &mut self.command(&format!("cd $DIR; {script}")));
        // The functions would bury it in a failure's message.
        run.command = format!("in {}: {script}", self.mnt.dir.display());
        run
    }

    pub fn pid(&self) -> u32 {
        self.process.as_ref().unwrap().pid()
    }

    pub fn is_running(&mut self) -> bool {
        self.process.as_mut().is_some_and(Background::is_running)
    }

    pub fn try_start(&mut self) -> bool {
        self.process = Some(Background::start(&mut self.command("serve >>$BASE/daemon.log 2>&1")));
        wait_within(LONG, "the daemon", || !self.is_running() || self.sh("is_ready").code == 0);
        self.is_running()
    }

    #[track_caller]
    pub fn start(&mut self) {
        assert!(self.try_start(), "the daemon did not start");
    }

    pub fn stop(&mut self, how: Signal) {
        self.process.take().unwrap().stop(how);
    }

    /// Stops it with a script, if it is running.
    #[track_caller]
    pub fn stop_by(&mut self, script: &str) {
        if self.is_running() {
            self.sh(script).ok();
            self.process.take().unwrap().wait();
        }
    }

    pub fn restart(&mut self, how: Signal) {
        self.stop(how);
        self.start();
    }

    /// What the function `count` prints.
    #[track_caller]
    pub fn count(&self) -> u32 {
        self.sh("count").ok().parse().unwrap()
    }

    /// Kills the daemon when `work` has got to its first `call`, `delete` or `rename`, and starts it.
    pub fn crash_during(&mut self, call: &str, work: &str) {
        let start = || Background::start(&mut self.command(&format!("cd $DIR; {work}")));
        let (_client, stalled) = self.mnt.stall(&format!("{call}.journal"), start);
        signal(self.pid(), Signal::KILL);
        drop(stalled);
        self.restart(Signal::KILL);
    }

    /// Waits until the daemon has deleted a file whose path has `part` in it.
    #[track_caller]
    pub fn await_routine(&self, part: &str) {
        wait_for(part, || self.mnt.paths("routine").iter().any(|path| path.contains(part)));
    }
}

impl Drop for Server<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let log = std::fs::read(self.mnt.base.join("daemon.log")).unwrap_or_default();
            let log = String::from_utf8_lossy(&log);
            eprintln!("the end of the log of the daemon in {}:", self.mnt.dir.display());
            log.lines()
                .skip(log.lines().count().saturating_sub(40))
                .for_each(|it| eprintln!("  {it:.300}"));
        }
    }
}
