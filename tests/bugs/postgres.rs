use super::*;
use crate::daemons::postgres::cluster::{Cluster, ROWS_PER_SEGMENT, Version};
use crate::daemons::postgres::{PROFILE, SMALL_WAL, mount_on};

fn release(version: &str) -> Version {
    Version::built(&format!("postgres-{version}"), version).expect("that release is not installed")
}

/// The archive is down when the server crashes. Returns the rows in a backup with its archive.
fn rows_in_the_archive(version: &str, policy: Option<&str>) -> (u64, TestMount) {
    let (mnt, version) = (mount_on("data/pg_wal"), release(version));
    let (mut db, mut backup) =
        (Cluster::new(&mnt, &version), Cluster::at(&mnt, &version, "backup"));
    let archive = mnt.base.join("archive");
    db.configure(&format!("{SMALL_WAL}\narchive_mode = on"));
    policy.inspect(|policy| mnt.mount(policy));
    db.start();
    backup.copy_from(&db, "");
    db.archive_into(&archive);
    db.fill(5);
    db.sql("checkpoint");
    db.crash();

    db.start();
    db.fill(5);
    db.sh("mkdir $BASE/archive").ok();
    db.fill(1);
    db.await_archiver();
    db.stop();
    backup.recover_from(&archive);
    backup.start();
    backup.await_true("not pg_is_in_recovery()");
    let rows = backup.rows();
    drop((db, backup));
    (rows, mnt)
}

/// Commit 4e87c4836a.
#[test]
fn crash_recovery_recycles_segments_that_are_not_yet_archived() {
    assert_eq!(rows_in_the_archive("12.2", None).0, 0);

    let (rows, mnt) = rows_in_the_archive("12.2", Some(PROFILE));
    assert_eq!(rows, 11 * ROWS_PER_SEGMENT);
    assert_saved(&mnt, ".ready");

    let (rows, mnt) = rows_in_the_archive("12.3", Some(PROFILE));
    assert_eq!(rows, 11 * ROWS_PER_SEGMENT);
    mnt.assert_no_alarm();
}

/// A primary that has archived nothing crashes after a failover, and is rewound. Returns whether
/// it then follows the new primary, with that one's rows.
fn rejoins(version: &str, policy: Option<&str>, is_allowed: bool) -> (bool, TestMount) {
    let (mnt, version) = (mount_on("data/pg_wal"), release(version));
    let (mut old, mut new) = (Cluster::new(&mnt, &version), Cluster::at(&mnt, &version, "new"));
    old.configure(&format!("{SMALL_WAL}\narchive_mode = on\nwal_log_hints = on"));
    policy.inspect(|policy| mnt.mount(policy));
    old.start();
    new.copy_from(&old, "--write-recovery-conf");
    new.start();
    old.sql("checkpoint");
    old.fill(3);
    old.sql("insert into log values (0)");
    new.await_rows(3 * ROWS_PER_SEGMENT + 1);
    new.sql("select pg_promote()");
    old.fill(2);
    old.crash();

    // The new primary archives what is its own, and soon has none of the old timeline left.
    new.sh("mkdir $BASE/archive").ok();
    new.archive_into(&mnt.base.join("archive"));
    for _ in 0..3 {
        new.fill(1);
        new.await_archiver();
        new.sql("checkpoint");
    }
    let rewind =
        format!("pg_rewind -D $PGDATA --source-server host={} -R -N", new.run_dir.display());
    if is_allowed { old.sh_allowed(&rewind) } else { old.sh(&rewind) }.ok();
    old.configure(&format!("restore_command = 'cp {}/archive/%f %p'", mnt.base.display()));
    let has_started = old.try_start_until(|log| log.contains("has already been removed"));
    if has_started {
        old.await_rows(6 * ROWS_PER_SEGMENT + 1);
    }
    drop((old, new));
    (has_started, mnt)
}

/// Bug 17577.
#[test]
fn pg_rewind_removes_segments_that_its_target_starts_from() {
    assert!(!rejoins("15.8", None, false).0);

    for is_allowed in [false, true] {
        let (has_rejoined, mnt) = rejoins("15.8", Some(PROFILE), is_allowed);
        assert!(has_rejoined && journalled(&mnt, "heal").len() >= 3, "{}", mnt.log());
        mnt.assert_no_alarm();
    }

    let (has_rejoined, mnt) = rejoins("15.10", Some(PROFILE), false);
    assert!(has_rejoined && journalled(&mnt, "heal").is_empty());
    mnt.assert_no_alarm();
}
