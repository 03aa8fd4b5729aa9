//! ZooKeeper: logs are `version-2/log.ZXID` and snapshots `version-2/snapshot.ZXID`, in hex with
//! no padding.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use rustix::fs::OFlags;

use super::BuiltIn;
use super::snapshots::{Candidate, DATA_DIR, Format, Log, Replay, checksum, hex, was_made_since};
use crate::lease::Evidence;
use crate::policy::ReaderSpec;
use crate::quarantine::Entry;
use crate::sys;

pub(super) const READERS: &[BuiltIn] = &[BuiltIn {
    spec: ReaderSpec { name: ZooKeeper::NAME, settings: &[DATA_DIR] },
    open: Replay::<ZooKeeper>::open,
}];

const MAGIC: &[u8] = b"ZKSN";
/// A finished snapshot ends with eight bytes for its Adler-32, and then the string "/".
const END: &[u8] = b"\0\0\0\x01/";
const SEAL_BYTES: usize = 8 + END.len();
/// The suffixes of compressed snapshots, and how each begins.
const COMPRESSED: [(&str, &[u8]); 2] = [(".gz", b"\x1f\x8b"), (".snappy", b"\x82SNAPPY\0")];

struct ZooKeeper;

impl Format for ZooKeeper {
    const NAME: &str = "zookeeper";
    const SNAPSHOT_DIR: &str = "version-2";
    const CHAINS_LOGS: bool = false;
    const ALWAYS_HAS_SNAPSHOT: bool = true;

    fn log(name: &str) -> Option<Log> {
        hex(name.strip_prefix("log.")?).map(|zxid| Log { order: zxid, start: zxid })
    }

    fn snapshot(name: &str) -> Option<u64> {
        let plain = COMPRESSED.iter().find_map(|(suffix, _)| name.strip_suffix(suffix));
        hex(plain.unwrap_or(name).strip_prefix("snapshot.")?)
    }

    fn snapshots_for(log_dir: &Path) -> PathBuf {
        log_dir.to_owned()
    }

    fn is_whole(&Candidate { name, file, size, is_newest }: &Candidate<'_>) -> io::Result<bool> {
        let mut head = [0; 8];
        file.read_exact_at(&mut head, 0)?;
        // Its seal is out of sight, so it counts as finished only once another has been begun.
        if let Some((_, magic)) = COMPRESSED.iter().find(|(suffix, _)| name.ends_with(suffix)) {
            return Ok(head.starts_with(magic) && !is_newest);
        }
        let (mut seal, sealed) = ([0; SEAL_BYTES], size.saturating_sub(SEAL_BYTES as u64));
        file.read_exact_at(&mut seal, sealed)?;
        Ok(head.starts_with(MAGIC)
            && seal.ends_with(END)
            && seal.starts_with(&u64::from(checksum(file.take(sealed), 1, adler32)?).to_be_bytes()))
    }

    /// A server that was started without a log has given its zxids out again. It would go on
    /// reading its new files, and silently pass over the one that comes back.
    fn usurpers(evidence: &Evidence<'_>, entry: &Entry) -> Vec<PathBuf> {
        usurpers(evidence, entry).unwrap_or_default()
    }
}

fn usurpers(evidence: &Evidence<'_>, entry: &Entry) -> Option<Vec<PathBuf>> {
    let (dir, name) = sys::split(entry.path());
    let lost = ZooKeeper::log(name.to_str()?)?;
    let names = evidence.names(dir, "").ok()?;
    let names = names.iter().filter_map(|name| name.to_str());
    let is_new = |path: &PathBuf| was_made_since(evidence, entry, path);

    let logs = names.clone().filter_map(|name| Some((ZooKeeper::log(name)?.start, name)));
    let (start, next) = logs.filter(|(start, _)| *start >= lost.start).min()?;
    let stored = evidence.store?.home.dir.open_file(entry.stored(), OFlags::RDONLY).ok()?;
    if !(is_new(&dir.join(next)) && zxids(stored).any(|zxid| zxid >= start)) {
        return None;
    }
    // The snapshot of that start itself is from before the two histories part.
    let position = |name| ZooKeeper::snapshot(name).or_else(|| Some(ZooKeeper::log(name)?.start));
    let parted = names.filter(|name| position(name).is_some_and(|position| position >= start));
    Some(parted.map(|name| dir.join(name)).filter(is_new).collect())
}

/// The transactions in a log, up to its padding or to whatever cannot be read.
fn zxids(log: File) -> impl Iterator<Item = u64> {
    const FILE_HEADER: i64 = 16;
    let (mut log, mut skip) = (BufReader::new(log), FILE_HEADER);
    std::iter::from_fn(move || {
        // A checksum and a length; within that length a session, a cxid and the zxid; an end mark.
        let (mut frame, mut header) = ([0; 12], [0; 20]);
        log.seek_relative(skip).ok()?;
        log.read_exact(&mut frame).and_then(|()| log.read_exact(&mut header)).ok()?;
        let length = u32::from_be_bytes(*frame.last_chunk()?);
        skip = i64::from(length.checked_sub(header.len() as u32)?) + 1;
        Some(u64::from_be_bytes(*header.last_chunk()?))
    })
}

