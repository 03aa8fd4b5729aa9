//! A throwaway view of this machine, on which walguard can be installed and the checkout is absent.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;
use std::time::Duration;

use super::checkout;
use crate::support::*;

/// The dash makes systemd escape the instance's name.
pub const DIR: &str = "/srv/app-1/wal";
pub const NAME: &str = r"srv-app\x2d1-wal";

pub struct Server {
    /// Every process on the server ends with this one.
    init: Background,
    pub mnt: TestMount,
}

impl Server {
    pub fn new() -> Self {
        let mnt = TestMount::new();
        let mut command = Command::new("unshare");
        command.args(["--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]);
        command.arg(checkout("tests/operator/boot")).arg(&mnt.base).arg(checkout(""));
        let mut init = Background::start(command.current_dir("/"));
        wait_for("the server", || mnt.base.join("booted").exists() || !init.is_running());
        assert!(init.is_running(), "{:#?}", init.wait());
        let server = Self { init, mnt };
        server.sh("mkdir -p $DIR; ! command -v walguard").ok();
        server
    }

    /// With the package installed, and its file at `$BASE/walguard.deb`.
    pub fn with_package() -> Self {
        let (package, server) = (package(), Self::new());
        std::fs::copy(package, server.mnt.base.join("walguard.deb")).unwrap();
        server.sh("dpkg --path-include='*' --install $BASE/walguard.deb").ok();
        server
    }

    /// Runs a script under `bash -e`, with the variables that the manual uses.
    #[track_caller]
    pub fn sh(&self, script: &str) -> Run {
        run(&mut self.shell(script))
    }

    /// Kills both of the guard's processes, which leaves a dead mount.
    pub fn kill_guard(&self) {
        self.sh("kill -9 $(walguard status $DIR --json | jq '.supervisor_pid, .worker_pid')").ok();
        wait_for("a dead mount", || self.sh("walguard status $DIR").stderr.contains("is dead"));
    }

    pub fn shell(&self, script: &str) -> Command {
        let namespace = |flag, name| format!("--{flag}=/proc/{}/ns/{name}", self.init.pid());
        let mut command = Command::new("nsenter");
        command.args([namespace("mount", "mnt"), namespace("pid", "pid_for_children")]);
        command.args(["bash", "-eo", "pipefail", "-c", script]).env_clear();
        command.env("PATH", "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin");
        command.envs([("DIR", DIR), ("NAME", NAME), ("DAEMON", "app"), ("PROFILE", "generic")]);
        command.env("BASE", &self.mnt.base);
        command
    }
}

/// The binary under test, packaged once.
fn package() -> &'static Path {
    static PACKAGE: OnceLock<PathBuf> = OnceLock::new();
    PACKAGE.get_or_init(|| {
        let mut command = Command::new(checkout("scripts/package"));
        command.args(["--binary", WALGUARD, "--output", env!("CARGO_TARGET_TMPDIR")]);
        run_within(Duration::from_secs(600), &mut command).ok().into()
    })
}
