//! The line between supervisor and worker, which is the worker's standard input.
//!
//! The two can be of different releases, so fields and messages are only ever added.

use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::RwLock;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::retry_on_intr;
use rustix::net::sockopt::{Timeout, set_socket_timeout};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::mountpoint::{Address, Guarded};
use crate::backing::{FdStore, HandleId};
use crate::evidence::Site;
use crate::fuse::Terms;
use crate::sys::message;
use crate::text::exact;

const MAX_MESSAGE_BYTES: usize = 128 << 10;
/// A supervisor that has been stopped must not stop the worker with it.
const SEND_PATIENCE: Duration = Duration::from_millis(500);

/// What is settled for the life of a supervisor.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Settings {
    pub memory_layout: u32,
    pub site: Site,
    #[serde(with = "exact")]
    pub quarantine: PathBuf,
    /// Empty if there is none.
    #[serde(with = "exact")]
    pub policy_file: PathBuf,
    pub profile: Option<String>,
    pub log: Option<String>,
    pub metrics: Option<SocketAddr>,
    pub address: Address,
    pub terms: Terms,
    pub device_number: u64,
    pub supervisor_pid: u32,
    pub why_no_passthrough: Option<String>,
    pub why_not_resumable: Option<String>,
    pub no_spin: bool,
    /// In a cluster: this host's name.
    pub host: Option<String>,
}

impl Settings {
    pub fn mount(&self) -> Guarded {
        Guarded {
            dir: self.site.dir.clone(),
            address: self.address.clone(),
            device_number: self.device_number,
        }
    }
}

/// The descriptors that the supervisor keeps open and lends to each worker.
pub struct Descriptors {
    pub device: OwnedFd,
    pub memory: OwnedFd,
    pub root: OwnedFd,
    pub quarantine: OwnedFd,
    pub lock: OwnedFd,
    pub control: OwnedFd,
    pub metrics: Option<OwnedFd>,
}

impl Descriptors {
    pub fn lend(&self) -> Vec<BorrowedFd<'_>> {
        [&self.device, &self.memory, &self.root, &self.quarantine, &self.lock, &self.control]
            .into_iter()
            .chain(&self.metrics)
            .map(AsFd::as_fd)
            .collect()
    }

    pub fn try_clone(&self) -> io::Result<Self> {
        let fds =
            self.lend().iter().map(BorrowedFd::try_clone_to_owned).collect::<io::Result<_>>()?;
        Self::take(fds).ok_or(io::ErrorKind::InvalidData.into())
    }

    pub fn take(fds: Vec<OwnedFd>) -> Option<Self> {
        let mut fds = fds.into_iter();
        let mut next = || fds.next();
        Some(Self {
            device: next()?,
            memory: next()?,
            root: next()?,
            quarantine: next()?,
            lock: next()?,
            control: next()?,
            metrics: next(),
        })
    }
}

/// How the mount stands when a worker takes over.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Takeover {
    /// Whether an earlier worker has served.
    pub resumed: bool,
    pub restarts: u64,
    pub upgrades: u64,
    /// Handles with a write-back error that the last worker may have swallowed.
    pub failed: Vec<(HandleId, i32)>,
    /// The binary is new, and the one before comes back if its workers keep crashing.
    pub has_fallback: bool,
    /// The last worker died with its supervisor, and the filesystem has had this write-back error.
    pub all_failed: Option<i32>,
    /// This supervisor has none of the descriptors of [`FdStore`].
    pub lacks_stored_fds: bool,
}

#[derive(Serialize, Deserialize)]
pub enum Order {
    /// With the [`Descriptors`]. The last worker may still be serving.
    Prepare(Box<Settings>),
    /// The last worker is gone.
    Serve(Takeover),
    Stop,
    /// Save everything and exit, unless a file is open.
    EndIfIdle,
    /// Before [`Self::Serve`], with a stored descriptor that carries locks.
    TakeLocks(u64),
}

