//! A replica that was promoted by mistake, and is made to follow its primary again.
//!
//! It keeps its system identifier. Its old timeline is poison: a standby looks for that timeline's
//! history, and would follow it if the guard put it back.

use super::cluster::ROWS_PER_SEGMENT;
use super::*;

const WIPE: &str = "rm -rf $PGDATA/pg_wal/* $PGDATA/*";

/// A running primary, and a stopped replica that has gone its own way under the guard.
fn diverged<'a>(bed: &'a Bed, backup_options: &str) -> (Cluster<'a>, Cluster<'a>) {
    let mut primary = Cluster::new(bed, &Version::debian());
    primary.configure("wal_log_hints = on\nwal_keep_size = 64MB");
    primary.start();
    let mut replica = Cluster::at(bed, &Version::debian(), "replica");
    replica.copy_from(&primary, &format!("--write-recovery-conf {backup_options}"));
    bed.mount(&profile_for(&replica.data));
    replica.start();
    replica.sql("select pg_promote(); checkpoint");
    replica.fill(6);
    replica.stop();
    primary.fill(1);
    (primary, replica)
}

fn rewind(primary: &Cluster<'_>) -> String {
    let source = primary.run_dir.display();
    format!("pg_rewind -D $PGDATA --source-server host={source} --write-recovery-conf --no-sync")
}

#[track_caller]
fn assert_follows_with_nothing_put_back(
    bed: &Bed,
    primary: &Cluster<'_>,
    replica: &mut Cluster<'_>,
) {
    replica.start();
    primary.fill(2);
    replica.await_rows(3 * ROWS_PER_SEGMENT);
    for path in bed.paths("unsafe") {
        let _ = bed.path(path).metadata();
    }
    assert_eq!(bed.status()["healed"], 0, "{}", bed.log());
}

#[track_caller]
fn assert_old_timeline_is_kept(bed: &Bed) {
    assert!(bed.paths("unsafe").iter().any(|path| path.ends_with("00000002.history")));
}

#[test]
fn a_replica_that_is_wiped_under_allow_starts_clean() {
    let bed = bed_on("replica");
    let (primary, mut replica) = diverged(&bed, "");
    replica.sh_allowed(WIPE).ok();
    replica.copy_from(&primary, "--write-recovery-conf");
    bed.wg("check", &[]).ok();
    assert_follows_with_nothing_put_back(&bed, &primary, &mut replica);
    bed.assert_no_alarm();
}

#[test]
fn a_replica_that_is_rewound_under_allow_starts_clean() {
    let bed = bed_on("replica/pg_wal");
    let (primary, mut replica) = diverged(&bed, "");
    replica.sh_allowed(&rewind(&primary)).ok();
    bed.wg("check", &[]).ok();
    assert_follows_with_nothing_put_back(&bed, &primary, &mut replica);
    bed.assert_no_alarm();
}

#[test]
fn a_replica_that_is_rewound_without_allow_gets_no_old_file_back() {
    let bed = bed_on("replica/pg_wal");
    let (primary, mut replica) = diverged(&bed, "");
    replica.sh(&rewind(&primary)).ok();
    assert_follows_with_nothing_put_back(&bed, &primary, &mut replica);
    assert_old_timeline_is_kept(&bed);
}

#[test]
fn a_replica_that_is_rebuilt_without_allow_gets_no_old_file_back() {
    for (dir, options) in [("replica", ""), ("wal", "--waldir $BASE/wal")] {
        let bed = bed_on(dir);
        let (primary, mut replica) = diverged(&bed, options);
        replica.sh(WIPE).ok();
        replica.copy_from(&primary, &format!("--write-recovery-conf {options}"));
        assert_follows_with_nothing_put_back(&bed, &primary, &mut replica);
        assert_old_timeline_is_kept(&bed);
    }
}

#[test]
fn a_backup_from_before_the_wipe_gets_no_old_file_back_when_it_is_moved_in() {
    let bed = bed_on("wal");
    let (primary, mut replica) = diverged(&bed, "--waldir $BASE/wal");
    Cluster::at(&bed, &Version::debian(), "spare").copy_from(&primary, "--write-recovery-conf");
    replica.sh(WIPE).ok();
    replica
        .sh("cd $BASE; mv spare/pg_wal/* wal; rmdir spare/pg_wal
             mv -T spare replica; ln -s $BASE/wal replica/pg_wal")
        .ok();
    assert_follows_with_nothing_put_back(&bed, &primary, &mut replica);
    assert_old_timeline_is_kept(&bed);
}
