//! What the guard may do by itself, and when it may keep a daemon down.

use super::*;

/// Its program is `daemon`, which is bash under that name. It takes its lock, and then runs `$1`.
const POLICY: &str = "profile = 'none'
    lease = [{ name = 'logs', covers = '**/*.log', restore_on_lookup = true }]
    start = { when = 'LOCK', by = 'daemon' }
    restore = { safe_until_start = true, never = '**/never.log' }\n";

fn guarded(more: &str) -> TestMount {
    let mnt = TestMount::new();
    mnt.sh("cp $(type -P bash) $BASE/daemon; mkdir $BASE/backup").ok();
    mnt.sh("mkdir wal; touch LOCK; echo db > db; echo one > wal/1.log; echo two > wal/2.log").ok();
    mnt.mount(&format!("{POLICY}{more}"));
    mnt
}

fn daemon(mnt: &TestMount, work: &str) -> String {
    mnt.sh(&format!("$BASE/daemon -c ': < LOCK; {work}'")).ok()
}

/// The logs that a daemon finds as it starts.
fn start(mnt: &TestMount) -> String {
    daemon(mnt, "echo $(cat wal/*.log)")
}

/// A daemon that has started before the accident looks for `path` after it.
fn finds_after(mnt: &TestMount, accident: &str, path: &str) -> bool {
    daemon(mnt, &format!("{accident}; test -e {path} && echo found || true")) == "found"
}

#[test]
fn an_edit_is_not_healed_and_keeps_nobody_down() {
    for (edit, logs) in [
        ("echo backup > $BASE/new; mv $BASE/new wal/1.log", "backup two"),
        ("echo backup > $BASE/new; rsync $BASE/new wal/1.log", "backup two"),
        ("rm wal/1.log; echo backup > wal/3.log", "two backup"),
        ("echo backup > wal/3.log; rm wal/1.log", "two backup"),
        ("rm wal/1.log; sed -i s/two/edited/ wal/2.log", "edited"),
        ("rm wal/1.log; printf T | dd of=wal/2.log conv=notrunc", "Two"),
        ("rm wal/1.log; echo more >> wal/2.log", "two more"),
        ("mv wal/1.log wal/1.bak", "two"),
        ("truncate -s 2 wal/1.log", "ontwo"),
        ("rm wal/1.log; truncate -s 1 db", "two"),
        ("cp -a wal $BASE/backup; rm -r wal; ln -s $BASE/backup/wal", "one two"),
        ("cp -a wal new; mv wal old; mv new wal; rm wal/1.log", "two"),
    ] {
        let mnt = guarded("");
        mnt.sh(edit).ok();
        let before = mnt.tree();
        mnt.wg("check", &["--heal"]).exits(0).says("is not healed");
        assert_eq!((start(&mnt), mnt.tree()), (logs.into(), before), "after {edit}");
        mnt.wg("check", &[]).exits(1).says("walguard dismiss");
    }
}

#[test]
fn what_is_no_edit_leaves_the_heal_alone() {
    for accident in [
        "gzip wal/*.log",
        "truncate -s 0 wal/*.log",
        "rm -r wal; mkdir wal",
        "rm wal/1.log; touch db empty; chmod 600 wal/2.log",
        "perl -e 'rename qw(wal/1.log wal/1.bak)'",
        "cp wal/1.log monday.log; echo notes > notes; rm wal/1.log",
        "echo one > wal/1.log; walguard dismiss . --all; $BASE/daemon -c ': >> db'; rm wal/1.log",
    ] {
        let mnt = guarded("");
        mnt.sh(accident).ok();
        assert_eq!(start(&mnt), "one two", "after {accident}");
    }
}

#[test]
fn a_stray_file_stops_the_heal_and_does_not_let_the_daemon_start_without_its_log() {
    for (stray, name) in [("cp db db.bak", "db.bak"), ("sed -i s/db/edited/ db", "db")] {
        let mnt = guarded("");
        mnt.sh(&format!("rm wal/1.log; {stray}")).ok();
        mnt.wg("check", &["--heal"]).exits(1).says(&format!("someone has put {name} here"));
        mnt.restore_as_check_says();
        assert_eq!(start(&mnt), "one two");
    }
}

#[test]
fn a_backup_that_the_daemons_own_program_puts_in_place_keeps_nobody_down() {
    let mnt = guarded("");
    mnt.sh("$BASE/daemon -c 'echo backup > wal/1.log'").ok();
    mnt.sh("sleep 0.1; $BASE/daemon -c 'echo more >> db'").ok();
    mnt.wg("check", &["--heal"]).exits(0).says("is not healed");
    assert_eq!(mnt.read("wal/1.log"), "backup\n");
}

