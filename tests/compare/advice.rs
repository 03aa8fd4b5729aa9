//! Losses that a bare directory cannot mend, where the guard must promise no more than it gives.

use super::sides::{DataPath, guard, start_check};
use super::*;
use crate::support::scripted::Server;

fn on_each_data_path(test: impl Fn(DataPath)) {
    DataPath::of_this_test().into_iter().for_each(test);
}

#[test]
fn postgres_comes_back_whole_from_a_wipe_that_is_larger_than_max_size() {
    on_each_data_path(|path| {
        let mnt = postgres::POSTGRES.guarded(TestMount::on_disk(100, "mkfs.ext4", "rw"), path);
        // On so small a disk, the margin for writers would leave no earlier entries.
        mnt.set_policy("profile = 'postgres'\nquarantine.min_free = '0%'");
        mnt.wg("reload", &[]).ok();
        let mut server = postgres::POSTGRES.server(&mnt);
        server.start();
        server.sh("sql \"create unlogged table big as select repeat('x', 900) from generate_series(1, 20000)\"
                   sql 'create table gone as select generate_series(1, 1000)' checkpoint 'drop table gone' checkpoint").ok();
        server.stop_by("halt");
        // These are evicted as the wipe passes `max_size`, which shows that the guard has looked.
        let earlier: Vec<_> = mnt.list().into_iter().map(|mut it| it["id"].take()).collect();
        assert!(!earlier.is_empty());
        mnt.sh("rm -r ./*").ok();
        wait_for("an eviction", || mnt.list().iter().all(|it| !earlier.contains(&it["id"])));

        assert_eq!(mnt.safety(), "safe");
        mnt.restore_as_check_says();
        server.start();
        assert_eq!(server.sh("sql 'select count(*) from big'").ok(), "20000");
        assert_eq!(Subject::holds(&server), Some(subject::AT_FIRST.collect()));
        server.stop_by("crash");
    });
}

/// InnoDB's catalogue has moved past the table's files, so they alone do not bring it back.
fn restores_a_lost_table_only_if_it_comes_back(statement: &str) {
    on_each_data_path(|path| {
        let mnt = mysql::MARIADB.guarded(TestMount::new(), path);
        let mut server = mysql::MARIADB.server(&mnt);
        server.start();
        server.sh(&format!("sql '{statement}' || true; not sql 'select 1 from d.t'")).ok();
        server.stop_by("halt");
        let entry = mnt.list().into_iter().rfind(|it| it["path"] == "d/t.frm");
        let incident = entry.expect("the table was not kept")["incident"].take();
        let by_incident = ["--incident", incident.as_str().unwrap(), "--replace"];
        let is_restored =
            [&["d/t.*"][..], &by_incident].iter().any(|how| mnt.wg("restore", how).code == 0);
        server.start();
        if is_restored {
            assert_eq!(Subject::holds(&server), Some(subject::AT_FIRST.collect()));
        }
        server.sh("mariadb-dump --no-defaults --socket=$BASE/socket d").ok();
    });
}

#[test]
fn mariadb_gets_a_dropped_table_back_whole_or_not_at_all() {
    restores_a_lost_table_only_if_it_comes_back("drop table d.t");
}

/// MDEV-25292: the old table is dropped before the new one fails.
#[test]
fn mariadb_gets_the_table_of_a_failed_replace_back_whole_or_not_at_all() {
    restores_a_lost_table_only_if_it_comes_back(
        "create or replace table d.t (n int primary key) select 1 n union all select 1",
    );
}

/// prometheus/prometheus#7530: it answers a damaged checkpoint by deleting the segments after it.
fn with_a_damaged_checkpoint(test: impl Fn(&TestMount, &mut Server<'_>)) {
    on_each_data_path(|path| {
        let mnt = prometheus::PROMETHEUS.filled(TestMount::new());
        mnt.sh("mkdir wal/checkpoint.00000000; cp wal/00000000 $BASE/good; mv wal/00000000 wal/checkpoint.00000000
                printf damage | dd of=wal/checkpoint.00000000/00000000 bs=1 seek=60 conv=notrunc").ok();
        let mnt = guard(mnt, "prometheus", path);
        let mut server = prometheus::PROMETHEUS.server(&mnt);
        assert!(!server.try_start() && !mnt.path("wal/00000001").exists());
        mnt.wg("check", &[]).exits(1);
        test(&mnt, &mut server);
    });
}

#[test]
fn prometheus_is_healed_only_once_if_it_deletes_its_log_again() {
    with_a_damaged_checkpoint(|mnt, server| {
        // With no guard the next start succeeds. The heal may cost one more.
        let mut starts = || start_check(mnt).code == 0 && server.try_start();
        assert!(starts() || starts(), "the heals go round in a loop");
        assert_ne!(mnt.safety(), "safe");
        mnt.sh("walguard restore . wal/00000001 --to $BASE/out; test -s $BASE/out/wal/00000001")
            .ok();
    });
}

#[test]
fn prometheus_comes_back_whole_once_its_checkpoint_is_mended() {
    with_a_damaged_checkpoint(|mnt, server| {
        mnt.sh("dd if=$BASE/good of=wal/checkpoint.00000000/00000000 conv=notrunc").ok();
        mnt.restore_as_check_says();
        server.start();
        assert_eq!(Subject::holds(server), Some(subject::AT_FIRST.collect()));
    });
}
