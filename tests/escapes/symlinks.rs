//! Symlinks on the way to a marker, to a lease's files, and to the quarantine.

use super::{UNSHIPPED, rule};
use crate::support::*;

#[test]
fn a_marker_is_found_through_a_symlink_inside_dir_and_is_in_doubt_behind_one_that_leaves() {
    let inside = ["real", "./wal/../real/", "$DIR/real", "hop"];
    for marker in ["outbox/<s>.todo", "outbox/<s>.*", "out*/<s>.todo"] {
        let mnt = TestMount::guarded(&rule(&UNSHIPPED.replace("outbox/<s>.todo", marker)));
        mnt.sh("mkdir wal real $BASE/away; ln -s real hop; touch real/1.todo").ok();
        let verdicts = |target: &str| {
            mnt.sh(&format!("ln -sfT {target} outbox; touch wal/{{1,2}}; rm wal/*")).ok();
            let paths = mnt.paths("unsafe");
            mnt.wg("purge", &["--all", "--force"]).ok();
            paths
        };
        for target in inside {
            assert_eq!(verdicts(target), ["wal/1"], "{marker} through {target}");
        }
        for target in ["$BASE/away", "../away", "outbox"] {
            assert_eq!(verdicts(target), ["wal/1", "wal/2"], "{marker} through {target}");
        }
        mnt.sh("ln -sfT ../away outbox; touch wal/2; walguard why wal/2")
            .says("doubt")
            .says("leads out");
    }
}

#[test]
fn a_rule_that_covers_a_path_through_a_symlink_is_warned_of() {
    let mnt = TestMount::new();
    mnt.sh("mkdir real; ln -s real wal").ok();
    let said = mnt.try_mount(&rule(UNSHIPPED), &[]).stderr + &mnt.log();
    assert!(
        said.contains("rule rule covers nothing in wal") && said.contains("write real"),
        "{said}"
    );
}

fn take(mnt: &TestMount, glob: &str) -> Run {
    mnt.wg("lease take", &[glob, "--kind", "archive", "--ttl", "1h"])
}

#[test]
fn a_lease_covers_directories_that_match_it_whenever_they_are_made() {
    let mnt = TestMount::guarded("");
    mnt.sh("mkdir wal-1 other; touch wal-1/a other/a").ok();
    take(&mnt, "later").exits(0).says("nothing matches later yet");
    assert_eq!(take(&mnt, "wal-*").exits(0).stderr, "");
    mnt.sh("mkdir -p later/deep wal-2; touch later/deep/a wal-2/a; mv wal-1 moved; rm -r *").ok();
    assert_eq!(mnt.paths("unsafe"), ["later/deep/a", "moved/a", "wal-2/a"]);
    // An entry is a match too.
    assert_eq!(take(&mnt, "other").exits(0).stderr, "");
}

#[test]
fn a_lease_covers_where_its_symlinks_lead() {
    for glob in ["current", "current/", "current/*.log", "cur*", "latest", "{current,x}/1.log"] {
        let mnt = TestMount::guarded("");
        mnt.sh("mkdir real; touch real/1.log other.log; ln -s real current; ln -s $DIR/current/1.log latest").ok();
        assert_eq!(take(&mnt, glob).exits(0).stderr, "", "{glob}");
        mnt.kill_worker();
        mnt.sh("mv real moved; rm moved/1.log other.log").ok();
        assert_eq!(mnt.paths("unsafe"), ["moved/1.log"], "{glob}");
    }
}

#[test]
fn a_lease_says_so_when_a_symlink_leaves_dir() {
    let mnt = TestMount::guarded("");
    mnt.sh("mkdir wal-1 $BASE/away; ln -s $BASE/away wal-2").ok();
    take(&mnt, "wal-2").exits(1).says("wal-2 leads out");
    take(&mnt, "wal-2/*.log").exits(1).says("wal-2 leads out");
    assert_eq!(mnt.wg("lease list", &["--json"]).ok(), "[]");
    take(&mnt, "wal-*").exits(0).says("wal-2 leads out");
}

#[test]
fn a_quarantine_that_is_swapped_for_a_symlink_is_refused() {
    let swaps = [
        ("mv home/bin home/real; ln -s $BASE/victim home/bin", "is a symlink"),
        ("mv home/bin home/real; ln -s $BASE/absent home/bin", "is a symlink"),
        ("mv home real; ln -s $BASE/victim home; chown -h nobody home", "another user's symlink"),
    ];
    for (swap, cause) in swaps {
        let mnt = TestMount::new();
        let policy = format!("[quarantine]\ndir = '{}/home/bin'", mnt.base.display());
        mnt.sh("cd $BASE; mkdir -m 751 home victim").ok();
        mnt.mount(&policy);
        mnt.unmount();
        mnt.sh(&format!("cd $BASE; {swap}")).ok();
        mnt.try_mount(&policy, &[]).exits(1).says(cause);
        mnt.wg("purge", &["--all"]).exits(1).says(cause);
        assert_eq!(mnt.sh("cd $BASE; stat -c %a victim; ls -A victim; not ls absent").ok(), "751");
    }
}

#[test]
fn a_backing_directory_that_is_swapped_for_a_symlink_is_refused() {
    let (mnt, other) = (TestMount::new(), TestMount::guarded(""));
    other.unmount();
    mnt.sh("mkdir $BASE/real").ok();
    mnt.try_mount("", &["--backing", mnt.base.join("real").to_str().unwrap()]).ok();
    mnt.unmount();
    mnt.sh(&format!("cd $BASE; mv real old; ln -s {} real", other.dir.display())).ok();
    mnt.wg("purge", &["--all"]).exits(1).says("is a symlink");
}