#[test]
fn a_full_disk_takes_no_unsafe_entry_that_has_no_replacement() {
    let mnt = TestMount::new();
    mnt.sh("echo one | tee 1.table 2.table").ok();
    mnt.mount(
        "profile = 'none'
        lease = [{ name = 'tables', covers = '*.table', except_by_daemon = true }]
        quarantine.min_free = '99%'",
    );
    mnt.sh("rm *.table; head -c 17M /dev/zero > 3.table; cp 3.table 2.table").ok();
    wait_for("the one that was replaced to go", || mnt.log().contains("to make room"));
    assert_eq!(mnt.paths("unsafe"), ["1.table"]);
}

#[test]
fn an_edit_is_remembered_without_the_journal_and_the_history() {
    let mnt = guarded("");
    mnt.sh("rm wal/1.log; cp db notes; rm notes").ok();
    mnt.unmount();
    mnt.sh("rm .quarantine/journal/* .quarantine/history.json").ok();
    mnt.mount(POLICY);
    assert_eq!(start(&mnt), "two");
}

#[test]
fn only_the_daemons_own_need_brings_a_file_back() {
    let mnt = guarded("");
    let looks =
        "ls wal/1.log; stat wal/1.log; cat wal/1.log LOCK; test -e wal/1.log; compgen -f wal/1.log/
        perl -e 'stat q(wal/1.log)'; ln -s elsewhere wal/1.log; test -L wal/1.log";
    mnt.sh(&format!("rm wal/1.log; set +e; {looks}")).ok();
    assert_eq!(mnt.status()["healed"], 0);
    assert!(finds_after(&guarded(""), "rm wal/1.log", "wal/1.log"));
}

#[test]
fn where_no_daemon_is_named_a_script_counts_and_an_operator_does_not() {
    let mnt = TestMount::guarded(&LOGS.replace(" }", ", restore_on_lookup = true }"));
    mnt.sh("echo one > 1.log; rm 1.log; not ls 1.log; echo 'test -e 1.log' | not bash -i").ok();
    assert_eq!(mnt.sh("cat 1.log").ok(), "one");
}

#[test]
fn a_tool_that_syncs_does_not_become_the_daemon_and_a_program_that_commits_does() {
    let sync =
        |times| format!("perl -MIO::Handle -e 'open F, q(>>wal/2.log); F->sync for 1..{times}'");
    let dd = "dd if=/dev/zero of=wal/2.log oflag=append,dsync conv=notrunc,fsync bs=1 count=3";
    for (work, look, is_daemon) in [
        (dd.into(), "dd if=wal/1.log", false),
        (sync(1), "perl -e 'exit !stat q(wal/1.log)'", false),
        (sync(2), "perl -e 'exit !stat q(wal/1.log)'", true),
    ] {
        let mnt = guarded("");
        mnt.sh(&format!("{work}; $BASE/daemon -c ': >> db'; rm wal/1.log")).ok();
        assert_eq!(mnt.sh(look).code == 0, is_daemon, "after {work}");
    }
}

#[test]
fn a_lookup_heals_its_whole_incident_on_record_and_can_be_undone() {
    let mnt = guarded("");
    assert!(finds_after(&mnt, "rm wal/*.log", "wal/1.log"));
    assert_eq!(mnt.sh("ls wal | xargs").ok(), "1.log 2.log");
    mnt.wg("undo", &[]).exits(0);
    assert_eq!(daemon(&mnt, "test -e wal/1.log || echo absent"), "absent");
    assert_eq!(mnt.list()[0]["state"], "undone");
    mnt.wg("check", &["--heal"]).exits(0).says("its restore was undone");
}

#[test]
fn a_lookup_obeys_never_and_heals_once() {
    let mnt = guarded("");
    assert!(!finds_after(&mnt, "echo x > wal/never.log; rm wal/never.log", "wal/never.log"));
    assert!(finds_after(&mnt, "rm wal/1.log", "wal/1.log"));
    assert!(!finds_after(&mnt, "rm wal/1.log", "wal/1.log"));
}

#[test]
fn what_the_daemon_deletes_again_is_not_healed_again_until_the_cause_is_mended() {
    let mnt = guarded("");
    mnt.sh("mkdir $BASE/bug; cp $(type -P rm) $BASE/bug/daemon").ok();
    for logs in ["one two", "two"] {
        mnt.sh("$BASE/bug/daemon wal/1.log").ok();
        assert_eq!(mnt.safety() == "safe", logs == "one two");
        mnt.wg("check", &["--heal"]).exits(0);
        assert_eq!(mnt.sh("cat wal/* | xargs").ok(), logs);
    }
    mnt.wg("check", &[]).says("deleted these again after they were put back");
    mnt.sh("printf D | dd of=db conv=notrunc").ok();
    assert_eq!(start(&mnt), "one two");
}

