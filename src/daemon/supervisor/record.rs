//! What a supervisor leaves in shared memory for the one that may follow it.

use std::io;
use std::os::fd::OwnedFd;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::memory::{Memory, Region, Table};

#[derive(Clone, Copy)]
pub enum Key {
    /// For one that systemd starts.
    Restart,
    /// For one that an upgrade execs.
    Exec,
}

/// As JSON, since the reader may be of another release.
pub fn write(memory: &OwnedFd, key: Key, record: &impl Serialize) -> io::Result<()> {
    table(memory)?.insert(key as u64 + 1, serde_json::to_string(record)?)
}

pub fn read<T: DeserializeOwned>(memory: &OwnedFd, key: Key) -> io::Result<T> {
    let text = table(memory)?.get(key as u64 + 1).ok_or(io::ErrorKind::NotFound)?;
    Ok(serde_json::from_str(&text)?)
}

fn table(memory: &OwnedFd) -> io::Result<Table<String>> {
    Memory::from(memory.try_clone()?).table(Region::Supervisor)
}
