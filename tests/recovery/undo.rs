//! `undo`, and what a restore holds for it.

use super::*;

#[test]
fn an_undo_gives_back_the_exact_tree_and_is_itself_undone_mounted_or_not() {
    for unmount in [false, true] {
        let mnt = TestMount::guarded(LOGS);
        overtaken(&mnt);
        if unmount {
            mnt.unmount();
        }
        let before = mnt.tree();
        let restore = mnt.wg("restore", &["--unsafe", "--replace"]);
        mnt.sh("walguard check .; sleep 0.02; echo replayed > db; echo later > 3.log").ok();
        let after = mnt.tree();

        mnt.sh(restore.stdout.split_once("To reverse it: ").unwrap().1).exits(0);
        assert_eq!(
            (mnt.tree(), mnt.paths("unsafe")),
            (before.clone(), vec!["1.log".into(), "sub/2.log".into()])
        );
        mnt.sh(restore.stdout.split_once("To reverse it: ").unwrap().1)
            .exits(1)
            .says("undone already");
        for tree in [after, before] {
            mnt.wg("undo", &[]).exits(0);
            assert_eq!(mnt.tree(), tree);
        }
    }
}

#[test]
fn a_copy_that_one_undo_had_no_use_for_serves_a_later_one() {
    let mnt = TestMount::guarded(LOGS);
    overtaken(&mnt);
    let (before, inode) = (mnt.tree(), mnt.sh("stat -c %i db").ok());
    mnt.sh("walguard restore . --unsafe --replace; walguard undo .; walguard undo .").ok();
    assert_eq!(mnt.sh("stat -c %i db; echo replayed > db").ok(), inode);
    mnt.wg("undo", &[]).exits(0);
    assert_eq!(mnt.tree(), before);
}

#[test]
fn a_displaced_file_outlasts_eviction_a_purge_and_the_loss_of_the_journal() {
    let policy =
        format!("{LOGS}[quarantine]\nmax_size = '1MiB'\nmin_free = '100%'\nkeep_routine = '1s'");
    let mnt = TestMount::guarded(&policy);
    mnt.sh("echo old > 1.log; rm 1.log; head -c 4M /dev/urandom > 1.log").ok();
    let before = mnt.tree();
    mnt.wg("restore", &["--unsafe", "--replace"]).exits(0);
    mnt.unmount();
    mnt.sh("rm .quarantine/journal/*").ok();
    // Once this later entry has been evicted, the sweeper has been past the held one.
    mnt.mount("");
    mnt.sh("touch junk; rm junk").ok();
    mnt.set_policy(&policy);
    mnt.wg("reload", &[]).ok();
    wait_for("the eviction", || mnt.paths("routine") == ["1.log"]);
    mnt.wg("purge", &["--all"]).exits(1).says("a restore holds it");
    mnt.wg("restore", &["--all", "--replace"]).exits(0).says("restored 0 entries");
    mnt.wg("check", &[]).ok();
    mnt.wg("undo", &[]).exits(0);
    assert_eq!(mnt.tree(), before);
}

#[test]
fn an_undo_is_refused_under_a_writer_or_without_what_was_held() {
    let mnt = TestMount::guarded(LOGS);
    overtaken(&mnt);
    mnt.wg("restore", &["--unsafe", "--replace"]).exits(0);
    let (writer, before) = (Holder::open(&mnt.path("1.log")), mnt.tree());
    mnt.wg("undo", &[]).exits(1).says("stop it first");
    writer.close();
    mnt.wg("undo", &["--dry-run"]).exits(0).says("would take out sub/2.log");
    mnt.wg("undo", &["--id", "nonsense"]).exits(1).says("no restore is on record");
    mnt.wg("purge", &["1.log", "--force"]).ok();
    mnt.wg("undo", &[]).exits(1).says("has since been purged");
    assert_eq!(mnt.tree(), before);
}

/// Each step is struck in a command that runs by itself, which is the code that a worker runs.
#[test]
fn a_kill_at_any_step_of_a_restore_or_an_undo_loses_nothing() {
    const STEPS: &str = "restore.receipt copy.write copy.sync copy.sync_dirs save.mkdir save.mirror \
        save.move save.link save.index journal.append restore.move entry.prune quarantine.sync restore.sync";
    const RESTORE: &str = "restore . --unsafe --replace";
    let killed = |mnt: &TestMount, step: &str, command: &str| {
        mnt.arm(step, "kill");
        mnt.sh(&format!("WALGUARD_FAULTS=$BASE/faults walguard {command}; exit")).exits(137);
    };
    for step in STEPS.split(' ').chain(["restore.mkdir", "dismiss.move"]) {
        let mnt = TestMount::guarded(&format!("{LOGS}[quarantine]\nkeep_routine = '0s'"));
        overtaken(&mnt);
        mnt.unmount();
        let before = mnt.tree();
        if step != "dismiss.move" {
            killed(&mnt, step, RESTORE);
            mnt.wg("undo", &[]);
            assert_eq!(mnt.tree(), before, "after a restore was killed at {step}");
            assert_eq!(mnt.saved("unsafe", "1.log"), ["old\n"], "{step}");
        }
        if step != "restore.mkdir" {
            mnt.sh(&format!("walguard {RESTORE}; sleep 0.02; echo later > extra")).exits(0);
            killed(&mnt, step, "undo .");
            mnt.sh("walguard undo .; rm extra").exits(0);
            assert_eq!(mnt.tree(), before, "after an undo was killed at {step}");
            assert_eq!(mnt.paths("unsafe"), ["1.log", "sub/2.log"], "{step}");
        }
    }
}

#[test]
fn the_directorys_owner_cannot_take_roots_files_back_in_time() {
    let mnt = TestMount::guarded(LOGS);
    mnt.sh("chown nobody .; touch 1.log; rm 1.log; echo 1 > db; walguard restore . --unsafe; echo 22 > db").exits(0);
    run(as_user("nobody", mnt.install_binary()).arg("undo").arg(&mnt.dir))
        .exits(1)
        .says("only root");
    assert_eq!(mnt.read("db"), "22\n");
}
