//! The directory that `archive_command` copies into.

use super::cluster::ROWS_PER_SEGMENT;
use super::*;

on_both_versions!(
    a_base_backup_survives_a_cleanup_up_to_the_newest_segment,
    a_segment_that_is_deleted_during_a_restore_is_served
);

fn a_base_backup_survives_a_cleanup_up_to_the_newest_segment(version: &Version) {
    for guarded in [false, true] {
        let mnt = mount_on("archive");
        let (db, mut backup) = archived(&mnt, version, guarded);
        backup.sh("rm $PGDATA/pg_wal/0*").ok();
        let newest = db.fill(3).pop().unwrap();
        db.await_archiver();

        db.sh(&format!("pg_archivecleanup $BASE/archive {newest}")).ok();
        backup.recover_from(&mnt.dir);
        if guarded {
            mnt.restore_as_check_says();
            backup.start();
            backup.await_rows(4 * ROWS_PER_SEGMENT);
        } else {
            assert!(!backup.try_start());
            assert!(backup.log().contains("could not locate required checkpoint record"));
        }
    }
}

fn segment(number: u32) -> String {
    format!("0000000100000000{number:08X}")
}

fn backup(number: u32) -> String {
    format!("{}.00000028.backup", segment(number))
}

/// Segments 1 to 6, with backups that start in 2 and 4.
fn archive_with_two_backups() -> TestMount {
    let mnt = TestMount::guarded(ARCHIVE_PROFILE);
    (1..=6).map(segment).chain([backup(2), backup(4)]).for_each(|name| mnt.write(name, "wal"));
    mnt
}

#[test]
fn retiring_the_older_backup_and_then_its_segments_is_routine() {
    let mnt = archive_with_two_backups();
    mnt.sh(&format!("rm {}; rm 0*0[123]", backup(2))).ok();
    assert_eq!(mnt.paths("routine").len(), 4);
    mnt.assert_no_alarm();
}

#[test]
fn deleting_the_backup_files_first_does_not_unprotect_the_newest_backup() {
    let mnt = archive_with_two_backups();
    mnt.sh(&format!("rm *.backup; rm {}", segment(4))).ok();
    mnt.kill_worker();
    mnt.sh("rm 0*").ok();
    assert_eq!(mnt.paths("unsafe"), [segment(4), backup(4), segment(5), segment(6)]);
}

#[test]
fn a_cleanup_gets_the_same_verdicts_in_any_order_and_its_restore_leaves_no_hole() {
    let (files, mut random) =
        ([segment(1), segment(2), backup(2), segment(3)], fastrand::Rng::with_seed(1));
    for cleaner in ["rm", "rm", "rm", "xargs -n 1 rm <<<"] {
        let (mnt, mut files) = (archive_with_two_backups(), files.clone());
        let before = mnt.tree();
        random.shuffle(&mut files[..]);
        let quote = if cleaner == "rm" { "" } else { "'" };
        mnt.sh(&format!("{cleaner} {quote}{}{quote}", files.join(" "))).ok();
        assert_eq!(
            (mnt.paths("unsafe"), mnt.safety()),
            (vec![segment(2), segment(3)], "safe".into())
        );
        if cleaner == "rm" {
            mnt.restore_as_check_says();
            assert_eq!(mnt.tree(), before);
        }
    }
}

#[test]
fn compressions_may_be_mixed_and_added_later() {
    let mnt = archive_with_two_backups();
    mnt.sh(&format!("gzip *.backup {}; xz {}", segment(3), segment(5))).ok();
    mnt.assert_no_alarm();
    mnt.wg("check", &[]).ok();
    mnt.sh("rm 0*02 0*0[35].?z").ok();
    assert_eq!(mnt.paths("unsafe"), [segment(2), segment(3) + ".gz", segment(5) + ".xz"]);
}

#[test]
fn a_gap_fails_the_check_until_the_backups_before_it_are_retired() {
    let mnt = archive_with_two_backups();
    mnt.sh(&format!("walguard allow . --reason test -- rm {}", segment(3))).ok();
    mnt.wg("check", &[]).exits(1).says("lacks 1 segment").says(&segment(3));
    assert_eq!(mnt.status()["archive"]["missing_segments"], 1);
    mnt.sh(&format!("rm {}", backup(2))).ok();
    mnt.wg("check", &[]).ok();
}

/// A primary that archives into DIR, and a base backup of it.
fn archived<'a>(
    mnt: &'a TestMount,
    version: &Version,
    guarded: bool,
) -> (Cluster<'a>, Cluster<'a>) {
    let mut db = Cluster::new(mnt, version);
    db.sh("mkdir $BASE/archive").ok();
    if guarded {
        mnt.mount(ARCHIVE_PROFILE);
    }
    db.configure("archive_mode = on");
    db.start();
    db.archive_into(&mnt.dir);
    db.fill(1);
    let backup = Cluster::at(mnt, version, "backup");
    backup.copy_from(&db, "");
    backup.configure("archive_mode = off");
    (db, backup)
}

fn a_segment_that_is_deleted_during_a_restore_is_served(version: &Version) {
    for (guarded, is_recorded) in [(false, true), (true, true), (true, false)] {
        let mnt = mount_on("archive");
        let (mut db, mut backup) = archived(&mnt, version, guarded);
        let segments = db.fill(8);
        db.await_archiver();
        db.stop();
        if !is_recorded {
            mnt.sh("walguard allow . --reason 'as if taken from a standby' -- rm *.backup").ok();
        }
        let command =
            format!("while [ %f = {} -a ! -e $BASE/go ]; do sleep 0.1; done", segments[1]);
        backup.configure(&format!("restore_command = '{command}; cp $BASE/archive/%f %p'"));
        backup.sh("touch $PGDATA/recovery.signal").ok();
        backup.start();
        mnt.sh(&format!("rm {0}; test ! -f {0}; touch $BASE/go", segments[4])).ok();
        backup.await_true("not pg_is_in_recovery()");
        assert_eq!(backup.rows(), if guarded { 9000 } else { 5000 });
    }
}

