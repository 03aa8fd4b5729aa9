//! SQLite replays whatever log it finds, so a careless restore corrupts it.

use super::*;

fn sql(mnt: &TestMount, statements: &str) -> String {
    mnt.sh(&format!("sqlite3 db '{statements}'")).ok()
}

fn crash_after(mnt: &TestMount, statements: &str) {
    mnt.sh(&format!("sqlite3 db '{statements}' '.system kill -9 $PPID'; exit")).exits(137);
}

const ROWS: &str = "select count(*) from t";
const FILL: &str = "insert into t select randomblob(500) from generate_series(1, 500)";

#[test]
fn commits_that_an_old_log_overwrites_come_back_with_one_undo() {
    // The later commits are in the database, or only in a new log.
    for crashes_again in [false, true] {
        let mnt = TestMount::guarded("");
        sql(&mnt, "pragma journal_mode = wal; create table t(a)");
        crash_after(&mnt, "insert into t values (1)");
        mnt.sh("rm db-wal db-shm").ok();
        if crashes_again {
            crash_after(&mnt, FILL)
        } else {
            drop(sql(&mnt, FILL))
        }
        assert_eq!(mnt.safety(), "overtaken");
        let before = mnt.tree();

        mnt.restore_as_check_says();
        assert_ne!(mnt.sh(&format!("sqlite3 db '{ROWS}'")).stdout, "500\n", "that is the harm");
        mnt.wg("undo", &[]).exits(0);
        assert_eq!(mnt.tree(), before);
        assert_eq!(sql(&mnt, &format!("{ROWS}; pragma integrity_check")), "500\nok");
    }
}

#[test]
fn a_finished_journal_is_refused() {
    let mnt = TestMount::guarded("");
    sql(&mnt, &format!("create table t(a); {FILL}"));
    sql(&mnt, FILL);
    mnt.wg("restore", &["--since", "1h"]).exits(1).says("transaction that has ended").says("--to");
    mnt.sh("walguard why db-journal").says("harmful");
    assert_eq!(sql(&mnt, ROWS), "1000");
    mnt.wg("restore", &["--since", "1h", "--force"]).exits(0);
    assert_eq!(sql(&mnt, ROWS), "500", "that is the harm");
}

#[test]
fn the_journal_of_a_transaction_that_was_cut_short_comes_back() {
    let mnt = TestMount::guarded("");
    sql(&mnt, &format!("create table t(a); {FILL}"));
    crash_after(&mnt, "pragma cache_size = 1; begin; update t set a = 1");
    mnt.sh("rm db-journal").ok();
    assert_eq!(mnt.safety(), "safe");
    mnt.restore_as_check_says();
    assert_eq!(sql(&mnt, &format!("{ROWS} where a <> 1; pragma integrity_check")), "500\nok");
}
