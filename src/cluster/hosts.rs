//! All that a volume asks about the hosts that guard DIR. The defaults are those of a single host.

use std::io;
use std::sync::Arc;

use super::{Authority, Cluster, ClusterState};
use crate::quarantine::Permit;

pub trait Hosts: Send + Sync {
    /// For the chores and commands that only a cluster has.
    fn cluster(&self) -> Option<&Cluster> {
        None
    }

    /// Whether DIR changes behind this kernel's back. Then only the sweeper destroys anything.
    fn is_shared(&self) -> bool {
        false
    }

    /// This host's, in the cluster.
    fn name(&self) -> Option<&str> {
        None
    }

    fn state(&self) -> Option<ClusterState> {
        None
    }

    /// Afterwards this host has each change of a lease whose command had returned.
    fn refresh_leases(&self) {}

    /// Waits for what the other hosts know, above all of this inode.
    fn confirm(&self, _ino: u64) {}

    /// Whether what the other hosts have open or leased can be learnt.
    fn is_in_touch(&self) -> bool {
        true
    }

    /// Whether the chores that one host does for all are this one's.
    fn is_sweeper(&self) -> bool {
        true
    }

    /// Not while a host that is cut off may have an entry open.
    fn may_expire(&self) -> bool {
        true
    }

    /// What it takes to destroy an entry, if anything.
    fn permit(&self, _authority: Authority) -> io::Result<Option<Arc<Permit>>> {
        Ok(None)
    }
}

pub struct SingleHost;

impl Hosts for SingleHost {}

impl Hosts for Cluster {
    fn cluster(&self) -> Option<&Cluster> {
        Some(self)
    }

    fn is_shared(&self) -> bool {
        true
    }

    fn name(&self) -> Option<&str> {
        Some(&self.host)
    }

    fn state(&self) -> Option<ClusterState> {
        Some(self.view())
    }

    fn refresh_leases(&self) {
        // With no room for a permit, the logs are read all the same.
        let _ = self.replica.permit();
    }

    fn confirm(&self, ino: u64) {
        self.ask_others(ino);
    }

    fn is_in_touch(&self) -> bool {
        self.is_connected()
    }

    fn is_sweeper(&self) -> bool {
        self.has_turn()
    }

    fn may_expire(&self) -> bool {
        !self.has_cut_off_host()
    }

    fn permit(&self, authority: Authority) -> io::Result<Option<Arc<Permit>>> {
        self.clear(authority).map(Some)
    }
}