#[test]
fn a_standby_frees_the_archive_that_no_other_backup_needs() {
    let mnt = mount_on("archive");
    let (db, mut standby) = archived(&mnt, &Version::debian(), true);
    standby.configure(
        "restore_command = 'cp $BASE/archive/%f %p'
         archive_cleanup_command = 'pg_archivecleanup $BASE/archive %r'",
    );
    standby.sh("touch $PGDATA/standby.signal").ok();
    standby.start();
    let clean_past = |segment: &str| {
        wait_for("the standby to clean up", || {
            db.sql("checkpoint; insert into log values (1); select pg_switch_wal()");
            standby.sql("checkpoint");
            !mnt.path(segment).exists()
        });
    };
    clean_past(&db.fill(3)[2]);
    mnt.assert_no_alarm();
    mnt.wg("check", &[]).ok();

    Cluster::at(&mnt, &Version::debian(), "kept").copy_from(&db, "");
    let needed = db.fill(1).remove(0);
    db.await_archiver();
    clean_past(&needed);
    assert!(mnt.paths("unsafe").contains(&needed));
}

#[test]
fn pg_archivecleanup_may_retire_the_older_backups_itself() {
    let Some(version) = Version::newest("the test of --clean-backup-history") else { return };
    let mnt = archive_with_two_backups();
    mnt.sh(&format!("{}/pg_archivecleanup -b . {}", version.0.display(), backup(4))).ok();
    assert_eq!(mnt.paths("routine").len(), 4);
    mnt.assert_no_alarm();
}

#[test]
fn the_segment_that_pg_receivewal_is_writing_is_held() {
    for compression in ["", "-Z 1"] {
        let mnt = mount_on("archive");
        let (db, _backup) = archived(&mnt, &Version::debian(), true);
        db.sh("mkdir $BASE/archive/stream").ok();
        let receive = format!("exec pg_receivewal -D $BASE/archive/stream {compression}");
        let receiver = Background::start(&mut db.shell(&receive));
        db.await_true("exists (select from pg_stat_replication where state = 'streaming')");
        let last = db.fill(2).remove(1);
        db.sql("insert into log values (1)");
        let is_there = |pattern: &str| mnt.sh(&format!("ls stream/{pattern}")).code == 0;
        wait_for("the stream", || {
            is_there(&format!("{last}*"))
                && !is_there(&format!("{last}*.partial"))
                && is_there("*.partial")
        });
        receiver.stop(rustix::process::Signal::INT);
        assert_no_alarm_and_no_copy(&mnt);
        mnt.sh("rm stream/*.partial").ok();
        assert_eq!(mnt.paths("unsafe").len(), 1);
    }
}

#[test]
fn a_shell_in_a_standbys_directory_is_not_its_cleanup_command() {
    let mnt = mount_on("archive");
    let (_db, mut standby) = archived(&mnt, &Version::debian(), true);
    standby.configure("restore_command = 'cp $BASE/archive/%f %p'");
    standby.sh("touch $PGDATA/standby.signal").ok();
    standby.start();
    standby.sh("cd $PGDATA; rm $BASE/archive/????????????????????????").ok();
    assert!(mnt.log().contains("unsafe unlink"));
}

/// The primary, the restore and the cron job each have a host.
#[test]
fn a_restore_gets_every_row_while_a_cron_job_on_another_host_deletes_the_archive() {
    for guarded in [false, true] {
        let hosts = Hosts::new(3, EtcdServer::start(1), mount_on("archive"));
        let (mnt, version) = (&hosts.shared, &Version::debian());
        let [primary, restore, cron] =
            [0, 1, 2].map(|host| if guarded { &hosts[host] } else { mnt });
        let mut db = Cluster::new(mnt, version);
        db.sh("mkdir $BASE/archive").ok();
        if guarded {
            hosts.mount_all(ARCHIVE_PROFILE);
        }
        db.configure("archive_mode = on");
        db.start();
        db.archive_into(&primary.dir);
        db.fill(1);
        let mut backup = Cluster::at(mnt, version, "backup");
        backup.copy_from(&db, "");
        let segments = db.fill(12);
        db.await_archiver();
        db.stop();

        let pause = format!("while [ %f = {} -a ! -e $BASE/go ]; do sleep 0.1; done", segments[1]);
        let archive = restore.dir.display();
        // The job takes this one again between its heal and its copy.
        let race = format!(
            "if [ %f = {} -a -e {archive}/%f ]; then while ls {archive} | grep -qx %f; do sleep 0.1; done; fi",
            segments[2]
        );
        backup.configure(&format!(
            "archive_mode = off\nrestore_command = '{pause}; {race}; cp {archive}/%f %p'"
        ));
        backup.sh("touch $PGDATA/recovery.signal").ok();
        backup.start();
        // It goes on deleting whatever comes back.
        let job = cron.start(&format!(
            "find . -type f -delete; touch {}/go; while sleep 0.01; do rm -f 0*; done",
            mnt.base.display()
        ));
        backup.await_true("not pg_is_in_recovery()");
        job.stop(rustix::process::Signal::TERM);
        assert_eq!(
            backup.rows(),
            if guarded { 13 * ROWS_PER_SEGMENT } else { 2 * ROWS_PER_SEGMENT }
        );
    }
}
