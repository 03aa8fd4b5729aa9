//! The one place that says what an actor is here.

use super::{Actor, Actors, Utility};
use crate::policy::Policy;
use crate::sys::proc;

/// A command of the daemon's is a shell, and perhaps a script or two, below it.
const MAX_WRAPPERS: usize = 8;

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    /// `[start] by` names its program, or that has committed to a leased file here.
    Daemon,
    /// `expected_by` or `[start] except_by` names its program.
    Tool,
    Stranger,
}

/// What the guard has seen programs and actors do.
pub trait Conduct {
    /// Whether it has written and synced a leased file. Beside a daemon that is named, it takes
    /// two syncs of one file.
    fn has_committed(&self, program: &str) -> bool;
    /// Whether it is known as a daemon that has started.
    fn is_running(&self, actor: u64) -> bool;
}

#[derive(Clone, Copy)]
pub struct Identity<'a> {
    pub policy: &'a Policy,
    pub actors: &'a Actors,
    pub conduct: &'a dyn Conduct,
}

impl Identity<'_> {
    pub fn role(&self, program: &str) -> Role {
        let (start, is_it) = (&self.policy.start, |name: &String| name == program);
        let expected = self.policy.rules.iter().flat_map(|rule| &rule.expected_by);
        if start.by.iter().any(is_it) {
            Role::Daemon
        } else if expected.chain(&start.except_by).any(is_it) {
            Role::Tool
        } else if self.conduct.has_committed(program) && Utility::of(program).is_none() {
            Role::Daemon
        } else {
            Role::Stranger
        }
    }

    pub fn program(&self, actor: Actor) -> String {
        self.actors.program(actor.id).unwrap_or_default()
    }

    /// Whether its need counts as the daemon's, and its files as the daemon's own. Where the policy
    /// names no daemon, any program may be it but an operator's. Where no reader says what the
    /// daemon is either, so may a script.
    pub fn may_be_daemon(&self, actor: Actor) -> bool {
        let program = self.program(actor);
        match self.role(&program) {
            Role::Daemon => true,
            Role::Stranger if self.policy.start.by.is_empty() => match Utility::of(&program) {
                None => true,
                Some(Utility::Reader) => !self.policy.has_reader(),
                Some(Utility::Shell) => !self.policy.has_reader() && runs_script(actor.process),
                Some(Utility::Copier | Utility::FileTool) => false,
            },
            Role::Tool | Role::Stranger => false,
        }
    }

    /// Whether a running daemon has started it, as PostgreSQL does its `restore_command`.
    pub fn is_run_by_daemon(&self, actor: Actor) -> bool {
        let is_daemon = |pid| {
            proc::program(pid).is_some_and(|it| self.role(&it.to_string_lossy()) == Role::Daemon)
                && self.conduct.is_running(self.actors.of(pid).id)
        };
        proc::lineage(actor.process).skip(1).take(MAX_WRAPPERS).any(|(pid, _)| is_daemon(pid))
    }
}

/// A shell at a prompt has only options on its command line.
fn runs_script(pid: u32) -> bool {
    let line = proc::command_line(pid, 256).unwrap_or_default();
    line.to_string_lossy().split(' ').skip(1).any(|word| !word.starts_with('-'))
}
