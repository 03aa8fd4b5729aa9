//! The line between supervisor and worker, which is the worker's standard input.
//!
//! An upgrade replaces only the worker, so an old supervisor talks to a new one here.

use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::PathBuf;
use std::time::Duration;

use rustix::net::sockopt::{Timeout, set_socket_timeout};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::mountpoint::Address;
use crate::backing::{HandleId, Keeper};
use crate::fuse::Terms;
use crate::lease::readers::Site;
use crate::sys::message;
use crate::text::exact;

const MAX_MESSAGE_BYTES: usize = 128 << 10;
/// A supervisor that has been stopped must not stop the worker with it.
const SEND_PATIENCE: Duration = Duration::from_millis(500);

/// What is settled for the life of the mount.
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
    #[serde(default)]
    pub no_spin: bool,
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
}

#[derive(Serialize, Deserialize)]
pub enum Order {
    /// With the [`Descriptors`]. The last worker may still be serving.
    Prepare(Box<Settings>),
    /// The last worker is gone.
    Serve(Takeover),
    Stop,
}

#[derive(Serialize, Deserialize)]
pub enum Report {
    /// With the worker's version.
    Prepared(String),
    Serving,
    Failed(String),
    /// With a witness: see [`Keeper`].
    Keep(HandleId),
    Release(HandleId),
    /// With the connection of the client that asked, which outlives this worker.
    Upgrade(Option<PathBuf>),
}

pub struct Link(OwnedFd);

impl Link {
    pub fn new(socket: OwnedFd) -> io::Result<Self> {
        set_socket_timeout(&socket, Timeout::Send, Some(SEND_PATIENCE))?;
        Ok(Self(socket))
    }

    pub fn send(&self, what: &impl Serialize, fds: &[BorrowedFd<'_>]) -> io::Result<()> {
        message::send(&self.0, &serde_json::to_vec(what)?, fds)
    }

    /// Ends when every thread of the other process has. Messages that it cannot read are skipped.
    pub fn messages<T: DeserializeOwned>(&self) -> impl Iterator<Item = (T, Vec<OwnedFd>)> {
        let mut buffer = vec![0; MAX_MESSAGE_BYTES];
        let next = move || {
            let (length, fds) =
                message::receive(&self.0, &mut buffer).ok().filter(|(length, _)| *length > 0)?;
            Some(serde_json::from_slice(&buffer[..length]).ok().map(|message| (message, fds)))
        };
        std::iter::from_fn(next).flatten()
    }
}

/// With the supervisor gone there will be no next worker, so a failed send loses nothing.
impl Keeper for Link {
    fn keep(&self, handle: HandleId, witness: BorrowedFd<'_>) {
        let _ = self.send(&Report::Keep(handle), &[witness]);
    }

    fn release(&self, handle: HandleId) {
        let _ = self.send(&Report::Release(handle), &[]);
    }
}
