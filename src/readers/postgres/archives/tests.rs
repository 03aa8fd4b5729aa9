//! Catalogues and gaps, from files made by hand. `tests/daemons/postgres` has the real tools.

use std::collections::BTreeSet;

use super::super::names::Segment;
use super::{barman, gaps, pgbackrest};
use crate::readers::testing::{Scratch, damaged};

const LABEL: &str = "20260101-000000F";
const ID: &str = "20260101T000000";

fn segment(timeline: u32, high: u32, low: u32) -> Segment {
    Segment { timeline, place: (high, low) }
}

#[test]
fn a_damaged_pgbackrest_catalogue_releases_nothing() {
    let scratch = Scratch::new(|_, _| Ok(Box::<pgbackrest::Repository>::default()), None);
    let (start, stop) = (segment(1, 0, 4), segment(1, 0, 5));
    let backup =
        format!(r#"{{"backup-archive-start":"{start}","backup-archive-stop":"{stop}","db-id":1}}"#);
    let checksum =
        sha1_smol::Sha1::from(format!(r#"{{"backup:current":{{"{LABEL}":{backup}}}}}"#)).digest();
    let whole = format!(
        "[backup:current]\n{LABEL}={backup}\n\n[backrest]\nbackrest-checksum=\"{checksum}\"\n"
    );
    let wal = |it: Segment| format!("archive/main/15-1/{}/{it}-0123.gz", it.folder());
    let needed = [wal(start), wal(segment(2, 1, 0)), format!("backup/main/{LABEL}/bundle/1")];
    scratch.write("backup/main/backup.info", &whole);
    assert!(
        !scratch.needs(&wal(segment(1, 0, 3))) && !scratch.needs("backup/main/20250101-000000F/x")
    );
    for bytes in damaged(whole.as_bytes()).into_iter().chain([whole.into()]) {
        std::fs::remove_file(scratch.base.join("dir/backup/main/backup.info")).unwrap();
        scratch.write("backup/main/backup.info", &bytes);
        assert!(needed.iter().all(|path| scratch.needs(path)), "{}", bytes.escape_ascii());
    }
}

#[test]
fn a_damaged_barman_record_releases_no_file_of_its_backup() {
    let scratch = Scratch::new(|_, _| Ok(Box::<barman::Home>::default()), None);
    let (info, start) = (format!("s/base/{ID}/backup.info"), segment(1, 0, 4));
    let whole = format!("begin_wal={start}\nend_wal={start}\nstatus=DONE\n");
    let wal = |it: Segment| format!("s/wals/{}/{it}", it.folder());
    scratch.write(&info, whole.replace("DONE", "FAILED"));
    assert!(!scratch.needs(&info) && !scratch.needs(&wal(start)));
    scratch.write(&info, &whole);
    assert!(!scratch.needs(&wal(segment(1, 0, 3))));
    for bytes in damaged(whole.as_bytes()) {
        scratch.write(&info, &bytes);
        assert!(scratch.needs(&info), "{}", bytes.escape_ascii());
        // With no checksum, another digit makes another start.
        assert!(scratch.needs(&wal(start)) || !whole.as_bytes().starts_with(&bytes));
    }
}

#[test]
fn gaps_are_found_within_and_between_timelines_at_any_segment_size() {
    let find = |segments: &[(u32, u32, u32)], tip| {
        let segments: BTreeSet<_> = segments.iter().map(|&(a, b, c)| segment(a, b, c)).collect();
        gaps::find(&segments, *segments.first().unwrap(), tip)
    };
    for last in [3, 0xFF, 0xFFF] {
        assert_eq!(find(&[(1, 0, last - 1), (1, 0, last), (1, 1, 0), (2, 1, 1)], None), []);
        let gap = (segment(1, 0, last), segment(1, 1, 0), 2);
        assert_eq!(find(&[(1, 0, last - 1), (1, 1, 1)], None), [gap]);
    }
    // After a point-in-time restore, the new timeline begins in the middle of the old one.
    assert_eq!(find(&[(1, 0, 1), (1, 0, 2), (1, 0, 3), (2, 0, 2), (3, 0, 4)], None), []);
    assert_eq!(find(&[(1, 0, 1), (2, 0, 3)], None), [(segment(2, 0, 2), segment(2, 0, 2), 1)]);
    assert_eq!(
        find(&[(1, 0, 1)], Some(segment(1, 0, 3))),
        [(segment(1, 0, 2), segment(1, 0, 3), 2)]
    );
}
