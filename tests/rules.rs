//! The `[[lease]]` language, through a mount.

use std::fs::{self, File};

use rustix::process::Signal;
use serde_json::Value;

use crate::support::*;

fn rule(body: &str) -> String {
    format!("profile = 'none'\n[[lease]]\nname = 'rule'\nkind = 'archive'\n{body}")
}

const UNSHIPPED: &str = "covers = 'wal/<segment>'\nexcept = ['**/*.crc']
    while_exists = 'outbox/<segment>.todo'\nmoves_to = 'shipped/<segment>'\n";

#[test]
fn a_marker_leases_its_own_file_until_that_moves_to_its_end() {
    let mnt = TestMount::guarded(&rule(UNSHIPPED));
    mnt.sh("mkdir wal outbox shipped; for s in 1 2 3 4 5.crc; do echo x > wal/$s; done; touch outbox/{1,3,4,5.crc}.todo").ok();
    mnt.sh("walguard why wal/1").exits(0).says("would be unsafe").says("outbox/1.todo exists");
    mnt.sh("walguard why $DIR/wal/2")
        .exits(0)
        .says("would be routine")
        .says("does not hold it")
        .says("there is no outbox/2.todo");
    mnt.sh("rm wal/{1,2,5.crc}; mv wal/3 shipped/3; mv wal/4 shipped/other").ok();
    assert_eq!(mnt.paths("unsafe"), ["wal/1", "wal/4"]);
    mnt.sh("walguard why wal/1").exits(0).says("was deleted").says("`rm wal/1");
}

#[test]
fn rules_that_cover_the_same_paths_are_each_judged_on_their_own_terms() {
    let rules = [
        "covers = '<log>.log'\nwhile_exists = '<log>.todo'\nexcept = 'b.log'",
        "covers = '<log>.log'\nwhile_exists = '<log>.copy'",
        "covers = '<log>.log'\ntype = 'dir'",
        "covers = '<log>.old'\nwhile_exists = '<log>.todo'",
    ];
    let named = |(number, body)| format!("[[lease]]\nname = 'r{number}'\n{body}\n");
    let rules: String = rules.iter().enumerate().map(named).collect();
    let mnt = TestMount::guarded(&format!("profile = 'none'\n{rules}"));
    mnt.sh("touch {a,b,c}.log {a,b}.{todo,copy} a.old; mkdir d.log; rm -r *.log a.old").ok();
    let leases = |entry: &Value| format!("{} {}", entry["path"], entry["leases"]).replace('"', "");
    let mut saved: Vec<_> = mnt.list().iter().map(leases).collect();
    saved.sort();
    assert_eq!(saved, ["a.log [r0,r1]", "a.old [r3]", "b.log [r1]", "c.log []", "d.log [r2]"]);
}

#[test]
fn a_marker_that_was_itself_deleted_unsafely_still_counts() {
    let mnt = TestMount::guarded(&rule(UNSHIPPED));
    mnt.lease("outbox/1.todo");
    mnt.sh("mkdir wal outbox; touch wal/{1,2} outbox/{1,2}.todo; rm -r outbox; walguard why wal/1; rm wal/*").exits(0).says("doubt");
    assert_eq!(mnt.paths("unsafe"), ["outbox/1.todo", "wal/1"]);
}

#[test]
fn a_lease_that_has_ended_does_not_start_again_when_its_marker_is_cleared() {
    let mnt = TestMount::guarded(&rule("covers = '<log>.log'\nwhile_missing = '<log>.done'"));
    mnt.sh("touch {a,b,c}.log {b,c}.done; rm c.done; rm *.log; sleep 0.05; touch c.log; rm c.log")
        .ok();
    assert_eq!(
        (mnt.paths("unsafe"), mnt.paths("routine")),
        (
            vec!["a.log".into(), "c.log".into()],
            ["b.log", "c.done", "c.log"].map(String::from).into()
        )
    );
}

