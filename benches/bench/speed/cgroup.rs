//! A cgroup with a CPU share of its own, as a service manager may give the guard.

use std::fs;
use std::path::{Path, PathBuf};

use crate::Result;

/// Removed when dropped.
pub struct Cgroup(PathBuf);

impl Cgroup {
    pub fn around(pid: i32) -> Result<Self> {
        let (first, unified) = (Path::new("/sys/fs/cgroup/cpu"), Path::new("/sys/fs/cgroup"));
        let top = if first.join("cpu.shares").exists() { first } else { unified };
        let dir = top.join(format!("walguard-bench-{pid}"));
        fs::create_dir(&dir).map_err(|error| format!("cannot make {}: {error}", dir.display()))?;
        let group = Self(dir);
        if !["cpu.shares", "cpu.weight"].iter().any(|file| group.0.join(file).exists()) {
            return Err(
                "cgroups have no CPU controller here, so leave own-cgroup out of --targets".into(),
            );
        }
        fs::write(group.0.join("cgroup.procs"), pid.to_string())?;
        Ok(group)
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        let _ = fs::remove_dir(&self.0);
    }
}
