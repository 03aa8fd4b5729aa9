//! `rm` in `pg_wal`, without the guard and with it. Nobody restores anything by hand.

use super::cluster::ROWS_PER_SEGMENT;
use super::*;

pub const NO_CHECKPOINT: &str = "could not locate a valid checkpoint record";
/// A background writer that found its segment missing would end the server too early.
pub const ONLY_SESSIONS_WRITE: &str =
    "wal_level = minimal\nmax_wal_senders = 0\nwal_writer_delay = 10s";

on_both_versions!(
    recovery_gets_back_every_segment,
    recovery_gets_back_a_middle_segment,
    commits_into_a_deleted_segment_survive_the_next_crash,
    a_deleted_unarchived_segment_still_reaches_the_archive,
);

/// What a story about a running server ends with: unguarded, and guarded.
fn outcomes<T>(version: &Version, settings: &str, story: impl Fn(&mut Cluster<'_>) -> T) -> [T; 2] {
    [false, true].map(|guarded| {
        let mnt = mount_on("data/pg_wal");
        let mut db = Cluster::new(&mnt, version);
        db.configure(settings);
        if guarded {
            mnt.mount(PROFILE);
        }
        db.start();
        let outcome = story(&mut db);
        if guarded {
            assert!(mnt.log().contains("unsafe unlink"), "healing must not hide the accident");
            mnt.wg("check", &[]).ok();
        }
        outcome
    })
}

/// The rows after a start, or `None` if there is no checkpoint to start from.
fn rows_after_start(db: &mut Cluster<'_>) -> Option<u64> {
    let started = db.try_start();
    assert!(started || db.log().contains(NO_CHECKPOINT));
    started.then(|| db.rows())
}

fn recovery_gets_back_every_segment(version: &Version) {
    let rows = outcomes(version, "", |db| {
        db.fill(4);
        db.crash();
        db.sh("rm $PGDATA/pg_wal/0*").ok();
        rows_after_start(db)
    });
    assert_eq!(rows, [None, Some(4 * ROWS_PER_SEGMENT)]);
}

fn recovery_gets_back_a_middle_segment(version: &Version) {
    let rows = outcomes(version, "", |db| {
        let segments = db.fill(4);
        db.crash();
        db.sh(&format!("rm $PGDATA/pg_wal/{}", segments[2])).ok();
        rows_after_start(db)
    });
    assert_eq!(rows, [Some(2 * ROWS_PER_SEGMENT), Some(4 * ROWS_PER_SEGMENT)]);
}

fn commits_into_a_deleted_segment_survive_the_next_crash(version: &Version) {
    let rows = outcomes(version, &format!("{ONLY_SESSIONS_WRITE}\nwal_recycle = off"), |db| {
        db.commit_around_rm_of_current_segment();
        db.crash();
        rows_after_start(db)
    });
    assert_eq!(rows, [None, Some(200)]);
}

fn a_deleted_unarchived_segment_still_reaches_the_archive(version: &Version) {
    let archived = outcomes(version, "archive_mode = on", |db| {
        let segment = db.fill(3).swap_remove(1);
        // After this, only the archiver has a use for it.
        db.sql("checkpoint");
        let path = db.data.join("pg_wal").join(&segment);
        let bytes = std::fs::read(&path).unwrap();
        db.sh(&format!("rm $PGDATA/pg_wal/{segment}; mkdir $BASE/archive")).ok();
        let archive = db.data.with_file_name("archive");
        db.archive_into(&archive);
        db.await_archiver();
        std::fs::read(archive.join(segment)).ok().map(|copy| copy == bytes)
    });
    assert_eq!(archived, [None, Some(true)]);
}

#[test]
fn a_whole_deleted_data_directory_comes_back_by_the_command_that_check_prints() {
    let mnt = mount_on("data");
    let mut db = Cluster::at(&mnt, &Version::debian(), "data/main");
    db.init("");
    mnt.mount(PROFILE);
    db.start();
    db.fill(2);
    db.crash();
    db.sh("rm -rf $PGDATA").ok();
    mnt.restore_as_check_says();
    db.start();
    assert_eq!(db.rows(), 2 * ROWS_PER_SEGMENT);
}

#[test]
fn a_plain_start_heals_pg_control_and_work_that_the_archiver_would_never_look_for() {
    let mnt = mount_on("data");
    let mut db = Cluster::new(&mnt, &Version::debian());
    db.configure("archive_mode = on");
    mnt.mount(&format!("{PROFILE}{REFUSE}"));
    db.start();
    let segment = db.fill(3).swap_remove(1);
    db.stop();
    db.sh(&format!("cd $PGDATA; rm pg_wal/{segment} pg_wal/archive_status/{segment}.ready")).ok();
    db.sh("rm $PGDATA/global/pg_control; mkdir $BASE/archive").ok();
    db.start();
    db.archive_into(&mnt.base.join("archive"));
    db.await_archiver();
    assert!(mnt.base.join("archive").join(segment).exists() && db.rows() == 3 * ROWS_PER_SEGMENT);

    db.stop();
    mnt.set_policy(&format!("{PROFILE}{REFUSE}\nstart.heal = false"));
    mnt.sh("walguard reload .; rm -r pg_xact").ok();
    mnt.assert_refused(|| db.try_start());
}

#[test]
fn a_segment_that_is_deleted_again_is_left_to_the_operator_who_wants_past_it() {
    let mnt = mount_on("data/pg_wal");
    let mut db = Cluster::new(&mnt, &Version::debian());
    mnt.mount(PROFILE);
    db.start();
    let delete = format!("rm $PGDATA/pg_wal/{}", db.fill(4)[2]);
    db.crash();
    db.sh(&delete).ok();
    mnt.wg("check", &["--heal"]).exits(0);
    db.sh(&delete).ok();
    db.start();
    assert_eq!(db.rows(), 2 * ROWS_PER_SEGMENT);
}

#[test]
fn the_segment_that_a_reset_cluster_starts_from_is_not_replaced() {
    let mnt = mount_on("data/pg_wal");
    let mut db = Cluster::new(&mnt, &Version::debian());
    mnt.mount(PROFILE);
    db.start();
    db.fill(4);
    db.crash();
    db.sh("cd $PGDATA; rm -f postmaster.pid pg_wal/0*; sleep 0.02; pg_resetwal -f .").exits(0);
    mnt.wg("restore", &["--unsafe", "--replace"]).exits(1).says("pg_resetwal");
    db.start();
    assert_eq!(db.sql("select 1"), "1");
}
