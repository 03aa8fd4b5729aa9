use std::fs;
use std::process::Command;

use super::DAEMON;
use super::frames::Commits;
use crate::readers::allowance;
use crate::readers::testing::{Scratch, TheDaemon, damaged, unlink};

/// Leaves the log behind.
fn run(scratch: &Scratch, statements: &str) {
    let mut sqlite = Command::new("sqlite3");
    sqlite.arg(scratch.base.join("dir/db")).args([".dbconfig no_ckpt_on_close on", statements]);
    assert!(sqlite.output().expect("scripts/test installs sqlite3").status.success());
}

fn with_commits() -> Scratch {
    let scratch = Scratch::new(DAEMON.readers[0].open, None);
    run(
        &scratch,
        "pragma page_size = 512; pragma journal_mode = wal; create table t(a); insert into t values (1)",
    );
    scratch
}

#[test]
fn a_log_is_needed_until_its_database_has_every_page() {
    let scratch = with_commits();
    let size = fs::metadata(scratch.base.join("dir/db-wal")).unwrap().len();
    assert!(scratch.needs("db-wal") && scratch.needs("db"));
    assert!(scratch.needs_past("db-wal", size - 1) && !scratch.needs_past("db-wal", size));
    run(&scratch, "pragma wal_checkpoint");
    assert!(!scratch.needs("db-wal"));
}

#[test]
fn a_damaged_log_gives_only_whole_commits() {
    let log = fs::read(with_commits().base.join("dir/db-wal")).unwrap();
    let first_commit = 32 + 2 * (24 + 512);
    assert_eq!(Commits::read(&log[..]).unwrap().end, log.len() as u64);
    for copy in damaged(&log) {
        assert!([0, first_commit].contains(&Commits::read(&copy[..]).unwrap().end));
    }
}

#[test]
fn a_large_log_is_left_for_later_unless_a_connection_deletes_it() {
    let scratch = with_commits();
    run(
        &scratch,
        &format!(
            "pragma wal_autocheckpoint = 0; insert into t values (zeroblob({}))",
            allowance::BYTES
        ),
    );
    let by_connection =
        || allowance::within(|| scratch.ask(unlink("db-wal"), &TheDaemon).is_live());
    assert_eq!(by_connection(), (true, false));
    assert_eq!(allowance::within(|| scratch.needs("db")), (true, false));
    run(&scratch, "pragma wal_checkpoint");
    assert_eq!(allowance::within(|| scratch.needs("db-wal")), (true, true));
    assert!(!scratch.needs("db-wal"));
    fs::remove_file(scratch.base.join("dir/db-shm")).unwrap();
    assert_eq!(by_connection(), (false, false));
}
