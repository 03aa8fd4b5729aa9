//! What operators ask of a guard. The same code answers with the directory mounted or not.

mod leases;
mod purge;
mod report;
mod restore;
mod select;
mod view;
mod why;

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Guard;
use crate::error::{Cannot, Result};
use crate::lease::{Lease, Process};
use crate::quarantine::{Position, Tier};
use crate::text::exact;
pub use purge::Purged;
pub use report::{Alarms, State};
pub use select::{Glob, Selection};
pub use view::{EntryView, LeaseView, Outcome};
pub use why::Explanation;

/// Each answers with a stream of items and then one result, named here as (item, result).
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Command {
    /// ([`EntryView`], nothing)
    List(Selection),
    /// (nothing, [`Alarms`])
    Check,
    /// (nothing, [`Explanation`])
    Why(#[serde(with = "exact")] PathBuf),
    /// ([`crate::quarantine::Record`], [`Position`])
    Log(Position),
    /// ([`Outcome`], nothing)
    Restore { selection: Selection, replace: bool, dry_run: bool },
    /// The version of each path that a restore would pick: ([`EntryView`], nothing)
    Choose(Selection),
    /// ([`Outcome`], nothing)
    Dismiss(Selection),
    /// ([`Outcome`], [`Purged`])
    Purge { selection: Selection, free: Option<u64>, force: bool, dry_run: bool },
    /// (nothing, [`LeaseView`])
    TakeLease { lease: Lease, ttl: Option<Duration> },
    /// (nothing, [`LeaseView`])
    RenewLease { id: String, ttl: Option<Duration>, process: Option<Process> },
    /// (nothing, [`LeaseView`])
    ReleaseLease(String),
    /// ([`LeaseView`], nothing)
    ListLeases,
}

impl Command {
    pub fn changes_anything(&self) -> bool {
        match self {
            Self::Restore { dry_run, .. } | Self::Purge { dry_run, .. } => !dry_run,
            Self::Dismiss(_)
            | Self::TakeLease { .. }
            | Self::RenewLease { .. }
            | Self::ReleaseLease(_) => true,
            _ => false,
        }
    }

    /// The tiers that must be indexed to answer it.
    pub fn tiers(&self) -> &'static [Tier] {
        match self {
            Self::Check => &[Tier::Unsafe],
            Self::Log(_) | Self::ListLeases => &[],
            _ => &Tier::ALL,
        }
    }
}

/// One line of an answer. An error takes the place of the last.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Line<Item, Done> {
    /// How many items are coming, for a progress bar.
    Total(u64),
    Item(Item),
    Done(Done),
    Error(crate::error::Error),
}

/// Where an answer goes. It may block, so no lock is held while it is written to.
pub struct Answer<'a>(pub &'a mut dyn FnMut(&[u8]) -> io::Result<()>);

impl Answer<'_> {
    fn send<I: Serialize, D: Serialize>(&mut self, line: Line<I, D>) -> Result<()> {
        serde_json::to_vec(&line)
            .map_err(io::Error::from)
            .and_then(|bytes| (self.0)(&bytes))
            .cannot("answer")
    }

    fn total(&mut self, items: usize) -> Result<()> {
        self.send(Line::<(), ()>::Total(items as u64))
    }

    fn item(&mut self, item: impl Serialize) -> Result<()> {
        self.send(Line::<_, ()>::Item(item))
    }

    pub fn finish(&mut self, result: Result<impl Serialize>) -> Result<()> {
        self.send(result.map_or_else(Line::<(), _>::Error, Line::Done))
    }
}

impl Guard {
    /// Runs a command for this process's own user.
    pub fn execute(&self, command: Command, answer: &mut Answer<'_>) -> Result<()> {
        self.execute_for(crate::sys::creds::me().uid, command, answer)
    }

    /// Fails only if the answer cannot be delivered.
    pub fn execute_for(&self, asker: u32, command: Command, answer: &mut Answer<'_>) -> Result<()> {
        fn done(result: Result<impl Serialize>) -> Result<serde_json::Value> {
            serde_json::to_value(result?).cannot("encode the answer")
        }
        let result = match command {
            Command::List(selection) => done(self.list(&selection, answer)),
            Command::Check => done(self.alarms()),
            Command::Why(path) => done(self.explain(&path)),
            Command::Log(position) => done(self.log(position, answer)),
            Command::Restore { selection, replace, dry_run } => {
                done(self.restore(asker, &selection, replace, dry_run, answer))
            }
            Command::Choose(selection) => done(self.choose(&selection, answer)),
            Command::Dismiss(selection) => done(self.dismiss(&selection, answer)),
            Command::Purge { selection, free, force, dry_run } => {
                done(self.purge(&selection, free, force, dry_run, answer))
            }
            Command::TakeLease { lease, ttl } => done(self.take_lease(lease, ttl)),
            Command::RenewLease { id, ttl, process } => done(self.renew_lease(&id, ttl, process)),
            Command::ReleaseLease(id) => done(self.release_lease(&id)),
            Command::ListLeases => done(self.list_leases(answer)),
        };
        answer.finish(result)
    }
}
