//! What a guard knows of its own files, in the memory that outlives a worker.
//!
//! A running guard reads each small file from its copy, and writes to both. So nothing that happens
//! to the files changes what it does, and it can write them again. A copy is marked while its file
//! may differ from it for a reason that is no damage, such as a write that was cut short.

use std::io;

use super::damage::DamageList;
use crate::memory::{Blob, Memory, Region};

pub const FORMAT_FILE: &str = "format";
/// In a quarantine outside DIR: whose it is, so that two directories never share one.
pub const OWNER_FILE: &str = "guards";
pub const LEASES_FILE: &str = "leases.jsonl";
pub const HISTORY_FILE: &str = "history.json";

pub struct OwnFile {
    pub name: &'static str,
    pub mode: u32,
    /// Whether a cluster has one for each host.
    pub is_per_host: bool,
}

/// A new worker finds each copy by its place in this list, so add to the end.
pub const OWN_FILES: [OwnFile; 8] = [
    OwnFile { name: FORMAT_FILE, mode: 0o644, is_per_host: false },
    OwnFile { name: OWNER_FILE, mode: 0o644, is_per_host: false },
    OwnFile { name: "cluster.json", mode: 0o600, is_per_host: false },
    OwnFile { name: "mount.json", mode: 0o600, is_per_host: true },
    OwnFile { name: "policy.toml", mode: 0o600, is_per_host: true },
    OwnFile { name: LEASES_FILE, mode: 0o600, is_per_host: true },
    OwnFile { name: HISTORY_FILE, mode: 0o600, is_per_host: true },
    OwnFile { name: "launch.json", mode: 0o600, is_per_host: true },
];

pub struct Copies {
    files: Vec<Blob>,
    /// The notes on incidents that have an alarm, as one JSON object.
    pub notes: Blob,
    pub damage: DamageList,
    /// The number of the worker that has used them last.
    last_worker: Blob,
}

impl Copies {
    pub fn open(memory: &Memory) -> io::Result<Self> {
        let [last_worker, damage, notes, files @ ..] = memory.blobs(Region::OwnFiles)?;
        Ok(Self { files: files.into(), notes, damage: DamageList::new(damage), last_worker })
    }

    pub fn of(&self, name: &str) -> Option<&Blob> {
        self.files.get(OWN_FILES.iter().position(|file| file.name == name)?)
    }

    /// For the mount's worker with this number. After an upgrade that fell back, the one before may
    /// have changed the files and not the copies, which are then dropped.
    pub fn take_over(&self, worker: u64, is_upgrade: bool) {
        let before = worker.wrapping_sub(1).to_le_bytes();
        if is_upgrade && self.last_worker.get().is_none_or(|last| last != before) {
            self.files.iter().for_each(Blob::clear);
        }
        self.last_worker.set(&worker.to_le_bytes());
    }
}
