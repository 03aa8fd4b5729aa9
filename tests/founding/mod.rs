//! The three failures that walguard exists for, replayed call by call, guarded and unguarded.
//!
//! Current releases of HBase and Accumulo no longer make these calls in this order; the tests in
//! `daemons` give the real ones an outside deleter instead.

mod archiver;
mod collector;
mod race;
mod split;

use std::os::unix::process::CommandExt;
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
fn as_java(bed: &Bed, tool: &str) -> Command {
    let program = bed.base.join(tool).join("java");
    if !program.exists() {
        bed.sh(&format!("install -D \"$(type -P {tool})\" \"$BASE/{tool}/java\"")).ok();
    }
    let mut command = Command::new(program);
    command.arg0(tool).current_dir(&bed.dir).env("LC_ALL", "C");
    command
}

/// One step of a daemon, in a process of its own. The words of `line` are split at spaces.
#[track_caller]
fn step(bed: &Bed, line: &str) -> Run {
    let (tool, arguments) = line.split_once(' ').unwrap();
    run(as_java(bed, tool).args(arguments.split(' ')))
}
