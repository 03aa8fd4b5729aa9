//! A walguard mount, driven through its command line.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde::Deserialize;

use crate::{Bench, Result, mounts, run};

/// The hard and the soft limit of a guard here.
pub const DESCRIPTORS: usize = 4096;

/// Unmounted when dropped. Its policy and its log lie beside the directory.
pub struct Guard {
    pub dir: PathBuf,
    binary: PathBuf,
}

/// The part of `status --json` that is used here.
#[derive(Deserialize)]
pub struct Status {
    pub worker_pid: i32,
    pub passthrough: bool,
    pub rules: usize,
    pub leases: Leases,
    pub quarantine: Quarantine,
    pub large_listings: usize,
    pub requests: BTreeMap<String, u64>,
    pub delete_latency: Latency,
    pub cluster: Option<Cluster>,
}

#[derive(Deserialize)]
pub struct Cluster {
    pub etcd: Option<String>,
    pub etcd_requests: u64,
    pub sweeper: Option<String>,
}

#[derive(Deserialize)]
pub struct Leases {
    pub taken: usize,
}

#[derive(Deserialize)]
pub struct Quarantine {
    pub entries: usize,
    pub r#unsafe: usize,
    pub allocated: usize,
    pub indexing: bool,
}

#[derive(Deserialize)]
pub struct Latency {
    pub count: u64,
    pub sum_seconds: f64,
}

impl Guard {
    /// An empty `policy` is the default one.
    pub fn mount(bench: &Bench, dir: &Path, policy: &str, flags: &[&str]) -> Result<Self> {
        Self::mount_with(DESCRIPTORS, bench, dir, policy, flags)
    }

    /// For a daemon that has more files open than [`DESCRIPTORS`] allows.
    pub fn mount_with(
        descriptors: usize,
        bench: &Bench,
        dir: &Path,
        policy: &str,
        flags: &[&str],
    ) -> Result<Self> {
        let policy_file = dir.with_extension("toml");
        fs::write(&policy_file, policy)?;
        let guard = Self { dir: dir.into(), binary: bench.walguard.clone() };
        let mut mount = Command::new("prlimit");
        mount.arg(format!("--nofile={descriptors}")).arg(&guard.binary).arg("mount").arg(dir);
        mount.arg("--policy").arg(policy_file).arg("--log").arg(dir.with_extension("log"));
        run::output(mount.args(flags))?;
        Ok(guard)
    }

    /// Makes a directory with an empty quarantine, and leaves it unmounted.
    pub fn prepare(bench: &Bench, dir: PathBuf) -> Result<PathBuf> {
        fs::create_dir_all(&dir)?;
        Self::mount(bench, &dir, "", &[]).map(|_| dir)
    }

    /// `walguard VERB DIR`, where the verb may be two words.
    pub fn command(&self, verb: &str) -> Command {
        let mut command = Command::new(&self.binary);
        command.args(verb.split(' ')).arg(&self.dir);
        command
    }

    pub fn status(&self) -> Result<Status> {
        Ok(serde_json::from_str(&run::output(self.command("status").arg("--json"))?)?)
    }

    pub fn reload(&self, policy: &str) -> Result<()> {
        fs::write(self.dir.with_extension("toml"), policy)?;
        run::output(&mut self.command("reload")).map(drop)
    }

    /// Waits until the worker has read the quarantine, and returns how many entries it found.
    pub fn await_index(&self) -> Result<usize> {
        run::wait_until(|| Ok(!self.status()?.quarantine.indexing))?;
        Ok(self.status()?.quarantine.entries)
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        if run::output(&mut self.command("unmount")).is_err() {
            mounts::abort(&self.dir);
        }
    }
}

/// Fails if a measurement would not be of what its table says.
pub fn expect(what: &str, found: usize, expected: usize) -> Result<()> {
    if found == expected {
        return Ok(());
    }
    Err(format!("the guard has {found} {what}, and should have {expected}").into())
}
