//! The three failures that walguard exists for, replayed call by call, guarded and unguarded.
//!
//! Current releases of HBase and Accumulo no longer make these calls in this order; the tests in
//! `daemons` give the real ones an outside deleter instead.

mod archiver;
mod collector;
mod race;
mod split;

use std::cell::Cell;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use crate::support::*;

const HBASE: &str = "profile = 'hbase'";

/// The `hbase` profile, with other ages at which an archive directory and file stop being new.
pub fn hbase_with_ages(directory: &str, file: &str) -> String {
    let parts: Vec<&str> =
        include_str!("../../mount/profiles/hbase.toml").split("\"1m\"").collect();
    let [before, between, after] = parts[..] else { panic!("the profile has other ages now") };
    format!("{before}'{directory}'{between}'{file}'{after}")
}

/// `tool` as a program named `java`, so that rules about outsiders cannot be what saves a file.
fn as_java(mnt: &TestMount, tool: &str) -> Command {
    let program = mnt.base.join(tool).join("java");
    if !program.exists() {
        mnt.sh(&format!("install -D \"$(type -P {tool})\" \"$BASE/{tool}/java\"")).ok();
    }
    let mut command = Command::new(program);
    command.arg0(tool).current_dir(next_host(mnt)).env("LC_ALL", "C");
    command
}

/// In a cluster, each step is on another host than the two before, and none on the server's.
fn next_host(mnt: &TestMount) -> &Path {
    thread_local!(static STEPS: Cell<usize> = const { Cell::new(0) });
    let step = STEPS.replace(STEPS.get() + 1);
    mnt.peers.get(step % mnt.peers.len().max(1)).unwrap_or(&mnt.dir)
}

/// Runs a scenario under one guard, and then under four.
fn alone_and_across_hosts(policy: &str, scenario: impl Fn(&TestMount)) {
    scenario(&TestMount::guarded(policy));
    scenario(&Hosts::guarded(4, policy)[0]);
}

/// One step of a daemon, in a process of its own. The words of `line` are split at spaces.
#[track_caller]
fn step(mnt: &TestMount, line: &str) -> Run {
    let (tool, arguments) = line.split_once(' ').unwrap();
    run(as_java(mnt, tool).args(arguments.split(' ')))
}
