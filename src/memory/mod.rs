//! State that outlives the worker, in a memory file that the supervisor keeps open.
//!
//! One worker uses it at a time, and may be killed between any two instructions. A new release
//! inherits it through `walguard upgrade`: add regions and counters at the end, and raise
//! [`LAYOUT`] if a stored type changes.

mod table;

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::fs::{MemfdFlags, memfd_create};

use crate::sys::mapping::Words;
pub use table::Table;

/// A worker takes over only from one with the same number.
pub const LAYOUT: u32 = 1;

/// Address space, not memory: only the pages in use exist.
const REGION_BYTES: usize = 2 << 30;
const MAX_REGIONS: u64 = 32;

#[derive(Clone, Copy)]
pub enum Region {
    Nodes,
    Handles,
    LastBackingId,
    RequestCounts,
    Latencies,
    EventCounts,
    VerdictCounts,
    FileHistory,
    Sightings,
    Incidents,
    DirectoryTimes,
    Swaps,
}

pub struct Memory(File);

impl Memory {
    pub fn new() -> io::Result<Self> {
        let file = File::from(memfd_create("walguard", MemfdFlags::CLOEXEC)?);
        file.set_len(MAX_REGIONS * REGION_BYTES as u64)?;
        Ok(Self(file))
    }

    /// The start of a region as plain counters, all zero at first.
    pub fn words(&self, region: Region, count: usize) -> io::Result<Words> {
        let offset = region as u64 * REGION_BYTES as u64;
        Words::map(&self.0, offset, REGION_BYTES.min(count * 8))
    }

    /// A region as a map, with whatever the last worker left in it.
    pub fn table<V>(&self, region: Region) -> io::Result<Table<V>> {
        Ok(Table::open(self.words(region, REGION_BYTES / 8)?))
    }
}

impl AsFd for Memory {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl From<OwnedFd> for Memory {
    fn from(fd: OwnedFd) -> Self {
        Self(fd.into())
    }
}

/// A table key for something that is not a number. The same in every release.
pub fn key<'a>(parts: impl IntoIterator<Item = &'a [u8]>) -> u64 {
    let chain = |seed, part| xxhash_rust::xxh3::xxh3_64_with_seed(part, seed);
    parts.into_iter().fold(0, chain)
}
