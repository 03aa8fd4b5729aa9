//! The reader against files made by hand. `tests/daemons` has it read real ones.

use std::io::{Cursor, Write};
use std::sync::atomic::Ordering::Relaxed;
use std::time::UNIX_EPOCH;

use super::*;
use crate::readers::testing::{Scratch, TheDaemon, damaged, unlink};

fn scratch(data_dir: Option<&str>) -> Scratch {
    Scratch::new(Replay::<ZooKeeper>::open, data_dir.map(|dir| (DATA_DIR, dir)))
}

fn whole() -> Vec<u8> {
    let body = b"ZKSN\0\0\0\x02 sessions, then the tree\0\0\0\x01/";
    let sum = u64::from(simd_adler32::adler32(body));
    [body, &sum.to_be_bytes()[..], b"\0\0\0\x01/"].concat()
}

fn gzipped(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).and_then(|()| encoder.finish()).unwrap()
}

fn snappy(bytes: &[u8]) -> Vec<u8> {
    let block = |chunk| {
        let block = snap::raw::Encoder::new().compress_vec(chunk).unwrap();
        [(block.len() as u32).to_be_bytes().to_vec(), block].concat()
    };
    let header = b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01".iter().copied();
    header.chain(bytes.chunks(20).flat_map(block)).collect()
}

/// Transactions 7 and 8, which end at bytes 53 and 90, and then padding.
fn two_transactions() -> Vec<u8> {
    let record = |zxid: u64| {
        [&[1; 8][..], &24_u32.to_be_bytes(), &[2; 12], &zxid.to_be_bytes(), b"dataB"].concat()
    };
    [b"ZKLG\0\0\0\x02\0\0\0\0\0\0\0\0".to_vec(), record(7), record(8), vec![0; 40]].concat()
}

/// By name, these sort in another order.
fn with_logs() -> (Scratch, [&'static str; 4]) {
    let scratch = scratch(None);
    let logs = ["log.9", "log.f0", "log.100", "log.100000001"];
    logs.iter().for_each(|log| scratch.write(log, ""));
    (scratch, logs)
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
    let whole = two_transactions();
    let read =
        |bytes: &[u8]| log::transactions(Cursor::new(bytes)).map(|it| it.zxid).collect::<Vec<_>>();
    assert_eq!(read(&whole), [7, 8]);
    for bytes in damaged(&whole) {
        assert!(!whole.starts_with(&bytes) || [7, 8].starts_with(&read(&bytes)), "{bytes:?}");
        assert!(read(&bytes).len() <= 3, "{bytes:?}");
    }
}

#[test]
fn a_compressed_snapshot_counts_only_if_what_it_holds_is_whole() {
    for (suffix, compress) in [("gz", gzipped as fn(&[u8]) -> _), ("snappy", snappy)] {
        let ((scratch, _), name) = (with_logs(), format!("snapshot.200.{suffix}"));
        let releases = |bytes: &[u8]| {
            scratch.write(&name, bytes);
            !scratch.needs("log.f0")
        };
        assert!(releases(&compress(&whole())));
        for bytes in damaged(&whole()) {
            assert!(!releases(&compress(&bytes)), "{bytes:?}");
        }
        // A header's times and versions are under no checksum, and say nothing of the tree.
        let (packed, header) = (compress(&whole()), if suffix == "gz" { 10 } else { 16 });
        for bytes in damaged(&packed).iter().filter(|it| it.get(header..) != packed.get(header..)) {
            assert!(!releases(bytes) || gunzips_whole(bytes), "{bytes:?}");
        }
    }
}

/// The spare bits of a deflate stream may differ.
fn gunzips_whole(bytes: &[u8]) -> bool {
    let mut plain = Vec::new();
    io::copy(&mut flate2::read::GzDecoder::new(bytes), &mut plain).is_ok() && plain == whole()
}

#[test]
fn a_follower_may_cut_a_log_between_transactions_and_then_remove_the_later_ones() {
    let (scratch, _) = with_logs();
    scratch.write("log.f0", two_transactions());
    let later = File::open(scratch.base.join("dir/log.100")).unwrap();
    let may_cut: Vec<_> = (0..130).filter(|&size| !scratch.needs_past("log.f0", size)).collect();
    assert_eq!(may_cut, [53, 90]);
    scratch.write("log.100", "later transactions");
    later.set_modified(UNIX_EPOCH).unwrap();
    let may_remove = |log| !scratch.ask(unlink(log), &TheDaemon).is_live();
    assert!(!may_remove("log.100"));
    scratch.write("log.f0", &two_transactions()[..53]);
    assert!(may_remove("log.100") && !may_remove("log.f0") && scratch.needs("log.100"));
    scratch.write("log.100", "begun after the cut");
    assert!(!may_remove("log.100"));
}

#[test]
fn logs_without_a_snapshot_refuse_the_mount_and_an_empty_directory_does_not() {
    assert_eq!(scratch(Some("$BASE/not-yet")).check_site(), Ok(()));
    let (scratch, _) = with_logs();
    assert!(scratch.check_site().unwrap_err().contains("[reader.zookeeper]"));
    scratch.write("snapshot.0", whole());
    assert_eq!(scratch.check_site(), Ok(()));
}

#[test]
fn a_purge_of_a_large_directory_lists_it_once() {
    let scratch = scratch(None);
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

#[test]
fn a_call_reads_no_snapshot_that_is_large_on_disk_or_once_unpacked() {
    let body = [b"ZKSN".to_vec(), vec![0; allowance::BYTES as usize]].concat();
    let sum = u64::from(simd_adler32::adler32(&&body[..]));
    let large = [&body, &sum.to_be_bytes()[..], b"\0\0\0\x01/"].concat();
    for (name, bytes) in [("snapshot.200.gz", gzipped(&large)), ("snapshot.200", large)] {
        let (scratch, logs) = with_logs();
        scratch.write(name, bytes);
        scratch.assert_read_later(logs[0]);
    }
}
