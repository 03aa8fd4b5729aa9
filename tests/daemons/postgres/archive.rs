//! The directory that `archive_command` copies into.

use super::cluster::ROWS_PER_SEGMENT;
use super::*;

on_both_versions!(a_base_backup_survives_a_cleanup_up_to_the_newest_segment);

fn a_base_backup_survives_a_cleanup_up_to_the_newest_segment(version: &Version) {
    for guarded in [false, true] {
        let bed = bed_on("archive");
        let mut db = Cluster::new(&bed, version);
        db.sh("mkdir $BASE/archive").ok();
        if guarded {
            bed.mount(ARCHIVE_PROFILE);
        }
        db.configure("archive_mode = on");
        db.start();
        db.archive_into(&bed.dir);
        db.fill(1);
        let mut backup = Cluster::at(&bed, version, "backup");
        backup.copy_from(&db, "--wal-method none");
        let newest = db.fill(3).pop().unwrap();
        db.await_archiver();

        db.sh(&format!("pg_archivecleanup $BASE/archive {newest}")).ok();
        backup.configure("archive_mode = off");
        backup.recover_from(&bed.dir);
        if guarded {
            bed.restore_as_check_says();
            backup.start();
            backup.await_rows(4 * ROWS_PER_SEGMENT);
        } else {
            assert!(!backup.try_start());
            assert!(backup.log().contains("could not locate required checkpoint record"));
        }
    }
}

fn segment(number: u32) -> String {
    format!("0000000100000000{number:08X}")
}

fn backup(number: u32) -> String {
    format!("{}.00000028.backup", segment(number))
}

/// Segments 1 to 6, with backups that start in 2 and 4.
fn archive_with_two_backups() -> Bed {
    let bed = Bed::guarded(ARCHIVE_PROFILE);
    (1..=6).map(segment).chain([backup(2), backup(4)]).for_each(|name| bed.write(name, "wal"));
    bed
}

#[test]
fn retiring_the_older_backup_and_then_its_segments_is_routine() {
    let bed = archive_with_two_backups();
    bed.sh(&format!("rm {}; rm 0*0[123]", backup(2))).ok();
    assert_eq!(bed.paths("routine").len(), 4);
    bed.assert_no_alarm();
}

#[test]
fn deleting_the_backup_files_first_does_not_unprotect_the_newest_backup() {
    let bed = archive_with_two_backups();
    bed.sh(&format!("rm *.backup; rm {}", segment(4))).ok();
    bed.kill_worker();
    bed.sh("rm 0*").ok();
    assert_eq!(bed.paths("unsafe"), [segment(4), backup(4), segment(5), segment(6)]);
}
