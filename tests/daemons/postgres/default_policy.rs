//! `pg_wal` under the generic profile, which knows nothing of PostgreSQL.

use super::accidents::{NO_CHECKPOINT, ONLY_SESSIONS_WRITE};
use super::*;

#[test]
fn rows_committed_into_a_deleted_segment_are_restored() {
    for guarded in [false, true] {
        let mnt = mount_on("data/pg_wal");
        let mut db = Cluster::new(&mnt, &Version::debian());
        db.configure(ONLY_SESSIONS_WRITE);
        if guarded {
            mnt.mount("profile = 'generic'");
        }
        db.start();
        db.commit_around_rm_of_current_segment();
        db.crash();
        if guarded {
            mnt.wg("restore", &["--unsafe", "--replace"]).ok();
            db.start();
            assert_eq!(db.rows(), 200);
        } else {
            assert!(!db.try_start() && db.log().contains(NO_CHECKPOINT));
        }
    }
}

#[test]
fn pgbench_through_checkpoints_raises_no_alarm() {
    let mnt = mount_on("data/pg_wal");
    let mut db = Cluster::new(&mnt, &Version::debian());
    db.configure(SMALL_WAL);
    mnt.mount("profile = 'generic'");
    db.start();
    let load = db.pgbench();
    db.await_recycling(5);
    db.assert_books_balance(load.finish());
    assert_no_alarm_and_no_copy(&mnt);
}
