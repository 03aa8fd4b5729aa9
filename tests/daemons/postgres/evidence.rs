//! Finding `pg_control` from each place that can be guarded, and doing without it.

use super::cluster::ROWS_PER_SEGMENT;
use super::*;

/// Leaves a crashed server, and returns a segment that it no longer needs and one that it does.
fn crash_with_spare_and_needed(db: &mut Cluster<'_>) -> [String; 2] {
    db.configure("wal_keep_size = 64MB");
    db.start();
    let spare = db.fill(1).remove(0);
    db.sql("checkpoint");
    let needed = db.fill(1).remove(0);
    db.crash();
    [spare, needed]
}

#[track_caller]
fn assert_tells_spare_from_needed(mnt: &TestMount, db: &mut Cluster<'_>) {
    let [spare, needed] = crash_with_spare_and_needed(db);
    db.sh(&format!("cd $PGDATA/pg_wal; rm {spare} {needed}")).ok();
    let lost = mnt.paths("unsafe");
    assert!(lost.len() == 1 && lost[0].ends_with(&needed), "{lost:?}");
    db.start();
    assert_eq!(db.rows(), 2 * ROWS_PER_SEGMENT);
    mnt.wg("check", &[]).ok();
}

#[test]
fn the_guard_works_on_pg_wal_on_the_data_directory_and_on_its_parent() {
    for (dir, segment_size) in [("data/main/pg_wal", 16), ("data/main", 2), ("data", 1)] {
        let mnt = mount_on(dir);
        let mut db = Cluster::at(&mnt, &Version::debian(), "data/main");
        db.init(&format!("--wal-segsize {segment_size}"));
        mnt.mount(PROFILE);
        assert_tells_spare_from_needed(&mnt, &mut db);
    }
}

#[test]
fn a_symlinked_pg_wal_is_guarded_by_way_of_its_link_and_named_otherwise() {
    let mut mnt = mount_on("data");
    Cluster::at(&mnt, &Version::debian(), "data").init("--waldir $BASE/wal");
    mnt.try_mount(PROFILE, &[]).exits(0).says("does not cover the WAL");
    mnt.unmount();
    mnt.dir = mnt.base.join("wal");
    mnt.try_mount(PROFILE, &[]).exits(1).says("set `data_dir`");
    mnt.dir = mnt.base.join("data/pg_wal");
    mnt.mount(PROFILE);
    assert_tells_spare_from_needed(&mnt, &mut Cluster::at(&mnt, &Version::debian(), "data"));
}

#[test]
fn mounting_is_refused_without_the_pg_control_of_the_cluster_that_is_there() {
    let mut mnt = mount_on("data/pg_wal");
    Cluster::new(&mnt, &Version::debian());
    Cluster::at(&mnt, &Version::debian(), "other").init("");
    mnt.try_mount(&profile_for(&mnt.base.join("other")), &[]).exits(1).says("is from cluster");
    mnt.sh("rm ../global/pg_control").ok();
    for dir in ["data/pg_wal", "data"] {
        mnt.dir = mnt.base.join(dir);
        mnt.try_mount(PROFILE, &[]).exits(1).says("global/pg_control is missing");
    }
}

#[test]
fn deleting_pg_control_first_unprotects_nothing() {
    for dir in ["data/pg_wal", "data"] {
        let mnt = mount_on(dir);
        let mut db = Cluster::new(&mnt, &Version::debian());
        mnt.mount(PROFILE);
        let [_, needed] = crash_with_spare_and_needed(&mut db);
        db.sh("cd $PGDATA; cp global/pg_control $BASE; rm global/pg_control; rm pg_wal/0*").ok();
        assert!(mnt.paths("unsafe").iter().any(|path| path.ends_with(&needed)));
        mnt.restore_as_check_says();
        if dir != "data" {
            db.sh("cp $BASE/pg_control $PGDATA/global").ok();
        }
        db.start();
        assert_eq!(db.rows(), 2 * ROWS_PER_SEGMENT);
    }
}

#[test]
fn deleting_a_ready_marker_first_does_not_unprotect_its_segment() {
    let mnt = mount_on("data/pg_wal");
    let mut db = Cluster::new(&mnt, &Version::debian());
    db.configure("archive_mode = on");
    mnt.mount(PROFILE);
    db.start();
    let segments = db.fill(3);
    db.sql("checkpoint");
    let (segment, marker) = (&segments[1], format!("archive_status/{}.ready", segments[1]));
    mnt.sh(&format!("rm {marker}; rm {segment}")).ok();
    assert_eq!(mnt.paths("unsafe"), [segment.clone(), marker]);
    mnt.restore_as_check_says();

    // A marker that goes alone comes back when the next checkpoint looks for it.
    mnt.sh("rm archive_status/*.ready").ok();
    db.sql("checkpoint");
    mnt.wg("check", &[]).ok();

    let archive = mnt.base.join("archive");
    db.sh("mkdir $BASE/archive").ok();
    db.archive_into(&archive);
    db.await_archiver();
    assert!(segments.iter().all(|segment| archive.join(segment).exists()));
}