#[derive(Serialize, Deserialize)]
pub enum Report {
    /// With the worker's version.
    Prepared(String),
    Serving,
    Failed(String),
    /// With a descriptor: see [`FdStore`].
    Keep(HandleId),
    Release(HandleId),
    /// With the connection of the client that asked, which outlives this worker.
    Upgrade(PathBuf),
    /// Before [`Self::Prepared`], and then each second while requests get on.
    Alive,
    /// To a supervisor that adopts it, with the [`Descriptors`]. The number is the worker's pid.
    Adopted(Box<Settings>, Takeover, u32),
}

/// With whether the last message could not be sent.
pub struct Link(OwnedFd, AtomicBool);

impl Link {
    pub fn new(socket: OwnedFd) -> io::Result<Self> {
        set_socket_timeout(&socket, Timeout::Send, Some(SEND_PATIENCE))?;
        Ok(Self(socket, false.into()))
    }

    pub fn send(&self, what: &impl Serialize, fds: &[BorrowedFd<'_>]) -> io::Result<()> {
        // The patience is for one message, and not for each of those that follow it.
        let has_room =
            || poll(&mut [PollFd::new(&self.0, PollFlags::OUT)], Some(&Timespec::default()));
        if self.1.load(Relaxed) && has_room() == Ok(0) {
            return Err(io::ErrorKind::WouldBlock.into());
        }
        let sent = message::send(&self.0, &serde_json::to_vec(what)?, fds);
        self.1.store(sent.is_err(), Relaxed);
        sent
    }

    /// Waits until there is a message, or the other process is gone.
    pub fn wait(&self) {
        let _ = retry_on_intr(|| poll(&mut [PollFd::new(&self.0, PollFlags::IN)], None));
    }

    pub fn is_closed(&self) -> bool {
        poll(&mut [PollFd::new(&self.0, PollFlags::empty())], Some(&Timespec::default())) == Ok(1)
    }

    /// Ends when every thread of the other process has. A message that it cannot read is `None`.
    pub fn all_messages<T: DeserializeOwned>(
        &self,
    ) -> impl Iterator<Item = Option<(T, Vec<OwnedFd>)>> {
        let mut buffer = vec![0; MAX_MESSAGE_BYTES];
        std::iter::from_fn(move || {
            let (length, fds) =
                message::receive(&self.0, &mut buffer).ok().filter(|(length, _)| *length > 0)?;
            Some(serde_json::from_slice(&buffer[..length]).ok().map(|message| (message, fds)))
        })
    }

    pub fn messages<T: DeserializeOwned>(&self) -> impl Iterator<Item = (T, Vec<OwnedFd>)> {
        self.all_messages().flatten()
    }
}

impl AsFd for Link {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// A worker's link, which changes when a new supervisor adopts it.
pub struct Uplink(RwLock<Arc<Link>>);

impl Uplink {
    pub fn new(link: Arc<Link>) -> Self {
        Self(link.into())
    }

    pub fn current(&self) -> Arc<Link> {
        self.0.read().clone()
    }

    pub fn is_orphaned(&self) -> bool {
        self.current().is_closed()
    }

    /// Takes the link that `greet` makes, unless there is a supervisor.
    pub fn replace(
        &self,
        greet: impl FnOnce() -> io::Result<Link>,
    ) -> io::Result<Option<Arc<Link>>> {
        let mut current = self.0.write();
        if !current.is_closed() {
            return Ok(None);
        }
        *current = Arc::new(greet()?);
        Ok(Some(current.clone()))
    }
}

/// A supervisor that comes later is sent them all again, so a failed send loses nothing.
impl FdStore for Uplink {
    fn keep(&self, handle: HandleId, errseq_fd: BorrowedFd<'_>) {
        let _ = self.current().send(&Report::Keep(handle), &[errseq_fd]);
    }

    fn release(&self, handle: HandleId) {
        let _ = self.current().send(&Report::Release(handle), &[]);
    }
}
