//! `hosts/NAME`: in a cluster, each host's own part of the quarantine. No other host writes there.

use std::io;
use std::sync::Arc;

use super::QuarantineDir;
use super::dir::{HOSTS, Host, JOURNAL, PERMITS};
use super::staging::STAGING;
use crate::sys::{self, Dir};

impl QuarantineDir {
    /// Sorted. There are none in a single host's quarantine.
    pub fn host_names(&self) -> io::Result<Vec<String>> {
        let Some(hosts) = sys::optional(self.dir.subdir(HOSTS))? else { return Ok(Vec::new()) };
        let mut names = hosts.names_afresh()?;
        // A stray file must not hide the hosts' leases.
        names.retain(|name| !hosts.stat(name).is_ok_and(|it| !it.is_dir()));
        names.sort_unstable();
        Ok(names)
    }

    pub fn home_of(&self, host: &str) -> io::Result<Self> {
        Ok(Self::new(self.dir.subdir(HOSTS)?.subdir(host)?, self.path.join(HOSTS).join(host)))
    }

    /// The same quarantine, opened for a host that it has.
    pub fn for_host(&self, name: &str) -> io::Result<Self> {
        let host = Host { name: name.into(), home: self.home_of(name)? };
        Ok(Self { host: Some(Arc::new(host)), ..self.clone() })
    }

    /// For looking from a machine that is none of its hosts, with that host's policy.
    pub fn as_seen_by(&self, name: &str) -> io::Result<Self> {
        let host = Host { name: String::new(), home: self.home_of(name)? };
        Ok(Self { host: Some(Arc::new(host)), ..self.clone() })
    }

    /// Like [`Self::for_host`], and makes the host's directory if need be.
    pub fn add_host(&self, name: &str) -> io::Result<Self> {
        let home = self.private_dir(&self.private_dir(&self.dir, HOSTS)?, name)?;
        [STAGING, JOURNAL].iter().try_for_each(|name| self.private_dir(&home, name).map(drop))?;
        self.for_host(name)
    }

    pub(super) fn private_dir(&self, parent: &Dir, name: &str) -> io::Result<Dir> {
        let dir = parent.ensure_dir(name, 0o700)?;
        self.adopt(&dir)?;
        Ok(dir)
    }

    /// For a quarantine that has left its cluster.
    pub fn remove_hosts(&self) -> io::Result<()> {
        let remove = |name| std::fs::remove_dir_all(sys::fd_path(&self.dir).join(name));
        [HOSTS, PERMITS].into_iter().try_for_each(|name| sys::optional(remove(name)).map(drop))
    }
}
