//! Whether a guard's mount reaches anything that could be its daemon.
//!
//! A sidecar without mount propagation has the same mounts as a container that the guard shares
//! with its daemon. Only what else runs there tells them apart.

use std::io;
use std::path::PathBuf;

use rustc_hash::FxHashSet;

use super::mountpoint::Guarded;
use super::protocol::Status;
use crate::identity::Utility;
use crate::sys::mounts::{self, Mount};
use crate::sys::peer::mount_namespace;
use crate::sys::proc::{self, Task};

/// What is wrong, and the fix.
pub const NO_PROPAGATION: [&str; 2] = [
    "the mount does not reach out of the guard's container, and no daemon runs in there, so it guards nothing",
    "give the container its volume with shared mount propagation, as with `-v PATH:PATH:rshared` or `mountPropagation: Bidirectional`",
];

/// Programs that only start another and wait for it.
const LAUNCHERS: &str = "catatonit docker-init dumb-init sudo timeout tini tini-static";

/// In doubt it is not, since that fails `check`.
pub fn is_isolated(mount: &Guarded, status: &Status) -> bool {
    let supervisor = (status.open_files == 0).then(|| mount.address.listener_pid()).flatten();
    supervisor.is_some_and(|supervisor| reaches_nobody(mount.device_number, supervisor))
}

pub(super) fn reaches_nobody(device: u64, supervisor: u32) -> bool {
    let Some(guard) = Guard::find(supervisor) else { return false };
    let mut seen = FxHashSet::default();
    let is_shown_to = |pid| mounts::of_process(pid).is_ok_and(|table| shows(&table, device));
    let reaches = |pid: u32| match mount_namespace(pid) {
        Ok(it) if it == guard.namespace => guard.has_company(pid),
        Ok(other) => seen.insert(other) && is_shown_to(pid),
        Err(error) => error.kind() == io::ErrorKind::PermissionDenied && is_shown_to(pid),
    };
    // From a pid namespace the host is out of sight, and a shared mount is taken to reach it.
    let is_shared = |table: Vec<Mount>| {
        table.iter().any(|mount| mount.dev == device && mount.shares_with.is_some())
    };
    !(proc::pids().map_or(true, |pids| pids.into_iter().any(reaches))
        || (proc::is_in_own_namespace() && mounts::all().map_or(true, is_shared)))
}

fn shows(table: &[Mount], device: u64) -> bool {
    table.iter().any(|mount| mount.dev == device && !mount.is_covered(table))
}

struct Guard {
    supervisor: u32,
    namespace: PathBuf,
    /// The supervisor and those that started it.
    line: Vec<u32>,
    started: u64,
}

impl Guard {
    fn find(supervisor: u32) -> Option<Self> {
        let line = proc::lineage(supervisor).map(|(pid, _)| pid).collect();
        let (namespace, task) = (mount_namespace(supervisor).ok()?, Task::read(supervisor)?);
        Some(Self { supervisor, namespace, line, started: task.started })
    }

    /// Whether a process in the guard's container may be the daemon, or the script that is about
    /// to start it. A probe or an operator's shell, which enters from outside, is neither.
    fn has_company(&self, pid: u32) -> bool {
        let Some(program) = proc::program(pid) else { return false };
        let program = program.to_string_lossy();
        let is_tool =
            Utility::of(&program).is_some() || LAUNCHERS.split(' ').any(|it| it == program);
        let is_own = || proc::lineage(pid).any(|(it, _)| it == self.supervisor);
        let is_inside = |pid| mount_namespace(pid).is_ok_and(|it| it == self.namespace);
        let has_older_root = || {
            let mut inside = proc::lineage(pid).take_while(|(it, _)| is_inside(*it));
            inside.any(|(_, task)| task.started <= self.started)
        };
        !is_own() && (!is_tool || (!self.line.contains(&pid) && has_older_root()))
    }
}
