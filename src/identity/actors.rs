//! Who is calling. An actor is a process with its threads and the children that it forked
//! without exec: a whole PostgreSQL server is one, and two JVMs are two. It stays the same actor
//! when it daemonises.

use std::io;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use dashmap::DashMap;
use parking_lot::Mutex;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};
use serde::{Deserialize, Serialize};

use crate::backing::{Caller, Handle, Opener};
use crate::memory::{Memory, Region, Table};
use crate::quarantine::Who;
use crate::sys::proc::{self, MemoryFile, Task, TaskFile};
use crate::text::readable;

/// Each holds up to two descriptors.
const MAX_CACHED: usize = 256;
const MAX_COMMAND_BYTES: u64 = 512;
/// How many more actors are met before those that have ended are forgotten.
const PRUNE_AFTER: usize = 1000;

/// See [`Task::image`].
type Image = (u64, u64);

#[derive(Clone, Copy, Debug, Default)]
pub struct Actor {
    /// Zero for a caller that `/proc` does not show.
    pub id: u64,
    /// The calling process, which may be a child of the actor's first.
    pub process: u32,
}

impl Actor {
    /// Whoever opened it.
    pub fn of(handle: &Handle) -> Self {
        Self { id: handle.info.opener.tag, process: handle.info.opener.process }
    }
}

pub struct Actors {
    by_thread: DashMap<u32, Arc<Cached>, FxBuildHasher>,
    known: Table<Known>,
    /// The last actor that was met with each image. An orphan has nothing else of its parent's.
    by_image: DashMap<Image, u64, FxBuildHasher>,
    known_after_pruning: AtomicUsize,
    census: Mutex<Arc<Census>>,
}

#[derive(Serialize, Deserialize)]
struct Known {
    image: Image,
    program: String,
}

/// Every process, at one moment.
#[derive(Default)]
struct Census {
    by_image: FxHashMap<Image, Vec<u32>>,
    /// The actors that had been met before that moment, and had no process left.
    ended: FxHashSet<u64>,
}

struct Cached {
    file: TaskFile,
    memory: OnceLock<Option<MemoryFile>>,
    task: Task,
    actor: Actor,
}

impl Actors {
    pub fn open(memory: &Memory) -> io::Result<Self> {
        let known: Table<Known> = memory.table(Region::Actors)?;
        Ok(Self {
            by_thread: DashMap::default(),
            by_image: known.entries().into_iter().map(|(id, known)| (known.image, id)).collect(),
            known_after_pruning: known.len().into(),
            census: Mutex::default(),
            known,
        })
    }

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
        let Some(cached) = self.identify(thread) else {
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

    /// The base name of the actor's executable, also after it has died.
    pub fn program(&self, actor: u64) -> Option<String> {
        Some(self.known.get(actor)?.program)
    }

    /// The processes that an actor has now. This reads all of `/proc`, unless it is known to have none.
    pub fn processes(&self, actor: u64) -> Vec<u32> {
        let has_ended = self.census.lock().ended.contains(&actor);
        let Some(known) = self.known.get(actor).filter(|_| !has_ended) else { return Vec::new() };
        self.take_census().by_image.get(&known.image).cloned().unwrap_or_default()
    }

    fn take_census(&self) -> Arc<Census> {
        let (known, mut census) = (self.known.entries(), Census::default());
        let Ok(pids) = proc::pids() else { return Arc::default() };
        for (pid, task) in pids.into_iter().filter_map(|pid| Some((pid, Task::read(pid)?))) {
            census.by_image.entry(task.image).or_default().push(pid);
        }
        let ended = known.iter().filter(|(_, known)| !census.by_image.contains_key(&known.image));
        census.ended = ended.map(|(id, _)| *id).collect();
        let census = Arc::new(census);
        *self.census.lock() = census.clone();
        census
    }

    /// Closes the descriptors of threads that have ended, and forgets such actors unless `in_use`.
    pub fn prune(&self, in_use: impl FnOnce() -> FxHashSet<u64>) {
        let threads: Vec<_> =
            self.by_thread.iter().map(|pair| (*pair.key(), pair.value().clone())).collect();
        for (thread, _) in threads.iter().filter(|(_, cached)| cached.file.read().is_none()) {
            self.by_thread.remove(thread);
        }
        if self.known.len() > self.known_after_pruning.load(Relaxed) + PRUNE_AFTER {
            let (census, in_use) = (self.take_census(), in_use());
            self.known.retain(|id, _| !census.ended.contains(&id) || in_use.contains(&id));
            self.by_image.retain(|_, id| self.known.contains(*id));
            self.known_after_pruning.store(self.known.len(), Relaxed);
        }
    }

    fn identify(&self, thread: u32) -> Option<Cached> {
        let file = TaskFile::open(thread)?;
        let task = file.read()?;
        let process = proc::process_of(thread)?;
        let (mut pid, mut first) = (process, Task::read(process)?);
        // An orphan's new parent runs another program, which the image shows.
        while first.forked_without_exec()
            && let Some(parent) = Task::read(first.parent).filter(|it| it.image == first.image)
        {
            (pid, first) = (first.parent, parent);
        }
        let image = first.image;
        // The kernel shows no stack address of an exiting process, or of another user's.
        let is_orphan = first.forked_without_exec() && image.1 != 0;
        let inherited = is_orphan.then(|| self.by_image.get(&image).map(|id| *id)).flatten();
        let identity = [pid.into(), first.started, image.0, image.1].map(u64::to_le_bytes);
        let id = inherited.unwrap_or_else(|| crate::hash::key(identity.iter().map(|it| &it[..])));
        if !self.known.contains(id) {
            let program = proc::program(thread).map(|name| readable(&name)).unwrap_or_default();
            let _ = self.known.insert(id, Known { image, program });
            self.by_image.insert(image, id);
        }
        Some(Cached { file, memory: OnceLock::new(), task, actor: Actor { id, process } })
    }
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