fn adler32(sum: u32, bytes: &[u8]) -> u32 {
    const MODULUS: u32 = 65_521;
    /// The most bytes that can be added up without overflow.
    const RUN: usize = 5552;
    let (mut low, mut high) = (sum & 0xffff, sum >> 16);
    for run in bytes.chunks(RUN) {
        for &byte in run {
            low += u32::from(byte);
            high += low;
        }
        (low, high) = (low % MODULUS, high % MODULUS);
    }
    high << 16 | low
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::Ordering::Relaxed;

    use super::*;
    use crate::lease::readers::snapshots::testing::{Scratch, damaged};

    fn whole() -> Vec<u8> {
        let body = b"ZKSN\0\0\0\x02 sessions, then the tree\0\0\0\x01/";
        [body, &u64::from(adler32(1, body)).to_be_bytes()[..], END].concat()
    }

    /// By name, these sort in another order.
    fn with_logs() -> (Scratch, [&'static str; 4]) {
        let scratch = Scratch::new::<ZooKeeper>(None);
        let logs = ["log.9", "log.f0", "log.100", "log.100000001"];
        logs.iter().for_each(|log| scratch.write(log, ""));
        (scratch, logs)
    }

    #[test]
    fn adler32_matches_known_values() {
        assert_eq!(adler32(1, b"Wikipedia"), 0x11e6_0398);
        assert_eq!(adler32(1, &vec![0xff; 100_000]), 0x149a_302c);
    }

    #[test]
    fn positions_are_compared_as_numbers() {
        let (scratch, logs) = with_logs();
        scratch.write("snapshot.ff", whole());
        assert_eq!(logs.map(|log| scratch.needs(log)), [false, true, true, true]);
        scratch.write("snapshot.100", whole());
        assert_eq!(logs.map(|log| scratch.needs(log)), [false, false, true, true]);
        assert!(!scratch.needs("snapshot.ff") && scratch.needs("snapshot.100"));
    }

    #[test]
    fn a_damaged_snapshot_makes_nothing_obsolete() {
        let (scratch, _) = with_logs();
        scratch.write("snapshot.ff", whole());
        for bytes in damaged(&whole()) {
            scratch.write("snapshot.200", &bytes);
            assert!(scratch.needs("log.f0") && scratch.needs("snapshot.ff"), "{bytes:?}");
        }
        scratch.write("snapshot.200", whole());
        assert!(!scratch.needs("log.f0"));
        scratch.write("snapshot.200", "damaged after it was found whole");
        assert!(scratch.needs("log.f0"));
    }

    #[test]
    fn a_damaged_log_is_read_as_far_as_it_goes() {
        let record = |zxid: u64| {
            [&[1; 8][..], &24_u32.to_be_bytes(), &[2; 12], &zxid.to_be_bytes(), b"dataB"].concat()
        };
        let whole = [b"ZKLG\0\0\0\x02\0\0\0\0\0\0\0\0".to_vec(), record(7), record(8), vec![0; 40]]
            .concat();
        let (scratch, _) = with_logs();
        let read = |bytes: &[u8]| {
            scratch.write("log.7", bytes);
            zxids(File::open(scratch.base.join("dir/log.7")).unwrap()).collect::<Vec<_>>()
        };
        assert_eq!(read(&whole), [7, 8]);
        for bytes in damaged(&whole) {
            assert!(!whole.starts_with(&bytes) || [7, 8].starts_with(&read(&bytes)), "{bytes:?}");
            assert!(read(&bytes).len() <= 3, "{bytes:?}");
        }
    }

    #[test]
    fn a_compressed_snapshot_counts_once_there_is_a_later_one() {
        let (scratch, _) = with_logs();
        scratch.write("snapshot.ff.gz", b"\x1f\x8b and so on");
        assert!(scratch.needs("log.9"));
        scratch.write("snapshot.200.gz", b"\x1f\x8b and so on");
        assert!(
            !scratch.needs("log.9") && scratch.needs("log.f0") && scratch.needs("snapshot.ff.gz")
        );
    }

    #[test]
    fn logs_without_a_snapshot_refuse_the_mount_and_an_empty_directory_does_not() {
        assert_eq!(Scratch::new::<ZooKeeper>(Some("$BASE/not-yet")).check_site(), Ok(()));
        let (scratch, _) = with_logs();
        assert!(scratch.check_site().unwrap_err().contains("[reader.zookeeper]"));
        scratch.write("snapshot.0", whole());
        assert_eq!(scratch.check_site(), Ok(()));
    }

    #[test]
    fn a_purge_of_a_large_directory_lists_it_once() {
        let scratch = Scratch::new::<ZooKeeper>(None);
        let logs: Vec<_> = (1..=5000).map(|zxid| format!("log.{zxid:x}")).collect();
        logs.iter().for_each(|log| scratch.write(log, ""));
        scratch.write(&format!("snapshot.{:x}", 4990), whole());
        let mut purged = 0;
        for log in logs.iter().filter(|log| !scratch.needs(log)) {
            scratch.listings.note(Path::new(log), false);
            purged += 1;
        }
        assert_eq!((purged, scratch.listings.large_reads.load(Relaxed)), (4989, 1));
    }
}
