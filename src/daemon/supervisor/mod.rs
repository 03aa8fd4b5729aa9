//! Owns the mount, and sees that it has a worker.

mod child;

use std::fs::File;
use std::io::Write;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::ExitStatus;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::Signal;
use sd_notify::NotifyState;
use signal_hook::consts::{SIGHUP, SIGINT, SIGKILL, SIGTERM};
use signal_hook::iterator::Signals;

use super::link::{Descriptors, Settings, Takeover};
use super::mountpoint::Guarded;
use super::{MountOptions, Upgraded, setup, spawn};
use crate::error::{Cannot, Error, Result, fail};
use crate::guard::commands::Answer;
use crate::sys;
use crate::text::{inert, readable, shell_word};
use child::{Child, Event, Witnesses};

/// After this long with no worker that lasted, callers get errors and stop waiting.
const CRASH_LOOP: Duration = Duration::from_secs(10);
/// How long a worker must serve to have lasted, if it was killed from outside and if it crashed.
const LASTS_IF_KILLED: Duration = Duration::from_millis(25);
const LASTS_IF_CRASHED: Duration = Duration::from_secs(2);
const FREE_CRASHES: u32 = 3;
const BACKOFF: Duration = Duration::from_millis(200);

struct Supervisor {
    settings: Settings,
    descriptors: Descriptors,
    /// The executable that workers run, and the path that it was installed at.
    binary: OwnedFd,
    installed: PathBuf,
    /// The executable from before an upgrade, until a worker of the new one has lasted.
    fallback: Option<OwnedFd>,
    events: Sender<Event>,
    witnesses: Witnesses,
    takeover: Takeover,
    /// Since when no worker has lasted, and how many of them crashed.
    trouble: Option<(Instant, u32)>,
}

/// Mounts, calls `serving` once requests are served, and returns at the unmount.
pub fn run(options: &MountOptions, serving: impl FnOnce()) -> Result<()> {
    let _ = sys::raise_descriptor_limit();
    let installed = std::env::current_exe().cannot("find the walguard binary")?;
    let (events, inbox) = mpsc::channel();
    let (settings, descriptors) = setup::mount(options)?;
    let mount = Guarded {
        dir: settings.site.dir.clone(),
        address: settings.address.clone(),
        device_number: settings.device_number,
    };
    let started = (|| {
        forward_signals(events.clone()).cannot("handle signals")?;
        let binary = File::open("/proc/self/exe").cannot("open the walguard binary")?.into();
        let (witnesses, takeover) = Default::default();
        let mut supervisor = Supervisor {
            settings,
            descriptors,
            binary,
            installed,
            fallback: None,
            events,
            witnesses,
            takeover,
            trouble: None,
        };
        let mut worker = supervisor.spawn().map_err(Error::Failed)?;
        supervisor.start(&mut worker).cannot("start the worker")?;
        Result::Ok((supervisor, worker))
    })();
    let (mut supervisor, worker) = started.inspect_err(|_| drop(mount.detach(true)))?;
    let _ = sd_notify::notify(&[NotifyState::Ready]);
    serving();
    let outcome = supervisor.watch(worker, &inbox, &mount);
    mount.address.clear();
    outcome
}

fn forward_signals(events: Sender<Event>) -> std::io::Result<()> {
    let mut signals = Signals::new([SIGHUP, SIGINT, SIGTERM])?;
    spawn("signals", move || {
        signals.forever().for_each(|signal| drop(events.send(Event::Signal(signal))))
    })
}

impl Supervisor {
    fn watch(&mut self, mut worker: Child, inbox: &Receiver<Event>, mount: &Guarded) -> Result<()> {
        let dir = inert(&mount.dir);
        for event in inbox {
            match event {
                Event::Signal(SIGHUP) => worker.signal(Signal::HUP),
                Event::Signal(_) => {
                    if let Err(error) = mount.detach(false) {
                        log::warn!(
                            "still serving, since {dir} cannot be unmounted: {error}; stop what uses it first"
                        );
                    }
                }
                Event::Upgrade(binary, client) => {
                    let outcome = self.upgrade(&mut worker, binary);
                    let _ = outcome.as_ref().inspect_err(|error| log::warn!("{error}"));
                    let mut client = UnixStream::from(client);
                    let _ = Answer(&mut |line| client.write_all(&[line, b"\n"].concat()))
                        .finish(outcome);
                }
                Event::Gone(pid) if pid == worker.pid() => match self.replace(&mut worker) {
                    Ok(true) => {}
                    Ok(false) => break,
                    Err(why) => fail!(
                        "giving up on {dir}: {why}; calls in it now fail; `walguard mount {}` clears the dead mount",
                        shell_word(&mount.dir)
                    ),
                },
                Event::Gone(_) => {}
            }
        }
        if Guarded::around(&mount.dir)?
            .is_some_and(|left| left.device_number == mount.device_number)
        {
            fail!(
                "the connection of {dir} was aborted; `walguard mount {}` clears the dead mount",
                shell_word(&mount.dir)
            );
        }
        log::info!("unmounted {dir}");
        Ok(())
    }