#[test]
fn deny_keeps_the_file_and_never_stops_a_rename() {
    let young_dirs = "[[lease]]\nname = 'young'\ncovers = '*'\ntype = 'dir'\nwhile_younger_than = '1h'\non_delete = 'deny'";
    let mnt = TestMount::guarded(&format!(
        "{}\n{young_dirs}",
        rule("covers = '*.log'\non_delete = 'deny'")
    ));
    mnt.sh("echo old > a.log; echo new > next; mkdir d; touch d/f; touch -d 2001-01-01 d; rm d/f")
        .ok();
    mnt.sh("rm a.log").exits(1).says("Operation not permitted");
    mnt.sh("> a.log").exits(1).says("Operation not permitted");
    mnt.sh("rmdir d").exits(1).says("Directory not empty");
    mnt.assert_no_alarm();
    mnt.sh("mv next a.log").ok();
    assert_eq!(mnt.stored(&mnt.list()[1]), b"old\n");
}

#[test]
fn a_file_is_unread_again_once_its_directory_has_moved() {
    let mnt = TestMount::guarded(&rule("covers = '*/*'\nwhile_unread = true"));
    mnt.sh(
        "mkdir a; touch a/{read,unread,written}; cat a/*; mv a b; cat b/read; echo x >> b/written",
    )
    .ok();
    mnt.kill_worker();
    mnt.sh("rm b/*").ok();
    assert_eq!(mnt.paths("unsafe"), ["b/unread", "b/written"]);
}

#[test]
fn the_daemon_itself_is_excepted_by_program_or_by_its_lock() {
    let by_lock = "[[lease]]\nname = 'locked'\ncovers = '*.sst'\nexcept_holder_of = 'LOCK'";
    let mnt = TestMount::guarded(&format!(
        "{}\n{by_lock}",
        rule("covers = '*.log'\nexcept_by = ['perl']")
    ));
    mnt.sh("touch {own,other}.{log,sst}; perl -e 'unlink q(own.log)'").ok();
    let _lock = File::create(mnt.path("LOCK")).unwrap();
    fs::remove_file(mnt.path("own.sst")).unwrap();
    mnt.sh("rm other.*").ok();
    assert_eq!(mnt.paths("unsafe"), ["other.log", "other.sst"]);
}

