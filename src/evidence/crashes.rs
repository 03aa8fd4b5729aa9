//! Telling a crash from a close.
//!
//! Each close of a writer's descriptor is a flush, and says who closes it. The release that follows
//! the last does not. A crash counts if it is the opener's, or that of whoever had it last.

use std::io;
use std::path::Path;

use jiff::Timestamp;

use super::Observations;
use crate::backing::{Backing, Caller, Handle};
use crate::identity::Actor;
use crate::sys::Stat;
use crate::sys::proc::{self, Task};
use crate::text::readable;

impl Observations {
    /// One of a writer's descriptors is being closed.
    pub fn note_flush(&self, caller: &Caller, handle: &Handle, now: Timestamp) -> io::Result<()> {
        let dying = self.actors.has_no_memory(caller.thread).then(|| Task::read(caller.thread));
        let dying = dying.flatten().filter(|it| it.is_exiting() && !is_clean_exit(it.exit_status));
        let process = dying.and_then(|_| proc::process_of(caller.thread));
        // A helper that was handed the descriptor by oversight may fail, and harm nothing.
        let is_failed_helper = |process: &u32| {
            *process != handle.info.opener.process
                && dying.is_some_and(|task| task.exit_status & 0x7f == 0)
                && Task::read(*process).is_some_and(|task| !task.forked_without_exec())
        };
        let Some(process) = process.filter(|it| !is_failed_helper(it)) else {
            self.history.closed_by_crash.remove(handle.id);
            return Ok(());
        };
        // The descriptor may have come from another program, such as a shell's `>>`.
        let own_name = proc::short_name(process).map(|name| readable(&name));
        let programs = self.actors.program(handle.info.opener.tag).into_iter().chain(own_name);
        if process == handle.info.opener.process {
            self.history.note_crash(&Stat::of(handle.file()?)?, programs.collect(), now)
        } else {
            self.history.closed_by_crash.insert(handle.id, programs.collect())
        }
    }

    /// Nobody has this handle any more.
    pub fn note_release(&self, handle: &Handle, now: Timestamp) -> io::Result<()> {
        if let Some(programs) = self.history.closed_by_crash.get(handle.id) {
            self.history.note_crash(&Stat::of(handle.file()?)?, programs, now)?;
            self.history.closed_by_crash.remove(handle.id);
        }
        Ok(())
    }

    /// Someone is about to read a file whose writer has died with its host. Until then that is only
    /// presumed, and ends if the host comes back.
    pub fn adopt_crash(&self, stat: &Stat, path: &Path) -> io::Result<()> {
        match self.holders.elsewhere.dead_writer(stat, path) {
            Some((program, then))
                if self.history.of(stat).and_then(|it| it.crashed) < Some(then) =>
            {
                self.history.note_crash(stat, vec![program], then)
            }
            _ => Ok(()),
        }
    }

    /// When a writer last died with the file open.
    pub fn crashed(&self, backing: &Backing, stat: &Stat, now: Timestamp) -> Option<Timestamp> {
        // The kernel does not wait for a release, so a delete can overtake it.
        for handle in backing.handles_on(stat.ino) {
            if self.history.closed_by_crash.contains(handle.id)
                && !self.holders.is_open(backing, &handle, stat.ino)
            {
                let _ = self.note_release(&handle, now);
            }
        }
        self.history.of(stat)?.crashed
    }

    /// Whether an actor runs a program that died with this file open. Any other that reads it
    /// afterwards is a tool, such as gzip. A crash that an older release saw names no program.
    pub fn runs_crashed_program(&self, actor: Actor, ino: u64) -> bool {
        let names = [
            self.actors.program(actor.id),
            proc::short_name(actor.process).map(|it| readable(&it)),
        ];
        let programs = self.history.crashed_programs(ino);
        programs.is_empty() || names.iter().flatten().any(|name| programs.contains(name))
    }
}

/// Exit code 0, or SIGINT or SIGTERM, as a signal or as the shell's code for it.
fn is_clean_exit(status: u64) -> bool {
    let (signal, code) = (status & 0x7f, status >> 8);
    matches!((signal, code), (0, 0 | 130 | 143) | (2 | 15, _))
}
