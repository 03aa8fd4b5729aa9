//! Barman's home.

use rustix::process::Signal;

use super::cluster::ROWS_PER_SEGMENT;
use super::*;

const BARMAN: &str = "barman -q -c $BASE/barman.conf";

/// A running server that archives and streams to Barman in DIR, with one backup there.
fn backed_up(mnt: &TestMount, guarded: bool) -> (Cluster<'_>, Background) {
    let (version, base) = (Version::debian(), mnt.base.display());
    let mut db = Cluster::new(mnt, &version);
    let (socket, programs) = (db.run_dir.display(), version.0.display());
    let settings = format!(
        "[barman]\nbarman_user = postgres\nbarman_home = {base}/home\nlog_file = {base}/barman.log\n\
         [s]\ndescription = s\nconninfo = host={socket} dbname=postgres\n\
         streaming_conninfo = host={socket}\nbackup_method = postgres\narchiver = on\n\
         streaming_archiver = on\ncompression = gzip\nimmediate_checkpoint = true\n\
         retention_policy = REDUNDANCY 2\npath_prefix = {programs}\n"
    );
    std::fs::write(mnt.base.join("barman.conf"), settings).unwrap();
    db.sh("mkdir -p $BASE/home/s/incoming").ok();
    if guarded {
        mnt.mount(&format!("{}profile = 'barman'", pager(mnt)));
    }
    let incoming = mnt.path("s/incoming/%f");
    db.configure(&format!(
        "archive_mode = on\narchive_command = 'cp %p {0}.tmp && mv {0}.tmp {0}'",
        incoming.display()
    ));
    db.start();
    let receiver = Background::start(&mut db.shell(&format!("exec {BARMAN} receive-wal s")));
    db.await_true("exists (select from pg_stat_replication where state = 'streaming')");
    fill_and_file(&db);
    db.sh(&format!("{BARMAN} backup s")).ok();
    fill_and_file(&db);
    (db, receiver)
}

fn fill_and_file(db: &Cluster<'_>) {
    db.fill(2);
    db.await_archiver();
    db.sh(&format!("{BARMAN} archive-wal s; {BARMAN} check-backup s last || true")).ok();
}

#[test]
fn archiving_backups_and_retention_raise_no_alarm() {
    let mnt = mount_on("home");
    let (db, receiver) = backed_up(&mnt, true);
    let first = mnt.sh("ls s/base").ok();
    for _ in 0..2 {
        db.sh(&format!("{BARMAN} backup s")).ok();
        fill_and_file(&db);
    }
    wait_for("retention to take the first backup", || {
        db.sh(&format!("{BARMAN} cron --keep-descriptors")).ok();
        !mnt.path("s/base").join(&first).exists()
    });
    db.sh(&format!("{BARMAN} delete s last")).ok();
    receiver.stop(Signal::INT);
    assert!(mnt.paths("routine").iter().any(|path| path.starts_with("s/wals/0")));
    mnt.wg("check", &[]).ok();
    mnt.wg("doctor", &[]).says("barman suits these files");
    mnt.assert_no_alarm();
}

#[test]
fn deleting_the_wal_or_the_backups_loses_nothing() {
    for accident in ["find s/base -type f -delete", "find s/wals -name '0000*' -type f -delete"] {
        for guarded in [false, true] {
            let mnt = mount_on("home");
            let (db, receiver) = backed_up(&mnt, guarded);
            receiver.stop(Signal::INT);
            db.sh(&format!("cd $BASE/home; {accident}")).ok();
            if guarded {
                assert_pages(&mnt);
                assert_eq!(mnt.safety(), "safe");
                mnt.restore_as_check_says();
            }
            let mut restored = Cluster::at(&mnt, &Version::debian(), "restored");
            let recover = restored.sh(&format!("{BARMAN} recover s last $PGDATA"));
            let has_all = recover.code == 0
                && restored.try_start()
                && restored.rows() == 4 * ROWS_PER_SEGMENT;
            assert_eq!(has_all, guarded, "{accident}: {recover:?}");
        }
    }
}
