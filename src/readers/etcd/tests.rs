//! The reader against files made by hand. `tests/daemons` has it read real ones.

use prost::Message;

use super::records::{CRC, HardState, Record, SNAPSHOT, STATE, Snapshot};
use super::*;
use crate::readers::testing::{Scratch, damaged};

/// 0xe3069283 is the CRC-32C of these nine digits.
const WHOLE: &[u8] = b"\x08\x83\xa5\x9a\x98\x0e\x12\x09123456789";

fn log(seq: u64, index: u64) -> String {
    format!("member/wal/{seq:016x}-{index:016x}.wal")
}

fn snapshot(index: u64) -> String {
    format!("member/snap/{:016x}-{index:016x}.snap", 2)
}

fn with_logs(data_dir: Option<&str>) -> (Scratch, [String; 3]) {
    let (scratch, logs) = (
        Scratch::new(Replay::<Etcd>::open, data_dir.map(|dir| (DATA_DIR, dir))),
        [log(4, 100), log(5, 200), log(6, 300)],
    );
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

/// A log with an entry, the record of a snapshot, and the state that says what is committed.
fn records(index: u64, commit: u64) -> Vec<u8> {
    let contents = [
        (CRC, Vec::new()),
        (2, b"an entry".to_vec()),
        (SNAPSHOT, Snapshot { index }.encode_to_vec()),
        (STATE, HardState { commit }.encode_to_vec()),
    ];
    let (mut bytes, mut crc) = (Vec::new(), 77);
    for (kind, data) in contents {
        crc = crc32c::crc32c_append(crc, &data);
        let record = Record { kind, crc, data }.encode_to_vec();
        let padding = record.len().next_multiple_of(8) - record.len();
        let flag = if padding > 0 { (0x80 | padding as u64) << 56 } else { 0 };
        bytes.extend((record.len() as u64 | flag).to_le_bytes());
        bytes.extend(record.into_iter().chain(vec![0; padding]));
    }
    bytes
}

#[test]
fn with_no_snapshot_file_a_committed_record_of_one_makes_logs_obsolete() {
    let (scratch, logs) = with_logs(None);
    for (index, commit, is_needed) in [(199, 250, true), (240, 239, true), (240, 240, false)] {
        scratch.write(&logs[1], records(index, commit));
        assert_eq!(scratch.needs(&logs[0]), is_needed, "{index} {commit}");
        assert!(scratch.needs(&logs[1]));
    }
    // A snapshot that has a file is as good as that file.
    scratch.write(&snapshot(240), "damaged");
    assert!(scratch.needs(&logs[0]));
}

#[test]
fn a_damaged_record_never_vouches_for_a_snapshot_that_was_not_committed() {
    let (scratch, logs) = with_logs(None);
    for whole in [records(199, 250), records(240, 239)] {
        for bytes in damaged(&whole) {
            scratch.write(&logs[1], &bytes);
            assert!(scratch.needs(&logs[0]), "{bytes:?}");
        }
    }
    let whole = records(240, 240);
    for length in 0..whole.len() {
        scratch.write(&logs[1], &whole[..length]);
        assert!(scratch.needs(&logs[0]), "{length}");
    }
}

#[test]
fn a_log_is_read_on_from_where_it_ended() {
    let whole = records(240, 240);
    let first = Scan::default().read_on(io::Cursor::new(&whole[..whole.len() - 1])).unwrap();
    let mut rest = whole.clone();
    rest[..16].fill(0xff);
    let scan = first.read_on(io::Cursor::new(rest)).unwrap();
    assert_eq!((scan.committed, scan.end), (240, whole.len() as u64));
}

#[test]
fn a_log_may_be_cut_only_at_a_torn_record_that_has_been_copied() {
    let ((scratch, logs), whole) = (with_logs(None), records(240, 240));
    let (log, end) = (&logs[2], whole.len() as u64);
    scratch.write(log, [&whole[..], &[0; 8], b"a stray sector"].concat());
    assert!(scratch.needs_past(log, end));
    let torn = [&whole[..], b"torn"].concat();
    scratch.write(log, &torn);
    assert!(scratch.needs_past(log, end));
    scratch.write(&format!("{log}.broken"), &torn);
    assert!(!scratch.needs_past(log, end) && scratch.needs_past(log, 0) && scratch.needs(log));
}
