//! One worker process, as the supervisor sees it.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::PathBuf;
use std::process::{Command, ExitStatus, Stdio};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};

use crate::backing::HandleId;
use crate::daemon::link::{Descriptors, Link, Order, Report, Settings, Takeover};
use crate::daemon::spawn;
use crate::lease::Process;
use crate::sys::{message, stall};

const START_PATIENCE: Duration = Duration::from_secs(15);
const STOP_PATIENCE: Duration = Duration::from_secs(1);

/// See [`crate::backing::FdStore`].
pub type StoredFds = Arc<Mutex<FxHashMap<HandleId, OwnedFd>>>;

pub enum Wakeup {
    Signal(i32),
    /// The worker with this pid has closed its end of the link.
    Gone(u32),
    /// How the unmount went that a signal asked for.
    Detached(io::Result<()>),
    /// With the connection to answer on.
    Upgrade(PathBuf, OwnedFd),
}

/// The variable that tells a supervisor that it has replaced another, by an exec.
pub const RESUME: &str = "WALGUARD_RESUME";

pub struct Child {
    /// It is no child of ours if it was adopted.
    pub process: Process,
    pub link: Arc<Link>,
    /// The reports of its start. Closes after the last message that it ever sent.
    reports: Receiver<Report>,
    /// Set by each [`Report::Alive`].
    is_alive: Arc<AtomicBool>,
    pub version: String,
    pub serving_since: Option<Instant>,
    has_ended: bool,
}

impl Child {
    /// Runs the open executable, which no package upgrade can take away.
    pub fn spawn(
        binary: &OwnedFd,
        events: &Sender<Wakeup>,
        stored_fds: &StoredFds,
    ) -> io::Result<Self> {
        let (ours, theirs) = message::pair()?;
        let link = Link::new(ours)?;
        let mut command = Command::new(format!("/proc/self/fd/{}", binary.as_raw_fd()));
        for name in ["NOTIFY_SOCKET", "LISTEN_FDS", "LISTEN_FDNAMES", "LISTEN_PID", RESUME] {
            command.env_remove(name);
        }
        // Ctrl-C is for the supervisor alone.
        command.arg0("walguard").arg("worker").stdin(theirs).stdout(Stdio::null()).process_group(0);
        let pid = command.spawn()?.id();
        drop(command);
        let process = Process::of(pid).ok_or(io::ErrorKind::NotFound)?;
        Self::attach(process, link, events, stored_fds)
    }

    /// For a worker that runs already.
    pub fn attach(
        process: Process,
        link: Link,
        events: &Sender<Wakeup>,
        stored_fds: &StoredFds,
    ) -> io::Result<Self> {
        let (link, (forward, reports), is_alive) =
            (Arc::new(link), mpsc::channel(), Arc::<AtomicBool>::default());
        let (theirs, events, stored_fds, beat) =
            (link.clone(), events.clone(), stored_fds.clone(), is_alive.clone());
        spawn("link", move || {
            let mut messages = theirs.all_messages();
            loop {
                theirs.wait();
                // Taken before the message, so that none is lost to an exec that holds the lock.
                let mut stored_fds = stored_fds.lock();
                let Some(message) = messages.next() else { break };
                let Some((report, mut fds)) = message else { continue };
                match (report, fds.pop()) {
                    (Report::Keep(handle), Some(errseq_fd)) => {
                        drop(stored_fds.insert(handle, errseq_fd))
                    }
                    (Report::Release(handle), _) => drop(stored_fds.remove(&handle)),
                    (Report::Upgrade(binary), Some(client)) => {
                        drop(events.send(Wakeup::Upgrade(binary, client)))
                    }
                    (Report::Alive, _) => beat.store(true, Relaxed),
                    (report, _) => drop(forward.send(report)),
                }
            }
            let _ = events.send(Wakeup::Gone(process.pid));
        })?;
        Ok(Self {
            process,
            link,
            reports,
            is_alive,
            version: String::new(),
            serving_since: None,
            has_ended: false,
        })
    }

    pub fn pid(&self) -> u32 {
        self.process.pid
    }

    /// Whether it has said that it is alive since this was last asked.
    pub fn has_reported(&self) -> bool {
        self.is_alive.swap(false, Relaxed)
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
        send_signal(self.process, signal);
    }

    /// Lets it finish the deletes that it has begun.
    pub fn ask_to_stop(&self) {
        if self.link.send(&Order::Stop, &[]).is_ok() {
            let _ = self.reports.recv_timeout(STOP_PATIENCE);
        }
    }

    /// Leaves it serving.
    pub fn abandon(mut self) {
        self.has_ended = true;
    }

    /// Returns once it is gone and its last message has been dealt with.
    pub fn end(&mut self) -> Option<ExitStatus> {
        if std::mem::replace(&mut self.has_ended, true) {
            return None;
        }
        let status = end(self.process);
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

pub fn send_signal(process: Process, signal: Signal) {
    if let Some(pid) = Pid::from_raw(process.pid as i32).filter(|_| process.is_alive()) {
        let _ = kill_process(pid, signal);
    }
}

/// Returns when none of its threads can act any more, with its status if it was our child.
pub fn end(process: Process) -> Option<ExitStatus> {
    send_signal(process, Signal::KILL);
    let pid = Pid::from_raw(process.pid as i32);
    // A zombie has one thread left, which does nothing.
    let threads =
        || std::fs::read_dir(format!("/proc/{}/task", process.pid)).map_or(0, Iterator::count);
    let reap = move || rustix::io::retry_on_intr(|| waitpid(pid, WaitOptions::empty()));
    while Process::of(process.pid) == Some(process) && (process.is_alive() || threads() > 1) {
        if let Some(status) = stall::status_if_held_up(process.pid) {
            let _ = spawn("reaper", move || _ = reap());
            return Some(ExitStatus::from_raw(status));
        }
        std::thread::sleep(Duration::from_millis(1));
    }
    reap().ok()?.map(|(_, status)| ExitStatus::from_raw(status.as_raw()))
}
