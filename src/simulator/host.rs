//! One host and its guard: mounting, replacing the worker, and the worker's background loops.

use std::cell::{Cell, RefCell};
use std::os::fd::BorrowedFd;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::disk::Disk;
use super::etcd::Etcd;
use super::machine::{Killed, Simulated, Time};
use super::processes::Process;
use crate::backing::{Connection, FdStore, HandleId, NodeId, Resumed};
use crate::cluster::follow::{Follower, Following};
use crate::cluster::membership;
use crate::engine::Rules;
use crate::evidence::Site;
use crate::memory::Memory;
use crate::policy::PolicySource;
use crate::quarantine::QuarantineDir;
use crate::recovery::{Settler, StartGate, rebuilds};
use crate::sys::machine::{self, Machine};
use crate::sys::{Dir, Stat};
use crate::volume::{self, Hooks, Location, Purpose, Volume, reclaim, sharing, upkeep};

pub struct Host {
    pub number: usize,
    pub machine: Rc<Simulated>,
    /// How often `on_alarm` has been run.
    pub alarms: Arc<AtomicU32>,
    /// The last number that was given to a process or a request.
    pub last_id: Cell<u32>,
    /// The kernel's count of each file's lookups.
    pub lookups: RefCell<FxHashMap<NodeId, u64>>,
    /// Whether one of its calls or loops is under way.
    is_busy: Cell<bool>,
    mount: RefCell<Option<Mount>>,
    policy: String,
    site: Site,
    root: Dir,
    /// Only in a cluster.
    etcd: Option<Arc<Mutex<Etcd>>>,
}

/// What the supervisor keeps.
struct Mount {
    memory: Memory,
    home: QuarantineDir,
    worker: Rc<Worker>,
}

pub struct Worker {
    pub volume: Volume,
    pub gate: StartGate,
    settler: RefCell<Settler>,
    following: RefCell<Option<Following>>,
}

/// No write-back fails here, so nothing has to be kept for the next worker.
struct NoStore;

impl FdStore for NoStore {
    fn keep(&self, _: HandleId, _: BorrowedFd<'_>) {}

    fn release(&self, _: HandleId) {}
}

impl Host {
    pub fn new(
        number: usize,
        policy: &str,
        disk: &Disk,
        time: &Rc<Time>,
        etcd: Option<&Arc<Mutex<Etcd>>>,
    ) -> Self {
        let proc = disk.scratch.path().join(format!("proc{number}"));
        std::fs::create_dir(&proc).unwrap();
        let (alarms, last_id, lookups, is_busy, mount) = Default::default();
        let table = etcd.map(|_| format!("[cluster]\netcd = 'http://etcd:1'\nhost = 'h{number}'"));
        Self {
            number,
            machine: Rc::new(Simulated::new(time, number as u64, proc)),
            alarms,
            last_id,
            lookups,
            is_busy,
            mount,
            policy: format!("{policy}\n{}", table.unwrap_or_default()),
            site: Site { dir: disk.dir.clone(), given: disk.dir.clone(), real: disk.dir.clone() },
            root: disk.root.clone(),
            etcd: etcd.cloned(),
        }
    }

    pub fn next_id(&self) -> u32 {
        self.last_id.replace(self.last_id.get() + 1) + 1
    }

    pub fn spawn(&self, program: &str) -> Process {
        Process::spawn(&self.machine.proc, self.next_id(), program, self.machine.uptime())
    }

    pub fn dir(&self) -> &Path {
        &self.site.dir
    }

    /// `None` while nothing is mounted.
    pub fn worker(&self) -> Option<Rc<Worker>> {
        Some(self.mount.borrow().as_ref()?.worker.clone())
    }

    /// Runs `work` in the worker. If that is killed, another is started and this returns `None`.
    pub fn run<T>(&self, work: impl FnOnce(&Worker) -> T) -> Option<T> {
        let (worker, _here) = (self.worker()?, machine::run_on(self.machine.clone()));
        let was_busy = self.is_busy.replace(true);
        let outcome = catch_unwind(AssertUnwindSafe(|| work(&worker)));
        self.is_busy.set(was_busy);
        match outcome {
            Ok(done) => Some(done),
            Err(cause) if cause.is::<Killed>() => {
                drop(worker);
                self.replace_worker();
                None
            }
            Err(cause) => resume_unwind(cause),
        }
    }

    /// As `walguard mount` does.
    pub fn mount(&self) {
        let _here = machine::run_on(self.machine.clone());
        let top = QuarantineDir::establish(&self.root, self.dir(), None).unwrap();
        top.spending_reserve(|| top.prepare(self.dir())).unwrap();
        let join = |_| membership::join(&top, &format!("h{}", self.number)).unwrap();
        let home = self.etcd.as_ref().map_or(top.clone(), join);
        let source = PolicySource { text: self.policy.clone(), ..PolicySource::default() };
        home.spending_reserve(|| Rules::save(&source, &home, &self.site)).unwrap();
        let _ = home.refill_reserve();
        self.start_worker(Memory::new().unwrap(), home, None);
    }