#[test]
fn a_file_is_put_back_on_lookup_only_while_its_rule_holds_and_not_for_its_deleter() {
    let mnt = TestMount::guarded(&rule(&format!("{UNSHIPPED}restore_on_lookup = true")));
    mnt.sh(
        "mkdir wal outbox; for s in 1 2 3 4; do echo $s > wal/$s; done; touch outbox/{1,2,4}.todo",
    )
    .ok();
    mnt.sh(r#"perl -e 'unlink <wal/*>; rmdir "wal" or die; exit -e "wal/1"'; rm outbox/2.todo; walguard dismiss . wal/4"#).ok();
    assert_eq!(mnt.sh("cat wal/1; cat wal/{2,3,4} || ls wal").ok(), "1\n1");
    assert_eq!(mnt.paths("unsafe"), ["wal/2"]);
}

#[test]
fn a_lookup_starts_a_lease_late_and_revives_a_routine_entry() {
    let mnt = TestMount::guarded(&rule(
        "covers = 'wal/<id>'\nafter_lookup = 'recovery/<id>/finished'\nrestore_on_lookup = true",
    ));
    mnt.sh("mkdir wal recovery; echo a > wal/a; echo b > wal/b; rm wal/*; not cat wal/a; not stat recovery/a/finished").ok();
    mnt.wg("purge", &["--all"]).exits(1).says("wal/a: a lease covers it");
    assert_eq!(mnt.read("wal/a"), "a\n");
}

#[test]
fn observing_changes_nothing_and_a_reload_or_sighup_enforces() {
    let policy =
        |mode: &str| format!("mode = '{mode}'\n{}", rule("covers = '*'\non_delete = 'deny'"));
    let mnt = TestMount::guarded(&policy("observe"));
    mnt.lease("a");
    mnt.sh("touch a b; rm a; walguard check .; grep -q '\"denied\".*\"observed\":true' .quarantine/journal/*").ok();
    assert!(mnt.list().is_empty());

    mnt.set_policy(&policy("enforce"));
    signal(mnt.status()["supervisor_pid"].as_u64().unwrap() as u32, Signal::HUP);
    wait_for("the reload", || mnt.status()["mode"] == "enforce");
    mnt.set_policy(&policy("obsrve"));
    mnt.wg("reload", &[]).exits(2).says("policy.toml:1: ").says("did you mean `observe`?");
    mnt.kill_worker();
    mnt.sh("rm b").exits(1);
    mnt.set_policy(&policy("observe"));
    mnt.wg("reload", &[]).ok();
    mnt.sh("rm b").ok();
}

#[test]
fn a_bad_policy_exits_2_and_mounts_nothing() {
    let mnt = TestMount::new();
    mnt.try_mount("\n[quarantine]\nkeep_rutine = '1h'", &[])
        .exits(2)
        .says("policy.toml:3: ")
        .says("`keep_routine`");
    mnt.try_mount("", &["--profile", "postgress"]).exits(2).says("did you mean `postgres`?");
    mnt.sh("walguard policy check /dev/zero").exits(2).says("limited to 1 MiB");
    assert_eq!(mnt.sh("ls -A").ok(), "");
    mnt.sh("for p in $(walguard policy show); do walguard policy show $p | walguard policy check /dev/stdin; done").ok();
}

#[test]
fn a_large_directory_is_listed_once_and_kept_current() {
    let mnt = TestMount::guarded(&rule("covers = 'wal/<n>'\nwhile_exists = 'refs/<n>.*'"));
    mnt.sh("mkdir wal refs; touch wal/{1..40} refs/{100..500}.x refs/1.x refs/2.x; rm wal/{10..40} wal/1
            touch refs/3.new; mv refs/2.x refs/4.moved; rm wal/{2,3,4,5}")
        .ok();
    assert_eq!(mnt.paths("unsafe"), ["wal/1", "wal/3", "wal/4"]);
    assert_eq!(mnt.status()["large_listings"], 1);
}

#[test]
fn an_entry_is_not_put_back_once_a_later_file_of_its_name_has_come_and_gone() {
    let healing = rule(&format!("{UNSHIPPED}restore_on_lookup = true"));
    let mnt = TestMount::guarded(&format!("{healing}\n[quarantine]\nkeep_routine = '0s'"));
    mnt.sh("mkdir wal outbox; echo old > wal/1; touch outbox/1.todo; rm wal/1 outbox/1.todo
            echo new > wal/1; rm wal/1; touch outbox/1.todo; not cat wal/1")
        .ok();
}

#[test]
fn a_rule_judges_only_the_calls_that_it_names_wherever_the_file_has_been_moved() {
    let mnt = TestMount::guarded(&rule("covers = 'wal/*'\non = ['unlink', 'replace']"));
    mnt.sh("mkdir wal; for s in 1 2 3 4 5 new; do echo x > wal/$s; done
            : > wal/1; mv wal/2 two; rm wal/3; mv wal/new wal/4; mv wal aside; rm aside/5")
        .ok();
    assert_eq!(mnt.paths("unsafe"), ["aside/5", "wal/3", "wal/4"]);
    mnt.sh("mkdir wal; touch wal/6; walguard why wal/6").says("these calls: unlink, replace");
}

#[test]
fn a_file_may_be_replaced_from_where_the_rule_says() {
    let mnt = TestMount::guarded(&rule("covers = '<name>.db'\nreplaced_from = '<name>.tmp'"));
    mnt.sh("touch {a,b}.db {a,c}.tmp; mv a.tmp a.db; mv c.tmp b.db").ok();
    assert_eq!(mnt.paths("unsafe"), ["b.db"]);
}

#[test]
fn an_expected_delete_is_kept_and_comes_back_with_no_alarm() {
    let body =
        "covers = '*.log'\nwhile_exists = 'wanted'\nexpected_by = 'rm'\nrestore_on_lookup = true";
    let mnt = TestMount::guarded(&format!("quarantine.keep_routine = '0s'\n{}", rule(body)));
    mnt.sh("touch wanted; echo x > a.log; rm a.log; rm wanted; not test -e a.log; touch wanted")
        .ok();
    assert_eq!(mnt.read("a.log"), "x\n");
    mnt.assert_no_alarm();
    mnt.sh("unlink a.log").ok();
    assert_eq!(mnt.paths("unsafe"), ["a.log"]);
}
