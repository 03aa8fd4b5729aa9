//! One worker process, as the supervisor sees it.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{self, Command, ExitStatus, Stdio};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use rustix::process::{Pid, Signal, kill_process};

use crate::backing::HandleId;
use crate::daemon::link::{Descriptors, Link, Order, Report, Settings, Takeover};
use crate::daemon::spawn;
use crate::sys::message;

const START_PATIENCE: Duration = Duration::from_secs(5);
const STOP_PATIENCE: Duration = Duration::from_secs(1);

/// See [`crate::backing::Keeper`].
pub type Witnesses = Arc<Mutex<FxHashMap<HandleId, OwnedFd>>>;

pub enum Event {
    Signal(i32),
    /// The worker with this pid has closed its end of the link.
    Gone(u32),
    /// With the connection to answer on.
    Upgrade(Option<PathBuf>, OwnedFd),
}

pub struct Child {
    process: process::Child,
    link: Arc<Link>,
    /// The reports of its start. Closes after the last message that it ever sent.
    reports: Receiver<Report>,
    pub version: String,
    pub serving_since: Option<Instant>,
}

impl Child {
    /// Runs the open executable, which no package upgrade can take away.
    pub fn spawn(
        binary: &OwnedFd,
        events: &Sender<Event>,
        witnesses: &Witnesses,
    ) -> io::Result<Self> {
        let (ours, theirs) = message::pair()?;
        let link = Arc::new(Link::new(ours)?);
        let process = Command::new(format!("/proc/self/fd/{}", binary.as_raw_fd()))
            .arg0("walguard")
            .arg("worker")
            .env_remove("NOTIFY_SOCKET")
            .stdin(theirs)
            .stdout(Stdio::null())
            // Ctrl-C is for the supervisor alone.
            .process_group(0)
            .spawn()?;
        let (pid, (forward, reports)) = (process.id(), mpsc::channel());
        let (theirs, events, witnesses) = (link.clone(), events.clone(), witnesses.clone());
        let child = Self { process, link, reports, version: String::new(), serving_since: None };
        spawn("link", move || {
            for (report, mut fds) in theirs.messages() {
                match (report, fds.pop()) {
                    (Report::Keep(handle), Some(witness)) => {
                        drop(witnesses.lock().insert(handle, witness))
                    }
                    (Report::Release(handle), _) => drop(witnesses.lock().remove(&handle)),
                    (Report::Upgrade(binary), Some(client)) => {
                        drop(events.send(Event::Upgrade(binary, client)))
                    }
                    (report, _) => drop(forward.send(report)),
                }
            }
            let _ = events.send(Event::Gone(pid));
        })?;
        Ok(child)
    }

    pub fn pid(&self) -> u32 {
        self.process.id()
    }

    /// Has it check that it could take over. The last worker may go on serving meanwhile.
    pub fn prepare(
        &mut self,
        settings: &Settings,
        descriptors: &Descriptors,
    ) -> Result<(), String> {
        if let Report::Prepared(version) =
            self.order(&Order::Prepare(settings.clone().into()), Some(descriptors))?
        {
            self.version = version;
        }
        Ok(())
    }

    pub fn serve(&mut self, takeover: &Takeover) -> Result<(), String> {
        self.order(&Order::Serve(takeover.clone()), None)?;
        self.serving_since = Some(Instant::now());
        Ok(())
    }

    fn order(&self, order: &Order, descriptors: Option<&Descriptors>) -> Result<Report, String> {
        let sent = self.link.send(order, &descriptors.map(Descriptors::lend).unwrap_or_default());
        match self.reports.recv_timeout(START_PATIENCE) {
            Ok(Report::Failed(why)) => Err(why),
            Ok(report) if sent.is_ok() => Ok(report),
            Err(mpsc::RecvTimeoutError::Timeout) => {
                Err("it did not answer as a walguard worker".into())
            }
            _ => Err("it exited while starting".into()),
        }
    }

    pub fn signal(&self, signal: Signal) {
        let _ = kill_process(Pid::from_child(&self.process), signal);
    }

    /// Lets it finish the deletes that it has begun.
    pub fn ask_to_stop(&self) {
        if self.link.send(&Order::Stop, &[]).is_ok() {
            let _ = self.reports.recv_timeout(STOP_PATIENCE);
        }
    }

    /// Returns once it is gone and its last message has been dealt with.
    pub fn end(&mut self) -> Option<ExitStatus> {
        let _ = self.process.kill();
        let status = self.process.wait().ok();
        // Bounded, since a program that was no worker may have left children holding the link.
        while self.reports.recv_timeout(STOP_PATIENCE).is_ok() {}
        status
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        self.end();
    }
}
