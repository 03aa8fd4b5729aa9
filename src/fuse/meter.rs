//! How many requests of each kind the mount has had, and how long the important ones took.

use std::collections::BTreeMap;
use std::io;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use serde::{Deserialize, Serialize};

use crate::memory::{Memory, Region};
use crate::sys::mapping::Words;

/// Declares the kinds of request with their names in `status`. New ones go at the end.
macro_rules! requests {
    ($($kind:ident $name:literal)*) => {
        #[derive(Clone, Copy)]
        pub(super) enum RequestKind { $($kind),* }
        const NAMES: &[&str] = &[$($name),*];
    };
}

requests! {
    Lookup "lookup" Forget "forget" Getattr "getattr" Setattr "setattr" Readlink "readlink"
    Mknod "mknod" Mkdir "mkdir" Unlink "unlink" Rmdir "rmdir" Symlink "symlink" Rename "rename"
    Link "link" Open "open" Read "read" Write "write" Flush "flush" Release "release" Fsync "fsync"
    Opendir "opendir" Readdir "readdir" Releasedir "releasedir" Fsyncdir "fsyncdir" Statfs "statfs"
    Setxattr "setxattr" Getxattr "getxattr" Listxattr "listxattr" Removexattr "removexattr"
    Create "create" Fallocate "fallocate" Lseek "lseek" CopyFileRange "copy_file_range"
    Tmpfile "tmpfile" Readdirplus "readdirplus" Getlk "getlk" Setlk "setlk" Syncfs "syncfs"
}

/// The upper ends of the latency buckets, in microseconds. One more bucket takes the rest.
const BOUNDS: [u64; 14] = [
    25, 50, 100, 250, 500, 1000, 2500, 5000, 10_000, 25_000, 100_000, 250_000, 1_000_000,
    10_000_000,
];
/// The buckets, and then the sum in nanoseconds.
const HISTOGRAM_WORDS: usize = BOUNDS.len() + 2;

#[derive(Clone, Copy)]
pub enum Timed {
    Fsync,
    /// unlink and rmdir.
    Delete,
}

/// Time spent in the worker, without the way there and back.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Latency {
    pub count: u64,
    pub sum_seconds: f64,
    /// Each bucket's upper end in seconds, and the calls in it alone. Slower ones are only in `count`.
    pub buckets: Vec<(f64, u64)>,
}

pub struct Meter {
    counts: Words,
    latencies: Words,
}

impl Meter {
    pub fn open(memory: &Memory) -> io::Result<Self> {
        Ok(Self {
            counts: memory.words(Region::RequestCounts, NAMES.len())?,
            latencies: memory.words(Region::Latencies, 2 * HISTOGRAM_WORDS)?,
        })
    }

    pub(super) fn count(&self, kind: RequestKind) {
        self.counts[kind as usize].fetch_add(1, Relaxed);
    }

    pub(super) fn time<T>(&self, timed: Timed, work: impl FnOnce() -> T) -> T {
        let started = Instant::now();
        let result = work();
        let nanos = started.elapsed().as_nanos() as u64;
        let histogram = &self.latencies[timed as usize * HISTOGRAM_WORDS..];
        histogram[BOUNDS.partition_point(|bound| bound * 1000 < nanos)].fetch_add(1, Relaxed);
        histogram[HISTOGRAM_WORDS - 1].fetch_add(nanos, Relaxed);
        result
    }

    pub fn requests(&self) -> BTreeMap<String, u64> {
        NAMES
            .iter()
            .zip(self.counts.iter())
            .map(|(name, count)| ((*name).into(), count.load(Relaxed)))
            .collect()
    }

    pub fn latency(&self, timed: Timed) -> Latency {
        let word =
            |index: usize| self.latencies[timed as usize * HISTOGRAM_WORDS + index].load(Relaxed);
        let counts: Vec<u64> = (0..=BOUNDS.len()).map(word).collect();
        Latency {
            count: counts.iter().sum(),
            sum_seconds: word(HISTOGRAM_WORDS - 1) as f64 / 1e9,
            buckets: BOUNDS.iter().map(|&micros| micros as f64 / 1e6).zip(counts).collect(),
        }
    }
}
