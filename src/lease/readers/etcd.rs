//! etcd: logs are `member/wal/SEQ-INDEX.wal`, and snapshots `member/snap/TERM-INDEX.snap`.

use std::io::{self, BufReader, Read};
use std::path::{Path, PathBuf};

use super::BuiltIn;
use super::snapshots::{Candidate, DATA_DIR, Format, Log, Replay, checksum, hex, was_made_since};
use crate::lease::Evidence;
use crate::policy::ReaderSpec;
use crate::quarantine::Entry;
use crate::sys;

pub(super) const READERS: &[BuiltIn] = &[BuiltIn {
    spec: ReaderSpec { name: Etcd::NAME, settings: &[DATA_DIR] },
    open: Replay::<Etcd>::open,
}];

/// What a member writes when it finds no log at all.
const FIRST_LOG: &str = "0000000000000000-0000000000000000.wal";

/// A snapshot is a protobuf message of two fields: a CRC-32C, and the bytes that it covers.
const CRC_TAG: u64 = 0x08;
const DATA_TAG: u64 = 0x12;

struct Etcd;

impl Format for Etcd {
    const NAME: &str = "etcd";
    const SNAPSHOT_DIR: &str = "member/snap";
    /// At the start, etcd follows one checksum through every log that is there.
    const CHAINS_LOGS: bool = true;
    const ALWAYS_HAS_SNAPSHOT: bool = false;

    fn log(name: &str) -> Option<Log> {
        numbers(name, ".wal").map(|(order, start)| Log { order, start })
    }

    fn snapshot(name: &str) -> Option<u64> {
        numbers(name, ".snap").map(|(_term, index)| index)
    }

    fn snapshots_for(log_dir: &Path) -> PathBuf {
        log_dir.with_file_name("snap")
    }

    fn is_whole(snapshot: &Candidate<'_>) -> io::Result<bool> {
        let mut bytes = BufReader::new(snapshot.file);
        let mut next = || varint(&mut bytes);
        let (CRC_TAG, crc, DATA_TAG, length @ 1..) = (next()?, next()?, next()?, next()?) else {
            return Ok(false);
        };
        let mut data = bytes.take(length);
        let found = checksum(&mut data, 0, crc32c::crc32c_append)?;
        Ok(data.limit() == 0 && u64::from(found) == crc)
    }

    /// An etcd that was started without its logs has begun a new series, whose checksums do not
    /// lead on to the old ones.
    fn usurpers(evidence: &Evidence<'_>, entry: &Entry) -> Vec<PathBuf> {
        let (dir, name) = sys::split(entry.path());
        let is_new = |path: &PathBuf| was_made_since(evidence, entry, path);
        if name.to_str().and_then(Self::log).is_none() || !is_new(&dir.join(FIRST_LOG)) {
            return Vec::new();
        }
        let logs = evidence.names(dir, ".wal").unwrap_or_default();
        logs.iter().map(|name| dir.join(name)).filter(is_new).collect()
    }
}

fn numbers(name: &str, suffix: &str) -> Option<(u64, u64)> {
    let (first, second) = name.strip_suffix(suffix)?.split_once('-')?;
    Some((hex(first)?, hex(second)?))
}

fn varint(bytes: &mut impl Read) -> io::Result<u64> {
    let mut value = 0;
    for shift in (0..64).step_by(7) {
        let mut byte = [0];
        bytes.read_exact(&mut byte)?;
        value |= u64::from(byte[0] & 0x7f) << shift;
        if byte[0] < 0x80 {
            return Ok(value);
        }
    }
    Err(io::ErrorKind::InvalidData.into())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::lease::readers::snapshots::testing::{Scratch, damaged};

    /// 0xe3069283 is the CRC-32C of these nine digits.
    const WHOLE: &[u8] = b"\x08\x83\xa5\x9a\x98\x0e\x12\x09123456789";

    fn log(seq: u64, index: u64) -> String {
        format!("member/wal/{seq:016x}-{index:016x}.wal")
    }

    fn snapshot(index: u64) -> String {
        format!("member/snap/{:016x}-{index:016x}.snap", 2)
    }

    fn with_logs(data_dir: Option<&str>) -> (Scratch, [String; 3]) {
        let (scratch, logs) =
            (Scratch::new::<Etcd>(data_dir), [log(4, 100), log(5, 200), log(6, 300)]);
        logs.iter().for_each(|log| scratch.write(log, ""));
        (scratch, logs)
    }

    #[test]
    fn logs_are_needed_from_the_last_that_starts_at_or_before_the_snapshot() {
        let (scratch, logs) = with_logs(None);
        let needed = || logs.each_ref().map(|log| scratch.needs(log));
        assert_eq!(needed(), [true, true, true]);
        scratch.write(&snapshot(199), WHOLE);
        assert_eq!(needed(), [true, true, true]);
        scratch.write(&snapshot(200), WHOLE);
        assert_eq!(needed(), [false, true, true]);
        assert!(!scratch.needs(&snapshot(199)) && scratch.needs(&snapshot(200)));
    }

    #[test]
    fn an_obsolete_log_is_needed_until_the_older_ones_have_gone() {
        let (scratch, logs) = with_logs(None);
        scratch.write(&snapshot(350), WHOLE);
        assert!(scratch.needs(&logs[1]));
        std::fs::remove_file(scratch.base.join("dir").join(&logs[0])).unwrap();
        assert!(!scratch.needs(&logs[1]) && scratch.needs(&logs[2]));
    }

    #[test]
    fn a_damaged_snapshot_makes_nothing_obsolete() {
        let (scratch, logs) = with_logs(None);
        scratch.write(&snapshot(150), WHOLE);
        for bytes in damaged(WHOLE) {
            scratch.write(&snapshot(250), &bytes);
            assert!(scratch.needs(&logs[0]) && scratch.needs(&snapshot(150)), "{bytes:?}");
        }
        scratch.write(&snapshot(250), WHOLE);
        assert!(!scratch.needs(&logs[0]));
    }

    #[test]
    fn a_data_directory_inside_dir_is_found_however_it_is_spelled() {
        for data_dir in ["data", "./data/", "$BASE/dir/data"] {
            let (scratch, logs) = with_logs(Some(data_dir));
            assert!(scratch.check_site().unwrap_err().contains("[reader.etcd]"));
            scratch.write(&format!("data/{}", snapshot(250)), WHOLE);
            assert!(scratch.check_site().is_ok() && !scratch.needs(&logs[0]), "{data_dir}");
        }
    }

    #[test]
    fn a_data_directory_outside_dir_is_not_reached_through_a_symlink() {
        let (scratch, logs) = with_logs(Some("$BASE/data"));
        scratch.write(&format!("../data/{}", snapshot(250)), WHOLE);
        assert!(scratch.check_site().is_ok() && !scratch.needs(&logs[0]));

        let (member, moved) = (scratch.base.join("data/member"), scratch.base.join("moved"));
        std::fs::rename(&member, &moved).unwrap();
        std::os::unix::fs::symlink(&moved, &member).unwrap();
        assert!(scratch.check_site().unwrap_err().contains("symlink") && scratch.needs(&logs[0]));
    }
}
