//! The three ways in which a supervisor begins: it mounts, it adopts a mount, or it was upgraded.

use std::fs::File;
use std::io;
use std::os::fd::RawFd;
use std::sync::mpsc::{self, Sender};
use std::time::Instant;

use sd_notify::NotifyState;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use super::adopt::{self, Found};
use super::child::{Child, Wakeup};
use super::workers::Supervisor;
use super::{exec, store, watch};
use crate::daemon::client::Target;
use crate::daemon::link::Takeover;
use crate::daemon::{MountOptions, Reloaded, Request, Upgraded, setup, spawn};
use crate::error::{Cannot, Error, Result};
use crate::sys;
use crate::text::escaped;

/// Calls `serving` once requests are served, and returns at the unmount.
pub fn run(options: &MountOptions, serving: impl FnOnce()) -> Result<()> {
    let _ = sys::raise_descriptor_limit();
    let (events, inbox) = mpsc::channel();
    let (mut supervisor, worker) = match exec::is_resuming() {
        Some(memory) => resume(memory, events)?,
        None => {
            if options.detached {
                sys::close_inherited_descriptors();
            }
            let started = match adopt::find(options)? {
                Some(found) => take_over(options, found, events)?,
                None => mount(options, events)?,
            };
            store::keep(&started.0.descriptors);
            let _ = sd_notify::notify(&[NotifyState::Ready]);
            serving();
            started
        }
    };
    let outcome = watch::run(&mut supervisor, worker, &inbox);
    store::clear();
    outcome
}

fn mount(options: &MountOptions, events: Sender<Wakeup>) -> Result<(Supervisor, Child)> {
    let (settings, descriptors) = setup::mount(options)?;
    let mount = settings.mount();
    let found = Found { settings, descriptors, takeover: Takeover::default(), worker: None };
    let started = begin(found, events)
        .and_then(|(mut supervisor, _)| Ok((first_worker(&mut supervisor)?, supervisor)));
    let (worker, supervisor) = started.inspect_err(|_| drop(mount.detach(true)))?;
    Ok((supervisor, worker))
}

fn take_over(
    options: &MountOptions,
    mut found: Found,
    events: Sender<Wakeup>,
) -> Result<(Supervisor, Child)> {
    if setup::apply_to_live_mount(options, &mut found.settings, &mut found.descriptors)? {
        store::remove("metrics");
    }
    let (mut supervisor, adopted) = begin(found, events)?;
    let worker = match adopted {
        None => first_worker(&mut supervisor)?,
        Some(mut worker) => {
            supervisor.record(&worker);
            if supervisor.settings.why_not_resumable.is_none()
                && let Err(why) = supervisor.renew(&mut worker)
            {
                log::warn!("cannot replace the adopted worker: {why}");
            }
            worker
        }
    };
    log::info!("adopted the live mount at {}", escaped(&supervisor.settings.site.dir));
    if options.policy_file().is_some() {
        reload(&supervisor);
    }
    Ok((supervisor, worker))
}

/// The worker logs a policy that it refuses, and keeps the old one.
fn reload(supervisor: &Supervisor) {
    let dir = supervisor.settings.site.dir.clone();
    let target = Target { given: dir.clone(), dir, mount: Some(supervisor.settings.mount()) };
    let _ = target.ask::<Reloaded>(Request::Reload);
}

fn resume(memory: RawFd, events: Sender<Wakeup>) -> Result<(Supervisor, Child)> {
    let _ = rustix::thread::set_name(c"walguard");
    let (mut found, legacy) = exec::resume(memory).cannot("take the last supervisor's place")?;
    let (process, link) =
        found.worker.take().ok_or_else(|| Error::Failed("there is no worker".into()))?;
    let (mut supervisor, _) = begin(found, events)?;
    (supervisor.binary, supervisor.fallback) = (legacy.binary, legacy.fallback);
    *supervisor.stored_fds.lock() = legacy.stored_fds;
    let mut worker = Child::attach(process, link, &supervisor.events, &supervisor.stored_fds)
        .cannot("start a thread")?;
    worker.serving_since = Some(Instant::now());
    watch::answer(legacy.client, Ok(Upgraded { supervisor: true, ..legacy.upgraded }));
    Ok((supervisor, worker))
}

fn begin(found: Found, events: Sender<Wakeup>) -> Result<(Supervisor, Option<Child>)> {
    forward_signals(events.clone()).cannot("handle signals")?;
    let supervisor = Supervisor {
        settings: found.settings,
        descriptors: found.descriptors,
        binary: File::open("/proc/self/exe").cannot("open the walguard binary")?.into(),
        fallback: None,
        events,
        stored_fds: Default::default(),
        takeover: found.takeover,
        trouble: None,
    };
    let attach =
        |(process, link)| Child::attach(process, link, &supervisor.events, &supervisor.stored_fds);
    let mut worker = found.worker.map(attach).transpose().cannot("start a thread")?;
    worker.iter_mut().for_each(|worker| worker.serving_since = Some(Instant::now()));
    Ok((supervisor, worker))
}

fn first_worker(supervisor: &mut Supervisor) -> Result<Child> {
    let mut worker = supervisor.spawn().map_err(Error::Failed)?;
    supervisor.start(&mut worker).cannot("start the worker")?;
    Ok(worker)
}

fn forward_signals(events: Sender<Wakeup>) -> io::Result<()> {
    let mut signals = Signals::new([SIGHUP, SIGINT, SIGTERM])?;
    spawn("signals", move || {
        signals.forever().for_each(|signal| drop(events.send(Wakeup::Signal(signal))))
    })
}
