//! The free space that entries leave to writers.
//!
//! A passthrough write that finds the disk full has failed before the guard can evict. So room is
//! made beforehand, for several times what has been seen to be written between two sweeps.

use std::fs::File;
use std::io;
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::{Mutex, RwLock};

use crate::policy::Retention;
use crate::policy::units::age;
use crate::sys::creds::User;
use crate::sys::quota::Account;
use crate::sys::{self, Dir, Errno, Space, Stat};

/// Before anything has been seen: a few of PostgreSQL's segments, or one of etcd's.
const FLOOR_BYTES: u64 = 64 << 20;
/// A burst may be seen as two halves, and the next sweep may come late.
const BURSTS: u64 = 4;
/// More than this between two sweeps was not written but allocated, and that can wait for room.
const LARGEST_BURST: u64 = 1 << 30;
const REMEMBERED_FOR: Duration = Duration::from_secs(3600);

/// Learns from the filesystem's free space, and so sees every writer on every host.
#[derive(Default)]
pub struct Margin {
    seen: Mutex<Seen>,
    /// Shared while an entry is destroyed. Its blocks are freed only after it has left the index.
    pub freeing: RwLock<()>,
}

#[derive(Default)]
struct Seen {
    free_bytes: u64,
    /// What has been taken since the last sweep.
    burst: u64,
    peak: u64,
    peak_time: Timestamp,
}

impl Margin {
    /// Any look at the free space will do. One after an eviction keeps that from hiding writes.
    pub fn observe(&self, space: &Space) {
        let seen = &mut *self.seen.lock();
        let before = std::mem::replace(&mut seen.free_bytes, space.free_bytes);
        seen.burst = seen.burst.saturating_add(before.saturating_sub(space.free_bytes));
    }

    /// Once for each sweep.
    pub fn end_burst(&self, now: Timestamp) {
        let seen = &mut *self.seen.lock();
        let burst = written(std::mem::take(&mut seen.burst));
        if burst >= seen.peak || age(now, seen.peak_time) > REMEMBERED_FOR {
            (seen.peak, seen.peak_time) = (burst, now);
        }
    }

    /// For when nobody looks for a while, so that what is written meanwhile is not one burst.
    pub fn pause(&self) {
        self.seen.lock().free_bytes = 0;
    }

    /// The bytes to keep free on a disk, or in a quota. A `min_free` of zero asks for none.
    pub fn of(&self, retention: &Retention, space: &Space) -> u64 {
        if retention.min_free.of(space.bytes) == 0 {
            return 0;
        }
        let seen = self.seen.lock();
        let for_bursts = BURSTS * seen.peak.max(written(seen.burst));
        for_bursts.max(floor(space)).min(space.bytes)
    }
}

fn written(burst: u64) -> u64 {
    if burst > LARGEST_BURST { 0 } else { burst }
}

/// A very small disk still keeps some entries.
fn floor(space: &Space) -> u64 {
    FLOOR_BYTES.min(space.bytes / 4)
}

/// The room that a copy needs: its own bytes, and as many again for other writers, up to the floor.
pub struct CopyRoom {
    bytes: u64,
    owner: User,
}

impl CopyRoom {
    pub fn of(original: &File) -> io::Result<Self> {
        let stat = Stat::of(original)?;
        // The second is less where the filesystem compresses.
        let bytes = sys::copy::data_bytes(original)?.min(stat.allocated());
        Ok(Self { bytes, owner: User { uid: stat.uid, gid: stat.gid } })
    }

    /// The free bytes that it needs when so many have been copied.
    pub fn needed(&self, space: &Space, copied: u64) -> u64 {
        self.bytes.saturating_sub(copied) + self.bytes.min(floor(space))
    }

    /// Fails as the copy would if it went on, but while there is still room for others.
    pub(super) fn require(&self, dir: &Dir, copied: u64) -> io::Result<()> {
        let is_short = |space: Space, copied| lack(&space, self.needed(&space, copied)) > 0;
        if is_short(Space::of(dir)?, copied) {
            return Err(Errno::NOSPC.into());
        }
        // The owner is charged only at the end, and then for all of it.
        let mut quotas = Account::all_of(self.owner).filter_map(|account| account.quota(dir));
        if quotas.any(|quota| is_short(quota, 0)) { Err(Errno::DQUOT.into()) } else { Ok(()) }
    }
}

/// How much is missing for so many bytes to be free. What has no size, like ramfs, has no end.
pub fn lack(space: &Space, bytes: u64) -> u64 {
    if space.bytes == 0 { 0 } else { bytes.saturating_sub(space.free_bytes) }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: u64 = 1 << 20;

    fn disk(mebibytes: u64, free: u64) -> Space {
        Space { bytes: mebibytes * MIB, free_bytes: free * MIB, inodes: 0, free_inodes: 0 }
    }

    #[test]
    fn the_margin_follows_the_largest_burst_of_the_last_hour_and_has_a_floor() {
        let (margin, start) = (Margin::default(), Timestamp::UNIX_EPOCH);
        let kept_on = |size| margin.of(&Retention::default(), &disk(size, 0)) / MIB;
        let sweep_at = |seconds, looks: &[u64]| {
            looks.iter().for_each(|&free| margin.observe(&disk(1000, free)));
            margin.end_burst(start + Duration::from_secs(seconds));
            kept_on(1000)
        };
        assert_eq!([sweep_at(0, &[900]), kept_on(100), kept_on(0)], [64, 25, 0]);
        // An eviction between two writes hides neither.
        assert_eq!([sweep_at(1, &[880, 900, 870]), kept_on(100)], [200, 100]);
        assert_eq!(sweep_at(3600, &[869]), 200);
        margin.pause();
        assert_eq!(sweep_at(3602, &[100]), 64);
        assert_eq!(sweep_at(3603, &[3000, 1000]), 64, "a large fallocate");
    }
}