#[test]
fn an_incident_of_which_a_part_is_gone_is_not_safe_and_is_not_healed() {
    for (policy, loss) in [("", "walguard purge . db"), ("quarantine.keep_routine = '0s'", "")] {
        let mnt = guarded(policy);
        mnt.sh(&format!("rm db wal/1.log; {loss}")).ok();
        mnt.kill_worker();
        assert_eq!(mnt.safety(), "incomplete");
        mnt.wg("check", &["--heal"]).exits(1).says("db went in the same incident, and is gone");
        assert_eq!(start(&mnt), "two");
    }
}

#[test]
fn a_restore_of_half_an_incident_says_what_it_lacks() {
    let mnt = guarded("");
    mnt.sh("rm db wal/*.log").ok();
    let restore = mnt.wg("restore", &["wal/1.log"]);
    restore.exits(0).says("That was incomplete").says("wal/2.log went in").says("db went in");
    mnt.wg("restore", &["--all"]).exits(0).says("That was safe");
}

#[test]
fn a_restore_by_path_prefers_content_to_a_later_empty_version() {
    let mnt = guarded("");
    mnt.sh("rm db; touch db; rm db").ok();
    mnt.wg("restore", &["db"]).exits(0).says("another version was chosen");
    assert_eq!(mnt.read("db"), "db\n");
}

#[test]
fn a_start_is_refused_only_while_it_would_lose_something() {
    let mnt = guarded("");
    mnt.sh("rm -r *").ok();
    mnt.wg("check", &["--heal"]).exits(1).says("wiped whole").says("must not start");
    mnt.sh("$BASE/daemon -c ': >> LOCK'").ok();
    mnt.wg("check", &["--heal"]).exits(0).says("is not healed");
}

#[test]
fn housekeeping_and_a_move_to_another_disk_keep_nobody_down() {
    let mnt = TestMount::guarded("profile = 'any-daemon'");
    mnt.sh("perl -e 'open F, q(>old.log); print F 1'; rm old.log; perl -e 'open F, q(>db)'").ok();
    mnt.wg("check", &["--heal"]).exits(0).says("overtaken");

    let mnt = guarded("");
    mnt.sh("mv * $BASE/backup").ok();
    mnt.wg("check", &["--heal"]).exits(0).says("moved and not lost");
}

#[test]
fn a_copy_beside_the_data_raises_no_alarm_until_the_daemon_opens_it() {
    let mnt = guarded("");
    mnt.sh("cp -a wal wal.bak; rsync -a wal/1.log monday.log; cp -a wal used").ok();
    daemon(&mnt, ": < used/1.log");
    mnt.unmount();
    mnt.mount(POLICY);
    mnt.sh("rm -r wal.bak monday.log used").ok();
    assert_eq!(mnt.paths("unsafe"), ["used/1.log", "used/2.log"]);
}

#[test]
fn an_sqlite_database_that_is_copied_with_its_log_may_be_tidied_away() {
    let mnt = TestMount::guarded("profile = 'sqlite'");
    mnt.sh(
        "sqlite3 a.db '.dbconfig no_ckpt_on_close on' 'pragma journal_mode=wal' 'create table t(a)'
        mkdir bak; cp a.db* bak; rm -r bak; cp a.db a.db.bak; rm a.db-wal",
    )
    .ok();
    assert_eq!(mnt.paths("unsafe"), ["a.db-wal"]);
    assert_eq!(mnt.sh("sqlite3 a.db .tables").ok(), "t");
}

#[test]
fn data_that_was_moved_aside_for_a_backup_is_an_old_copy_once_the_daemon_has_started() {
    let mnt = guarded("");
    mnt.sh("mv wal wal.old; mkdir wal; echo backup > wal/0.log; walguard check . --heal").ok();
    assert_eq!(start(&mnt), "backup");
    mnt.sh("walguard check .; rm -r wal.old").ok();
    mnt.assert_no_alarm();
}

#[test]
fn a_directory_that_is_moved_back_is_on_record_and_can_be_undone() {
    let mnt = guarded("");
    mnt.set_policy(&POLICY.replace("by =", "move_back = 'wal', by ="));
    mnt.sh("walguard reload .; mv wal wal.old; walguard check . --heal; test -e wal/1.log").ok();
    mnt.sh("walguard undo .; test -e wal.old/1.log").ok();
    mnt.wg("check", &["--heal"]).exits(0).says("moved again");
    mnt.wg("check", &[]).exits(1).says("wal was moved to wal.old");
}

#[test]
fn a_heal_shows_nobody_a_file_that_they_could_not_read_before() {
    let mnt = guarded("");
    mnt.sh("chown nobody .; chmod 700 wal; rm wal/*").ok();
    run(as_user("nobody", "sh").args(["-c", "rmdir $0; mkdir $0"]).arg(mnt.path("wal"))).ok();
    mnt.wg("check", &["--heal"]).exits(1).says("others can now look into wal");
    assert_eq!(mnt.sh("ls wal").ok(), "");
}