    pub fn unmount(&self) {
        let finish = |Worker { volume, .. }: &Worker| crate::daemon::sweeper::finish(volume);
        self.run(finish);
        self.forget_mount();
    }

    /// The guard goes with no last word, and the machine starts again.
    pub fn reboot(&self) {
        self.forget_mount();
        self.machine.boot.set((fastrand::u64(..), self.machine.time.passed()));
    }

    fn forget_mount(&self) {
        self.lookups.take();
        self.mount.take();
    }

    /// As after a kill. Only the shared memory and the disk are left of the old one.
    pub fn replace_worker(&self) {
        let _here = machine::run_on(self.machine.clone());
        let Some(Mount { memory, home, worker }) = self.mount.take() else { return };
        drop(worker);
        self.machine.fault.set(None);
        self.start_worker(memory, home, Some(Resumed { failed: &[], all_failed: None }));
    }

    /// The old worker is stopped in good order first.
    pub fn upgrade(&self) {
        self.run(|worker| worker.volume.stop(Duration::ZERO, || {}));
        self.replace_worker();
    }

    fn start_worker(&self, memory: Memory, home: QuarantineDir, resumed: Option<Resumed<'_>>) {
        let (site, root) = (self.site.clone(), self.root.clone());
        let connection = Connection { passthrough: None, fd_store: Arc::new(NoStore) };
        let purpose = Purpose::Serve { connection, device: Stat::of(&root).unwrap().dev, resumed };
        let location = Location { site, root, quarantine: home.clone() };
        let volume = volume::open(location, &memory, purpose).expect("a worker always starts");
        let alarms = self.alarms.clone();
        let alarm = Box::new(move |_: &_| _ = alarms.fetch_add(1, Relaxed));
        volume.attach(Hooks { invalidate: Box::new(|_| {}), alarm });
        upkeep::scan(&volume);
        let (gate, settler, following) = Default::default();
        let worker = Rc::new(Worker { volume, gate, settler, following });
        self.mount.replace(Some(Mount { memory, home, worker }));
    }

    /// One round of each of the worker's loops. What fails is left for the next, as it is there.
    pub fn do_chores(&self) {
        self.follow_etcd();
        self.run(|Worker { volume, settler, .. }| {
            if let Some(cluster) = volume.hosts.cluster() {
                let _ = sharing::publish(volume, cluster).and(sharing::beat(volume, cluster));
                let _ = sharing::do_chores(volume, cluster, true);
                volume.catch_up();
                let _ = volume.quarantine.rescan_if_needed();
            }
            upkeep::mend(volume);
            upkeep::tidy(volume);
            let _ = rebuilds::review(volume).and(settler.borrow_mut().take_turn(volume));
            upkeep::prune_history(volume);
            let (history, writers) = (&volume.observed.history, upkeep::writers(volume));
            let _ = history.save(&volume.quarantine.home, &writers, false);
            volume.quarantine.reconsider();
            let _ = reclaim::sweep(volume, |_| true).and(upkeep::sync(volume));
        });
    }

    /// Connects if need be, and takes in what the watch has brought. Returns whether that was news.
    pub fn follow_etcd(&self) -> bool {
        let follow = |Worker { volume, following, .. }: &Worker| {
            let (cluster, etcd) = volume.hosts.cluster().zip(self.etcd.as_ref())?;
            let (follower, before) =
                (Follower { cluster, observed: &volume.observed }, cluster.seen());
            let slot = &mut *following.try_borrow_mut().ok()?;
            if let Some(Err(why)) = slot.as_mut().map(|following| follower.advance(following)) {
                follower.give_up(&why);
                *slot = None;
            }
            if slot.is_none() {
                let started = Etcd::connect(etcd, self.number).and_then(|it| follower.start(it));
                *slot = started.inspect_err(|why| follower.give_up(why)).ok();
                slot.iter().for_each(|_| sharing::offer_open_files(volume));
            }
            Some(cluster.seen() != before)
        };
        self.run(follow).flatten().unwrap_or(false)
    }

    /// Sends its facts and its answers, unless it is itself waiting. Returns whether any was news.
    pub fn publish(&self) -> bool {
        let publish = |Worker { volume, .. }: &Worker| {
            let cluster = volume.hosts.cluster()?;
            let was_asked = cluster.asks().is_some();
            Some(sharing::publish(volume, cluster).ok()? || was_asked)
        };
        !self.is_busy.get() && self.run(publish).flatten().unwrap_or(false)
    }
}
