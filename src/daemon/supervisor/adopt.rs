//! Taking over a live mount that has lost its supervisor, from its worker or from systemd.

use std::io::Write;
use std::time::{Duration, Instant};

use rustix::process::Signal;
use serde::{Deserialize, Serialize};

use super::record::{self, Key};
use super::{child, store};
use crate::daemon::link::{Descriptors, Link, Report, Settings, Takeover};
use crate::daemon::mountpoint::{self, Guarded};
use crate::daemon::{MountOptions, Request};
use crate::error::Result;
use crate::lease::Process;
use crate::sys::{device, message, proc};

const PATIENCE: Duration = Duration::from_secs(5);

/// A mount that is under way.
pub struct Found {
    pub settings: Settings,
    pub descriptors: Descriptors,
    pub takeover: Takeover,
    pub worker: Option<(Process, Link)>,
}

/// Written before each worker is told to serve.
#[derive(Serialize, Deserialize)]
pub struct Standing {
    pub settings: Settings,
    pub takeover: Takeover,
    pub worker: Process,
}

/// `None` if a new mount has to be tried.
pub fn find(options: &MountOptions) -> Result<Option<Found>> {
    let (stored, dir) = (store::take(), mountpoint::resolve(&options.dir)?);
    let had_any = stored.is_some();
    let mount = Guarded::around(&dir)?.filter(|mount| mount.dir == dir);
    let stored = stored.filter(|it| device::is_connected(&it.device)).and_then(|descriptors| {
        let standing: Standing = record::read(&descriptors.memory, Key::Restart).ok()?;
        let is_this = standing.settings.device_number == mount.as_ref()?.device_number;
        is_this.then_some((standing, descriptors))
    });
    mount.iter().for_each(relieve_own_unit);
    let found = match (mount.filter(|mount| !is_supervised(mount)), stored) {
        (Some(mount), Some((standing, descriptors))) => {
            let worker = standing.worker.is_alive().then(|| ask_worker(&mount)).flatten();
            worker.or_else(|| without_worker(standing, descriptors))
        }
        (Some(mount), None) => ask_worker(&mount),
        (None, _) => None,
    };
    if found.is_none() && had_any {
        store::clear();
    }
    Ok(found)
}

/// Two supervisors would each start a worker.
fn is_supervised(mount: &Guarded) -> bool {
    let supervisor = mount.address.listener_pid().and_then(Process::of).filter(Process::is_alive);
    // Its pid may have been given to another process.
    let name = proc::short_name(std::process::id());
    supervisor.is_some_and(|it| it.pid != std::process::id() && proc::short_name(it.pid) == name)
}

fn ask_worker(mount: &Guarded) -> Option<Found> {
    let mut stream = mount.address.connect().ok()?;
    stream.set_read_timeout(Some(PATIENCE)).ok()?;
    writeln!(stream, "{}", serde_json::to_string(&Request::Adopt).ok()?).ok()?;
    let link = Link::new(message::receive(&stream, &mut [0]).ok()?.1.pop()?).ok()?;
    let (Report::Adopted(settings, takeover, pid), fds) = link.messages().next()? else {
        return None;
    };
    let (descriptors, worker) = (Descriptors::take(fds)?, Some((Process::of(pid)?, link)));
    let takeover = Takeover {
        restarts: takeover.restarts,
        upgrades: takeover.upgrades,
        resumed: true,
        ..Takeover::default()
    };
    Some(Found { settings: *settings, descriptors, takeover, worker })
}

fn without_worker(
    Standing { settings, takeover, worker }: Standing,
    descriptors: Descriptors,
) -> Option<Found> {
    if settings.why_not_resumable.is_some() {
        return None;
    }
    child::end(worker);
    // No descriptor is left that could tell which file's fsync had failed. This one was never synced.
    let synced = rustix::fs::syncfs(&descriptors.root);
    let all_failed = synced.err().map(|error| error.raw_os_error()).or(takeover.all_failed);
    let restarts = takeover.restarts + 1;
    let takeover =
        Takeover { resumed: true, restarts, all_failed, lacks_stored_fds: true, ..takeover };
    Some(Found { settings, descriptors, takeover, worker: None })
}

/// A unit that is stopped while its mount is in use leaves its supervisor behind, which systemd
/// has forgotten. The signal ends that one, and leaves its worker serving.
fn relieve_own_unit(mount: &Guarded) {
    let unit = proc::systemd_unit(std::process::id()).filter(|unit| unit.starts_with("walguard@"));
    let is_ours = |pid: &u32| {
        unit.is_some() && proc::systemd_unit(*pid) == unit && *pid != std::process::id()
    };
    if let Some(supervisor) = mount.address.listener_pid().filter(is_ours).and_then(Process::of) {
        child::send_signal(supervisor, Signal::USR2);
        let started = Instant::now();
        while Process::of(supervisor.pid) == Some(supervisor) && started.elapsed() < PATIENCE {
            std::thread::sleep(Duration::from_millis(5));
        }
    }
}
