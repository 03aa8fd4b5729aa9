//! The process that serves. It never opens a path into its own mount.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use signal_hook::consts::SIGHUP;
use signal_hook::iterator::Signals;

use super::link::{Descriptors, Link, Order, Report, Settings, Takeover};
use super::{Reloaded, Status, alarm, control, metrics, read_policy, spawn, sweeper};
use crate::backing::Connection;
use crate::error::{Cannot, Error, Result, fail};
use crate::fuse::{Meter, Server, Timed};
use crate::guard::{Guard, Hooks, Parts, Rules};
use crate::memory::{self, Memory};
use crate::quarantine::Home;
use crate::text::readable;
use crate::{fault, sys};

const VERSION: &str = env!("CARGO_PKG_VERSION");
/// A delete that takes longer is cut short like any that a crash interrupts.
const STOP_PATIENCE: Duration = Duration::from_millis(20);

pub(super) struct Worker {
    pub guard: Arc<Guard>,
    pub link: Arc<Link>,
    meter: Arc<Meter>,
    settings: Settings,
    takeover: Takeover,
    orphaned: AtomicBool,
    /// Held for as long as we serve, even if the supervisor dies.
    _lock: OwnedFd,
}

pub fn run() -> Result<()> {
    // Unwinding would answer the request with EIO. Dying has the next worker serve it.
    std::panic::set_hook(Box::new(|panic| {
        log::error!("{panic}");
        std::process::exit(101);
    }));
    let _ = rustix::thread::set_name(c"walguard");
    rustix::process::umask(rustix::fs::Mode::empty());
    let link = std::io::stdin().as_fd().try_clone_to_owned().and_then(Link::new);
    let link =
        Arc::new(link.map_err(|_| Error::Invalid("only `walguard mount` starts a worker".into()))?);
    let started =
        start(&link).inspect_err(|error| drop(link.send(&Report::Failed(error.to_string()), &[])));
    let (worker, server) = started?;
    link.send(&Report::Serving, &[]).cannot("reach the supervisor")?;
    server.run().cannot("serve")?;
    sweeper::finish(&worker.guard);
    Ok(())
}

fn start(link: &Arc<Link>) -> Result<(Arc<Worker>, Server)> {
    let hangups = Signals::new([SIGHUP]).cannot("handle signals")?;
    let mut orders = link.messages();
    let Some((Order::Prepare(settings), fds)) = orders.next() else {
        fail!("the supervisor sent no settings that it can read")
    };
    let Some(descriptors) = Descriptors::take(fds) else {
        fail!("the supervisor sent too few descriptors")
    };
    let Descriptors { device, memory, root, quarantine, lock, control, metrics } = descriptors;
    let home = Home { dir: quarantine.into(), path: settings.quarantine.clone() };
    if settings.memory_layout != memory::LAYOUT {
        fail!(
            "walguard {VERSION} cannot take over from this release while mounted; unmount and mount again"
        );
    }
    home.check_format()?;
    Rules::saved(&home, &settings.site)?;
    fault::step("worker.prepare").cannot("prepare")?;
    link.send(&Report::Prepared(VERSION.into()), &[]).cannot("reach the supervisor")?;

    let Some((Order::Serve(takeover), _)) = orders.next() else {
        fail!("the supervisor gave no order to serve")
    };
    fault::step("worker.serve").cannot("take over")?;
    let memory = Memory::from(memory);
    let passthrough = settings.why_no_passthrough.is_none().then(|| device.try_clone());
    let connection = Connection {
        passthrough: passthrough.transpose().cannot("keep the device")?,
        keeper: link.clone(),
    };
    // Read again, since the last worker may have reloaded before it stopped.
    let rules = Rules::saved(&home, &settings.site)?;
    let (site, root) = (settings.site.clone(), sys::Dir::from(root));
    let guard = Arc::new(Guard::open(Parts {
        site,
        root,
        home,
        rules,
        memory: &memory,
        connection: Some(connection),
    })?);
    guard.store.repair();
    if takeover.resumed {
        guard.backing.resume(&takeover.failed).cannot("reopen the open files")?;
    } else {
        guard.recall_history();
        guard.journal_policy("mounted");
    }
    let meter = Arc::new(Meter::open(&memory).cannot("map the counters")?);
    let (resend, may_spin) = (takeover.resumed, !settings.no_spin);
    let server =
        Server::new(&device, &settings.terms, resend, may_spin, guard.clone(), meter.clone())
            .cannot("join the mount")?;
    let alarm = alarm::start(guard.clone()).cannot("start a thread")?;
    guard.attach(Hooks {
        device: settings.device_number,
        invalidate: Box::new(server.invalidator()),
        alarm: Box::new(alarm),
    });
    let worker = Worker {
        guard,
        link: link.clone(),
        meter,
        settings: *settings,
        takeover,
        orphaned: false.into(),
        _lock: lock,
    };
    let worker = Arc::new(worker);
    worker.start_threads(control, metrics, hangups).cannot("start a thread")?;
    Ok((worker, server))
}