    fn spawn(&self) -> std::result::Result<Child, String> {
        Child::spawn(&self.binary, &self.events, &self.witnesses)
            .map_err(|error| format!("cannot run a worker: {error}"))
    }

    fn start(&mut self, worker: &mut Child) -> std::result::Result<(), String> {
        worker.prepare(&self.settings, &self.descriptors)?;
        self.hand_over(worker)
    }

    /// Only once the last worker is gone.
    fn hand_over(&mut self, worker: &mut Child) -> std::result::Result<(), String> {
        let witnesses = self.witnesses.lock();
        let failed = witnesses
            .iter()
            .filter_map(|(&handle, witness)| Some((handle, sys::take_writeback_error(witness)?)));
        self.takeover.failed.extend(failed);
        drop(witnesses);
        worker.serve(&self.takeover)?;
        self.takeover.failed.clear();
        self.takeover.resumed = true;
        Ok(())
    }

    /// Puts a new worker in the place of one that has died. False if the mount has ended.
    fn replace(&mut self, worker: &mut Child) -> std::result::Result<bool, String> {
        loop {
            let status = worker.end();
            if !self.is_connected() {
                return Ok(false);
            }
            let how = status.map_or_else(|| "unknown status".into(), |status| status.to_string());
            if let Some(why) = &self.settings.why_not_resumable {
                return Err(format!("the worker died ({how}) and cannot be replaced, as {why}"));
            }
            log::warn!("worker {} died ({how}); starting another", worker.pid());
            self.note_death(worker, status)?;
            self.takeover.restarts += 1;
            worker.serving_since = None;
            let started = self.spawn().and_then(|next| {
                *worker = next;
                self.start(worker)
            });
            match started {
                Ok(()) => return Ok(true),
                Err(why) => log::error!("the new worker failed: {why}"),
            }
        }
    }

    /// Fails once this is a crash loop, and slows one down until then.
    fn note_death(
        &mut self,
        worker: &Child,
        status: Option<ExitStatus>,
    ) -> std::result::Result<(), String> {
        let killed =
            status.is_some_and(|status| matches!(status.signal(), Some(SIGKILL | SIGTERM)));
        let enough = if killed { LASTS_IF_KILLED } else { LASTS_IF_CRASHED };
        if worker.serving_since.is_some_and(|since| since.elapsed() >= enough) {
            (self.trouble, self.fallback) = (None, None);
        }
        let (since, crashes) = self.trouble.get_or_insert((Instant::now(), 0));
        *crashes += u32::from(!killed);
        if since.elapsed() >= CRASH_LOOP {
            return Err(format!("no worker has lasted for {} seconds", CRASH_LOOP.as_secs()));
        }
        if !killed && *crashes > FREE_CRASHES {
            match self.fallback.take() {
                Some(binary) => {
                    log::error!("the upgraded binary keeps crashing; going back to the one before");
                    self.binary = binary;
                }
                None => std::thread::sleep(BACKOFF),
            }
        }
        Ok(())
    }

    /// If the new binary fails after the old worker has stopped, the old worker's [`Event::Gone`]
    /// brings the running binary back.
    fn upgrade(&mut self, worker: &mut Child, binary: Option<PathBuf>) -> Result<Upgraded> {
        if let Some(why) = &self.settings.why_not_resumable {
            fail!("this mount cannot change workers, as {why}; unmount it and mount it again");
        }
        let path = binary.unwrap_or_else(|| self.installed.clone());
        let action = format!("upgrade to {}, so the running binary stays", inert(&path));
        let binary: OwnedFd = File::open(&path).cannot(&action)?.into();
        if sys::Stat::of(&binary).is_ok_and(|stat| stat.dev == self.settings.device_number) {
            fail!("cannot {action}: it is on the mount that it would serve; install it elsewhere");
        }
        let mut next = Child::spawn(&binary, &self.events, &self.witnesses).cannot(&action)?;
        next.prepare(&self.settings, &self.descriptors).cannot(&action)?;
        worker.ask_to_stop();
        worker.end();
        self.takeover.upgrades += 1;
        self.hand_over(&mut next).inspect_err(|_| self.takeover.upgrades -= 1).cannot(&action)?;
        log::info!("upgraded to {} ({})", inert(&path), inert(&next.version));
        let upgraded = Upgraded {
            binary: readable(&path),
            version: next.version.clone(),
            worker_pid: next.pid(),
        };
        self.fallback = Some(std::mem::replace(&mut self.binary, binary));
        (*worker, self.installed, self.trouble) = (next, path, None);
        Ok(upgraded)
    }

    fn is_connected(&self) -> bool {
        let mut device = [PollFd::new(&self.descriptors.device, PollFlags::empty())];
        poll(&mut device, Some(&Timespec::default())).is_err()
            || !device[0].revents().contains(PollFlags::ERR)
    }
}
