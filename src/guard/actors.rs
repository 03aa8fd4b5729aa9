//! Who is calling. An actor is a process with its threads and the children that it forked
//! without exec: a whole PostgreSQL server is one, and two JVMs are two.

use std::sync::{Arc, OnceLock};

use dashmap::DashMap;
use rustc_hash::FxBuildHasher;

use crate::backing::{Caller, Opener};
use crate::quarantine::Who;
use crate::sys::proc::{self, MemoryFile, Task, TaskFile};
use crate::text::readable;

/// Each holds up to two descriptors.
const MAX_CACHED: usize = 256;
const MAX_COMMAND_BYTES: u64 = 512;

#[derive(Clone, Copy, Debug, Default)]
pub struct Actor {
    /// Zero for a caller that `/proc` does not show.
    pub id: u64,
    /// The calling process, which may be a child of the actor's first.
    pub process: u32,
}

#[derive(Default)]
pub struct Actors {
    by_thread: DashMap<u32, Arc<Cached>, FxBuildHasher>,
}

struct Cached {
    file: TaskFile,
    memory: OnceLock<Option<MemoryFile>>,
    task: Task,
    actor: Actor,
}

impl Actors {
    /// One read of `/proc` for a known thread, to see that it is still there and has not exec'd.
    pub fn of(&self, thread: u32) -> Actor {
        let same_program = |a: Task, b: Task| {
            (a.image, a.forked_without_exec()) == (b.image, b.forked_without_exec())
        };
        if let Some(cached) = self.cached(thread)
            && cached.file.read().is_some_and(|now| same_program(now, cached.task))
        {
            return cached.actor;
        }
        let Some(cached) = identify(thread) else {
            return Actor { id: 0, process: thread };
        };
        if self.by_thread.len() >= MAX_CACHED {
            self.by_thread.clear();
        }
        self.by_thread.entry(thread).insert(Arc::new(cached)).actor
    }

    pub fn opener(&self, caller: &Caller) -> Opener {
        let actor = self.of(caller.thread);
        Opener { user: caller.user, process: actor.process, tag: actor.id }
    }

    /// See [`MemoryFile::is_empty`].
    pub fn has_no_memory(&self, thread: u32) -> bool {
        let open = || MemoryFile::open(thread);
        // A kept file fails once its thread is gone, even if another has the number now.
        let kept =
            self.cached(thread).and_then(|it| it.memory.get_or_init(open).as_ref()?.is_empty());
        kept.or_else(|| open()?.is_empty()).unwrap_or(false)
    }

    fn cached(&self, thread: u32) -> Option<Arc<Cached>> {
        self.by_thread.get(&thread).map(|cached| cached.clone())
    }

    /// Closes the descriptors of threads that have ended.
    pub fn prune(&self) {
        let threads: Vec<_> =
            self.by_thread.iter().map(|pair| (*pair.key(), pair.value().clone())).collect();
        for (thread, _) in threads.iter().filter(|(_, cached)| cached.file.read().is_none()) {
            self.by_thread.remove(thread);
        }
    }
}

fn identify(thread: u32) -> Option<Cached> {
    let file = TaskFile::open(thread)?;
    let task = file.read()?;
    let process = proc::process_of(thread)?;
    let (mut pid, mut first) = (process, Task::read(process)?);
    // An orphan's new parent runs another program, which the image shows.
    while first.forked_without_exec()
        && let Some(parent) = Task::read(first.parent).filter(|parent| parent.image == first.image)
    {
        (pid, first) = (first.parent, parent);
    }
    let identity = [pid.into(), first.started, first.image.0, first.image.1].map(u64::to_le_bytes);
    let id = crate::memory::key(identity.iter().map(|part| &part[..]));
    Some(Cached { file, memory: OnceLock::new(), task, actor: Actor { id, process } })
}

/// Everything that an operator would want to know of a deleter.
pub fn describe(caller: &Caller, actor: Actor) -> Who {
    let program = |pid| proc::program(pid).map(|name| readable(&name));
    let parent_pid = Task::read(actor.process).map(|task| task.parent).filter(|&pid| pid != 0);
    let name = program(caller.thread).unwrap_or_else(|| "unknown".into());
    let command = proc::command_line(caller.thread, MAX_COMMAND_BYTES);
    Who {
        pid: actor.process,
        uid: Some(caller.user.uid),
        command: command.map_or_else(|| name.clone(), |line| readable(&line)),
        program: name,
        parent_pid,
        parent: parent_pid.and_then(program),
        unit: proc::systemd_unit(actor.process),
    }
}
