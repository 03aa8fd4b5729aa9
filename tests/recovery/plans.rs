//! What `restore`, `check` and `why` say of a restore, and what it then does.

use super::*;

#[test]
fn a_restore_is_safe_until_something_is_written_and_then_the_copy_is_offered_first() {
    for unmount in [false, true] {
        let mnt = TestMount::guarded(LOGS);
        mnt.sh("echo old | tee db junk > 1.log; rm 1.log junk; cat db").ok();
        if unmount {
            mnt.unmount();
        }
        assert_eq!(mnt.safety(), "safe");
        mnt.wg("check", &[]).says("1 unsafe entry").says("safe to put back 2 entries");
        assert_eq!(
            mnt.wg("restore", &["--all", "--dry-run", "--json"]).json()[0]["safety"],
            "safe"
        );

        // With nothing mounted only the file's time tells, and that clock is coarse.
        wait_for("a later write", || {
            mnt.sh("echo new >> db").code == 0 && mnt.safety() == "overtaken"
        });
        for advice in [mnt.wg("check", &[]), mnt.sh("walguard why 1.log")] {
            advice.says("db has been written since").says("a copy of 1 file");
            let commands: Vec<_> =
                advice.stdout.lines().filter(|it| it.starts_with("  walguard")).collect();
            assert!(commands.len() == 3 && commands[0].contains(" --to "), "{advice:?}");
            let copy = commands[0].replace("/var/tmp/rescued", "$BASE/rescued");
            assert_eq!(
                mnt.sh(&format!("{copy} >&2; cat $BASE/rescued*/1.log; rm -r $BASE/rescued*")).ok(),
                "old"
            );
        }
        mnt.restore_as_check_says();
        assert_eq!(mnt.saved("routine", "db"), [mnt.read("db")]);
    }
}

#[test]
fn a_start_that_has_written_nothing_yet_has_overtaken_too() {
    let mnt = TestMount::guarded(LOGS);
    mnt.sh("touch lock 1.log; rm 1.log; : >> lock").ok();
    assert_eq!(mnt.safety(), "overtaken");
}

#[test]
fn an_archive_is_not_overtaken_by_its_later_files() {
    let mnt = TestMount::guarded("");
    let lease = mnt.wg("lease take", &["*", "--kind", "archive", "--ttl", "1h"]).ok();
    mnt.sh(&format!("echo 1 > 1; rm 1; echo 2 > 2; walguard lease release . {lease}")).ok();
    mnt.kill_worker();
    assert_eq!(mnt.safety(), "safe");
}

#[test]
fn a_file_that_a_writer_has_open_is_not_displaced_mounted_or_not() {
    for unmount in [false, true] {
        let mnt = TestMount::guarded(LOGS);
        overtaken(&mnt);
        if unmount {
            mnt.unmount();
        }
        let (mut writer, before) = (Holder::open(&mnt.path("1.log")), mnt.tree());
        let check = mnt.wg("check", &[]);
        assert!(mnt.safety() == "harmful" && !check.stdout.contains("dismiss"), "{check:?}");
        let refusal = mnt.wg("restore", &["--unsafe", "--replace"]);
        refusal.exits(1).says(&format!("(pid {}) has 1.log open", writer.pid())).says("--force");
        assert_eq!(mnt.tree(), before);

        mnt.wg("restore", &["--unsafe", "--replace", "--force"]).exits(0);
        writer.append("late");
        writer.close();
        mnt.wg("undo", &[]).exits(0);
        assert_eq!(mnt.read("1.log"), "new\nlate\n");
    }
}

#[test]
fn a_restore_that_cannot_keep_what_is_at_risk_changes_nothing() {
    let mnt = TestMount::on_disk(32, "mkfs.ext4", "");
    mnt.mount(LOGS);
    mnt.sh("echo old > 1.log; rm 1.log; echo small > a; head -c 16M /dev/urandom > db").ok();
    let (tree, entries) = (mnt.tree(), mnt.list());
    mnt.wg("restore", &["--unsafe"]).exits(1).says("No space left").says("--force");
    assert_eq!((mnt.tree(), mnt.list()), (tree, entries));
    mnt.wg("undo", &[]).exits(1).says("no restore to undo");
    mnt.wg("restore", &["--unsafe", "--force"]).exits(0);
    assert_eq!(mnt.read("1.log"), "old\n");
}

