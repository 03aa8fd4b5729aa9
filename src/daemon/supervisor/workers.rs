//! Starting workers, replacing those that die, and upgrading.

use std::fs::File;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::ExitStatus;
use std::sync::mpsc::Sender;
use std::time::{Duration, Instant};

use signal_hook::consts::{SIGKILL, SIGTERM};

use super::adopt::Standing;
use super::child::{Child, StoredFds, Wakeup};
use super::record::{self, Key};
use crate::backing::carries_locks;
use crate::daemon::link::{Descriptors, Order, Settings, Takeover};
use crate::daemon::protocol::{Upgraded, VERSION, is_older};
use crate::error::{Cannot, Result, fail};
use crate::sys::{self, device};
use crate::text::{escaped, readable};

/// After this long with no worker that lasted, callers get errors and stop waiting.
const CRASH_LOOP: Duration = Duration::from_secs(10);
/// How long a worker must serve to have lasted, if it was killed from outside and if it crashed.
const LASTS_IF_KILLED: Duration = Duration::from_millis(25);
const LASTS_IF_CRASHED: Duration = Duration::from_secs(2);
const FREE_CRASHES: u32 = 3;
const BACKOFF: Duration = Duration::from_millis(200);

pub struct Supervisor {
    pub settings: Settings,
    pub descriptors: Descriptors,
    /// The executable that workers run.
    pub binary: OwnedFd,
    /// The executable from before an upgrade, until a worker of the new one has lasted.
    pub fallback: Option<OwnedFd>,
    pub events: Sender<Wakeup>,
    pub stored_fds: StoredFds,
    pub takeover: Takeover,
    /// Since when no worker has lasted, and how many of them crashed.
    pub trouble: Option<(Instant, u32)>,
}

impl Supervisor {
    pub fn spawn(&self) -> std::result::Result<Child, String> {
        Child::spawn(&self.binary, &self.events, &self.stored_fds)
            .map_err(|error| format!("cannot run a worker: {error}"))
    }

    pub fn start(&mut self, worker: &mut Child) -> std::result::Result<(), String> {
        worker.prepare(&self.settings, &self.descriptors)?;
        self.hand_over(worker, self.fallback.is_some())
    }

    /// Only once the last worker is gone.
    fn hand_over(
        &mut self,
        worker: &mut Child,
        has_fallback: bool,
    ) -> std::result::Result<(), String> {
        let stored_fds = self.stored_fds.lock();
        let failed = stored_fds.iter().filter_map(|(&handle, errseq_fd)| {
            Some((handle, sys::take_writeback_error(errseq_fd)?))
        });
        self.takeover.failed.extend(failed);
        for (&key, file) in stored_fds.iter().filter(|(key, _)| carries_locks(**key)) {
            let sent = worker.link.send(&Order::TakeLocks(key), &[file.as_fd()]);
            sent.map_err(|error| format!("it did not take over the locks: {error}"))?;
        }
        drop(stored_fds);
        self.takeover.has_fallback = has_fallback;
        self.record(worker);
        worker.serve(&self.takeover)?;
        let Takeover { restarts, upgrades, .. } = self.takeover;
        self.takeover = Takeover { resumed: true, restarts, upgrades, ..Takeover::default() };
        self.record(worker);
        Ok(())
    }

    /// So that the next supervisor never starts a worker beside this one.
    pub fn record(&self, worker: &Child) {
        let (settings, takeover) = (self.settings.clone(), self.takeover.clone());
        let standing = Standing { settings, takeover, worker: worker.process };
        if let Err(error) = record::write(&self.descriptors.memory, Key::Restart, &standing) {
            log::warn!("cannot leave a record for the next supervisor: {error}");
        }
    }

    /// Puts a new worker in the place of one that has died. False if the mount has ended.
    pub fn replace(&mut self, worker: &mut Child) -> std::result::Result<bool, String> {
        loop {
            let status = worker.end();
            if !device::is_connected(&self.descriptors.device) {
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

    /// Gives an adopted worker's place to one of our own, with our binary, log and settings.
    pub fn renew(&mut self, worker: &mut Child) -> std::result::Result<(), String> {
        let mut next = self.spawn()?;
        next.prepare(&self.settings, &self.descriptors)?;
        worker.ask_to_stop();
        worker.end();
        self.hand_over(&mut next, false)?;
        *worker = next;
        Ok(())
    }

    /// If the new binary fails after the old worker has stopped, the old worker's [`Wakeup::Gone`]
    /// brings the running binary back.
    pub fn upgrade(&mut self, worker: &mut Child, path: PathBuf) -> Result<Upgraded> {
        if let Some(why) = &self.settings.why_not_resumable {
            fail!("this mount cannot change workers, as {why}; unmount it and mount it again");
        }
        let action = format!("upgrade to {}, so the running binary stays", escaped(&path));
        let binary: OwnedFd = File::open(&path).cannot(&action)?.into();
        if sys::Stat::of(&binary).is_ok_and(|stat| stat.dev == self.settings.device_number) {
            fail!("cannot {action}: it is on the mount that it would serve; install it elsewhere");
        }
        let mut next = Child::spawn(&binary, &self.events, &self.stored_fds).cannot(&action)?;
        next.prepare(&self.settings, &self.descriptors).cannot(&action)?;
        if is_older(&next.version, VERSION) {
            fail!(
                "cannot {action}: it is older than {VERSION}; to go back, unmount and mount again"
            );
        }
        worker.ask_to_stop();
        worker.end();
        self.takeover.upgrades += 1;
        self.hand_over(&mut next, true)
            .inspect_err(|_| self.takeover.upgrades -= 1)
            .cannot(&action)?;
        log::info!("upgraded to {} ({})", escaped(&path), escaped(&next.version));
        let upgraded = Upgraded {
            binary: readable(&path),
            version: next.version.clone(),
            worker_pid: next.pid(),
            supervisor: false,
        };
        self.fallback = Some(std::mem::replace(&mut self.binary, binary));
        (*worker, self.trouble) = (next, None);
        Ok(upgraded)
    }
}
