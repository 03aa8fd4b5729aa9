//! `pg_resetwal -f`, run on a cluster that has only crashed.

use super::cluster::ROWS_PER_SEGMENT;
use super::*;

on_both_versions!(a_reset_of_a_crashed_cluster_is_undone_by_one_restore);

/// Only the first 1,000 of its 4,000 rows are outside the WAL.
fn crashed<'a>(mnt: &'a TestMount, version: &Version, policy: Option<&str>) -> Cluster<'a> {
    let mut db = Cluster::new(mnt, version);
    db.configure("bgwriter_lru_maxpages = 0");
    policy.inspect(|policy| mnt.mount(&format!("{}{PROFILE}{policy}", pager(mnt))));
    db.start();
    db.fill(1);
    db.sql("checkpoint");
    db.fill(3);
    db.crash();
    db
}

const RESET: &str = "rm -f $PGDATA/postmaster.pid; pg_resetwal -f $PGDATA";

fn a_reset_of_a_crashed_cluster_is_undone_by_one_restore(version: &Version) {
    for (policy, rows) in [(None, 1), (Some(""), 4)] {
        let mnt = mount_on("data");
        let mut db = crashed(&mnt, version, policy);
        let wal = || mnt.sh("cksum global/pg_control pg_wal/0*").ok();
        let before = wal();
        db.sh(RESET).ok();
        if policy.is_some() {
            assert_pages(&mnt);
            assert_eq!(mnt.safety(), "safe");
            mnt.restore_as_check_says();
            assert_eq!(wal(), before);
        }
        db.start();
        assert_eq!(db.rows(), rows * ROWS_PER_SEGMENT);
    }
}

#[test]
fn a_restore_undoes_a_reset_even_if_that_was_run_twice() {
    let mnt = mount_on("data");
    let mut db = crashed(&mnt, &Version::debian(), Some(""));
    db.sh(&format!("{RESET}; pg_resetwal -n $PGDATA; {RESET}")).ok();
    mnt.restore_as_check_says();
    db.start();
    assert_eq!(db.rows(), 4 * ROWS_PER_SEGMENT);
}

#[test]
fn a_reset_is_not_healed_and_keeps_nobody_down() {
    let mnt = mount_on("data");
    let mut db = crashed(&mnt, &Version::debian(), Some(""));
    db.sh(RESET).ok();
    mnt.wg("check", &["--heal"]).exits(0).says("is not healed");
    db.start();
    assert_eq!(db.rows(), ROWS_PER_SEGMENT);
}

#[test]
fn the_old_wal_is_refused_once_the_reset_cluster_has_run() {
    let mnt = mount_on("data");
    let mut db = crashed(&mnt, &Version::debian(), Some(""));
    db.sh(RESET).ok();
    db.start();
    db.stop();
    assert_eq!(mnt.safety(), "harmful");
    mnt.wg("restore", &["--unsafe", "--replace"]).exits(1).says("would corrupt it");
}

#[test]
fn tools_may_rewrite_the_pg_control_of_a_stopped_cluster() {
    let mnt = mount_on("data");
    let mut db = crashed(&mnt, &Version::debian(), Some(""));
    db.start();
    db.stop();
    db.sh("pg_checksums --enable --no-sync; pg_resetwal $PGDATA").ok();
    db.start();
    assert_eq!(db.rows(), 4 * ROWS_PER_SEGMENT);
    assert_no_alarm_and_no_copy(&mnt);
}