#[test]
fn every_version_is_copied_out_before_a_purge() {
    let mnt = TestMount::guarded(LOGS);
    mnt.sh("echo one > 1.log; > 1.log; echo two >> 1.log; > 1.log
            echo file > x.log; rm x.log; mkdir x.log; echo below > x.log/2.log; rm x.log/2.log")
        .ok();
    mnt.sh("walguard restore . --unsafe --to $BASE/out && walguard purge . --unsafe --force")
        .exits(0)
        .says("other-versions");
    assert_eq!(
        mnt.sh("find $BASE/out -type f -exec cat {} + | sort | xargs").ok(),
        "below file one two"
    );
}

#[test]
fn what_the_policy_never_wants_back_has_to_be_named() {
    let mnt = TestMount::guarded(&format!("{LOGS}[restore]\nnever = '**/*.~rec~'"));
    mnt.sh("touch 1.log a.~rec~ b.~rec~; rm *").ok();
    mnt.wg("restore", &["*"])
        .exits(0)
        .says("left a.~rec~: the policy has it under [restore] never");
    assert_eq!(mnt.sh("ls").ok(), "1.log");
    let id = mnt.list().into_iter().find(|it| it["path"] == "b.~rec~").unwrap()["id"].clone();
    mnt.wg("restore", &["a.~rec~"]).ok();
    mnt.wg("restore", &["--id", id.as_str().unwrap()]).ok();
    assert_eq!(mnt.sh("ls | xargs").ok(), "1.log a.~rec~ b.~rec~");
}

#[test]
fn a_restore_says_when_the_bytes_are_not_those_of_the_delete() {
    let rsync = "echo other > $BASE/short; rsync --inplace $BASE/short 1.log";
    for accident in ["shred -u 1.log", "shred 1.log; rm 1.log", rsync] {
        let mnt = TestMount::guarded(LOGS);
        mnt.sh(&format!("seq 1000 > 1.log; sleep 0.02; {accident}")).ok();
        mnt.kill_worker();
        mnt.wg("check", &[]).exits(1).says("overwritten in place");
        mnt.wg("check", &["--heal"]).says("is not healed");
        mnt.wg("restore", &["1.log", "--replace"]).exits(0).says("overwritten in place");
    }
    let mnt = TestMount::guarded(LOGS);
    mnt.sh("exec 3>> 1.log; echo 1 >&3; touch 2.log; rm *; sleep 0.02; echo 2 >&3").ok();
    let restore = mnt.wg("restore", &["--unsafe"]);
    restore.exits(0).says("1.log: it was written to after it was saved").says("That was safe");
    assert!(!restore.stderr.contains("2.log"));
}

#[test]
fn since_takes_what_people_paste() {
    let mnt = TestMount::guarded("");
    mnt.sh("touch f; rm f").ok();
    let incident = mnt.list()[0]["incident"].as_str().unwrap().to_owned();
    let count = |since: &str| {
        mnt.sh(&format!("export TZ=XST-3; walguard list . --since \"{since}\" --json | jq length"))
            .ok()
    };
    for since in
        ["today", "Yesterday", &incident, &incident[..20], "2020-12-26 7:00", " 2020-12-26 "]
    {
        assert_eq!(count(since), "1", "{since}");
    }
    for format in [
        "-u '+%F %T UTC'",
        "-u '+%F %T.%3N UTC'",
        "'+%F %-H:%M'",
        "'+%F %T %Z'",
        "'+%F %T +03'",
        "'+%F %T%:z'",
    ] {
        let at = |when| count(&format!("$(date -d '{when}' {format})"));
        assert_eq!([at("-20 min"), at("+20 min")], ["1", "0"], "{format}");
    }
    mnt.wg("list", &["--since", "2026-12-26 07:00 Mars"]).exits(2).says("a zone is UTC");
}
