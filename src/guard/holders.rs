//! Whether someone other than the deleter has a file open.
//!
//! The handle table only gives suspects. The kernel reports a close some time after it happened,
//! and never says who has inherited a descriptor. So `/proc` confirms before anyone is alarmed.

use std::io;
use std::time::{Duration, Instant};

use super::Guard;
use super::actors::Actor;
use crate::policy::Finding;
use crate::sys::proc;
use crate::text::inert;

/// How long a close gets to be reported before every process is searched, and before we give up.
const BEFORE_SEARCH: Duration = Duration::from_millis(20);
const BEFORE_DOUBT: Duration = Duration::from_millis(500);

impl Guard {
    pub(super) fn open_elsewhere(&self, ino: u64, deleter: Option<Actor>) -> Finding {
        let node = self.backing.node_of(ino);
        let is_deleter =
            |actor: u64| actor != 0 && deleter.is_some_and(|deleter| deleter.id == actor);
        let suspects = || -> Vec<u32> {
            let handles = self.backing.handles.on_node(node);
            let openers = handles.iter().map(|handle| handle.info.opener);
            openers.filter(|opener| !is_deleter(opener.tag)).map(|opener| opener.process).collect()
        };
        let closed = || Finding::no("no other process has it open");
        let openers = suspects();
        let (Some(&first), Some(hooks)) = (openers.first(), self.hooks.get()) else {
            return closed();
        };
        if deleter.is_none() {
            return held_by(first);
        }
        let inode = (hooks.device, ino);
        for pid in openers {
            match proc::has_open(pid, inode) {
                Ok(true) if !is_deleter(self.actors.of(pid).id) => return held_by(pid),
                Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                    return held_by(pid);
                }
                _ => {}
            }
        }
        let closes_within = |patience| {
            let deadline = Instant::now() + patience;
            while !suspects().is_empty() && Instant::now() < deadline {
                std::thread::sleep(Duration::from_micros(100));
            }
            suspects().is_empty()
        };
        if closes_within(BEFORE_SEARCH) {
            return closed();
        }
        let mut heirs = proc::pids().unwrap_or_default();
        heirs.retain(|&pid| proc::has_open(pid, inode).unwrap_or(false));
        match heirs.iter().find(|&&pid| !is_deleter(self.actors.of(pid).id)) {
            Some(&pid) => held_by(pid),
            None if !heirs.is_empty() || closes_within(BEFORE_DOUBT) => closed(),
            None => Finding::doubt("it is open or mapped in a process that walguard cannot see"),
        }
    }
}

fn held_by(pid: u32) -> Finding {
    let program = proc::program(pid).unwrap_or_else(|| "a process".into());
    Finding::yes(format!("{} (pid {pid}) has it open", inert(&program)))
}
