//! Leases: the table of taken ones, and the history and evidence from which rules infer others.

mod evidence;
mod history;
mod listings;
pub mod readers;
mod store;
mod table;

use std::ffi::OsString;
use std::path::PathBuf;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::policy::Kind;
use crate::sys::proc::Task;
use crate::text::exact;
pub use evidence::{Doubt, Evidence};
pub use history::{FileHistory, History};
pub use listings::Listings;
pub use store::LeaseFile;
pub use table::Leases;

/// A lease that someone took, or a meant wipe.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Lease {
    /// Also its name. The taker picks it, so that asking twice takes one lease.
    pub id: String,
    #[serde(with = "exact")]
    pub glob: OsString,
    pub kind: Kind,
    pub holder: String,
    pub quiet: bool,
    pub taken: Timestamp,
    pub expires: Option<Timestamp>,
    /// If there are any, the lease ends when the last of them does.
    pub processes: Vec<Process>,
    pub moves: Vec<Move>,
    /// From `walguard allow`: the reason. Such a lease covers nothing, and rests the rules.
    pub allow: Option<String>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Process {
    pub pid: u32,
    pub started: u64,
}

impl Process {
    pub fn of(pid: u32) -> Option<Self> {
        Task::read(pid).map(|task| Self { pid, started: task.started })
    }

    pub fn is_alive(&self) -> bool {
        Task::read(self.pid).is_some_and(|task| task.started == self.started && !task.is_exiting())
    }
}

/// A renamed directory: what is below `now` is matched as if it were still below `was`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Move {
    #[serde(with = "exact")]
    pub was: PathBuf,
    #[serde(with = "exact")]
    pub now: PathBuf,
}

impl Lease {
    fn has_expired(&self, now: Timestamp) -> bool {
        self.expires.is_some_and(|expires| expires <= now)
    }

    /// Unlike expiry, this asks `/proc`.
    fn has_ended(&self, now: Timestamp) -> bool {
        self.has_expired(now)
            || !(self.processes.is_empty() || self.processes.iter().any(Process::is_alive))
    }
}
