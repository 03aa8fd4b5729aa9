//! A healthy server raises no alarm, and makes the guard copy nothing.

use super::cluster::ROWS_PER_SEGMENT;
use super::*;

on_both_versions!(a_primary_lives_quietly_from_initdb_on, backup_recovery_and_promotion_are_quiet,);

fn a_primary_lives_quietly_from_initdb_on(version: &Version) {
    let bed = bed_on("wal");
    let mut db = Cluster::at(&bed, version, "data");
    db.sh("mkdir $BASE/wal").ok();
    bed.mount(&profile_for(&db.data));
    db.init("--waldir $BASE/wal");
    db.configure(SMALL_WAL);
    db.start();
    let load = db.pgbench();
    db.await_recycling(3);
    let transactions = load.finish();
    db.crash();

    // From here on, the server unlinks old segments.
    db.configure("wal_recycle = off");
    db.start();
    db.assert_books_balance(transactions);
    db.fill(8);
    db.stop();
    assert!(bed.paths("routine").iter().any(|path| path.len() == 24));
    assert_no_alarm_and_no_copy(&bed);
}

/// One guard is on the parent of three data directories, and another on their archive.
fn backup_recovery_and_promotion_are_quiet(version: &Version) {
    let (bed, archive) = (bed_on("data"), bed_on("data"));
    bed.mount(PROFILE);
    archive.mount(ARCHIVE_PROFILE);
    let [mut primary, mut replica, mut restored] =
        ["data/primary", "data/replica", "data/restored"].map(|at| Cluster::at(&bed, version, at));
    primary.init("");
    primary.configure(&format!("{SMALL_WAL}\narchive_mode = on"));
    primary.start();
    primary.archive_into(&archive.dir);
    primary.fill(2);
    restored.copy_from(&primary, "");
    primary.fill(2);
    primary.sql("select pg_create_restore_point('four')");
    primary.fill(2);

    replica.copy_from(&primary, "--write-recovery-conf");
    replica.recover_from(&archive.dir);
    replica.start();
    primary.fill(8);
    primary.await_archiver();
    primary.await_recycling(1);
    replica.await_rows(14 * ROWS_PER_SEGMENT);
    replica.sql("checkpoint");
    replica.crash();
    replica.start();
    primary.stop();
    replica.sql("select pg_promote()");
    replica.fill(2);
    replica.sql("checkpoint");
    replica.await_archiver();
    assert_eq!(replica.rows(), 16 * ROWS_PER_SEGMENT);

    restored.recover_from(&archive.dir);
    restored.configure("recovery_target_name = four\nrecovery_target_action = promote");
    restored.start();
    restored.await_true("not pg_is_in_recovery()");
    assert_eq!(restored.rows(), 4 * ROWS_PER_SEGMENT);
    restored.sql("checkpoint");
    restored.await_archiver();

    // Cleans up to the older backup, retires it, and cleans up to the newer.
    primary
        .sh(&format!(
            "cd {}; backups=(*.backup); pg_archivecleanup . ${{backups[0]}}
             rm ${{backups[0]}}; pg_archivecleanup . ${{backups[1]}}",
            archive.dir.display()
        ))
        .ok();
    assert!(archive.paths("routine").len() > 6);
    assert_no_alarm_and_no_copy(&archive);
    assert_no_alarm_and_no_copy(&bed);
}

/// The server cuts a table's file to nothing, and that file is older than this run of the server.
#[test]
fn truncating_a_table_in_a_guarded_data_directory_copies_nothing() {
    let bed = bed_on("data");
    let mut db = Cluster::new(&bed, &Version::debian());
    bed.mount(PROFILE);
    db.start();
    db.fill(1);
    db.stop();
    db.start();
    db.sql("truncate log");
    assert_no_alarm_and_no_copy(&bed);
}
