//! Process numbers between a command and a guard, which may be in different pid namespaces.

use super::client::Target;
use super::protocol::Status;
use crate::lease::Process;
use crate::sys::peer::{Peer, nested_pids};
use crate::sys::proc::{self, Task};

/// One of this namespace's processes as the guard knows it, if that can be told.
pub fn for_guard(target: &Target, process: Process) -> Option<Process> {
    let Some(stream) = target.mount.as_ref().and_then(|it| it.address.connect().ok()) else {
        return Some(process);
    };
    match nested_pids(Peer::of(stream).ok()?.pid?).len() {
        0 | 1 => Some(process),
        depth => Some(Process { pid: *nested_pids(process.pid).get(depth - 1)?, ..process }),
    }
}

/// Gives a status this namespace's numbers, which an operator may well pass to `kill`.
pub fn localise(target: &Target, status: &mut Status) {
    if status.in_pid_namespace {
        let pids = status.worker_pid.iter_mut().chain(&mut status.supervisor_pid);
        pids.for_each(|pid| *pid = from_guard(target, *pid));
    }
}

/// This namespace's number for what the guard calls its supervisor or its worker. A guard that
/// cannot be seen from here keeps its own numbers.
pub fn from_guard(target: &Target, pid: u32) -> u32 {
    let supervisor = target.mount.as_ref().and_then(|mount| mount.address.listener_pid());
    let Some(supervisor) = supervisor.filter(|&it| nested_pids(it).len() > 1) else { return pid };
    let is_it = |&here: &u32| {
        (here == supervisor || Task::read(here).is_some_and(|task| task.parent == supervisor))
            && nested_pids(here).last() == Some(&pid)
    };
    proc::pids().unwrap_or_default().into_iter().find(is_it).unwrap_or(pid)
}