impl Worker {
    fn start_threads(
        self: &Arc<Self>,
        control: OwnedFd,
        metrics: Option<OwnedFd>,
        mut hangups: Signals,
    ) -> std::io::Result<()> {
        let start = |name, work: Box<dyn FnOnce(Arc<Self>) + Send>| {
            let worker = self.clone();
            spawn(name, move || work(worker))
        };
        start("scan", Box::new(|worker| worker.guard.scan_and_repair()))?;
        start("sweeper", Box::new(|worker| sweeper::make_room(&worker.guard)))?;
        start("upkeep", Box::new(|worker| sweeper::keep_house(&worker.guard)))?;
        start("control", Box::new(|worker| control::serve(&control.into(), &worker)))?;
        if let Some(listener) = metrics {
            start("metrics", Box::new(|worker| metrics::serve(&listener.into(), &worker)))?;
        }
        start("link", Box::new(|worker| worker.obey()))?;
        start(
            "signals",
            Box::new(move |worker| hangups.forever().for_each(|_| drop(worker.reload()))),
        )
    }

    fn obey(&self) {
        for (order, _) in self.link.messages() {
            if matches!(order, Order::Stop) {
                self.guard.close_door(STOP_PATIENCE, || std::process::exit(0));
            }
        }
        self.orphaned.store(true, Relaxed);
        log::warn!(
            "the supervisor is gone; still serving, but nothing will replace this worker until the next mount"
        );
    }

    pub fn is_orphaned(&self) -> bool {
        self.orphaned.load(Relaxed)
    }

    pub fn reload(&self) -> Result<Reloaded> {
        let (file, profile) = (&self.settings.policy_file, self.settings.profile.clone());
        let source = if file.as_os_str().is_empty() {
            Err(Error::Failed(
                "there is no policy file to reload, since the mount had no --policy".into(),
            ))
        } else {
            read_policy(Some(file), profile)
        };
        let rules = source.and_then(|source| self.guard.reload(&source));
        let policy = &rules
            .inspect_err(|error| log::error!("the old policy stays in force: {error}"))?
            .policy;
        Ok(Reloaded {
            mode: policy.mode,
            profile: policy.profile.clone(),
            rules: policy.rules.len(),
        })
    }

    pub fn status(&self) -> Result<Status> {
        let (settings, site) = (&self.settings, &self.settings.site);
        let orphaned = self
            .is_orphaned()
            .then(|| "the supervisor has died; unmount and mount again when you can".into());
        let resumable_note = orphaned.or(settings.why_not_resumable.clone());
        Ok(Status {
            mounted: true,
            state: self.guard.state()?,
            version: VERSION.into(),
            worker_pid: Some(std::process::id()),
            supervisor_pid: (!self.is_orphaned()).then_some(settings.supervisor_pid),
            passthrough: settings.why_no_passthrough.is_none(),
            passthrough_note: settings.why_no_passthrough.clone(),
            resumable: resumable_note.is_none(),
            resumable_note,
            restarts: self.takeover.restarts,
            upgrades: self.takeover.upgrades,
            backing: (site.real != site.dir).then(|| readable(&site.real)),
            policy_file: Some(readable(&settings.policy_file)).filter(|file| !file.is_empty()),
            log: settings.log.clone(),
            metrics: settings.metrics,
            socket: settings.address.to_string(),
            open_files: self.guard.backing.handles.all().len(),
            requests: self.meter.requests(),
            fsync_latency: self.meter.latency(Timed::Fsync),
            delete_latency: self.meter.latency(Timed::Delete),
        })
    }
}
