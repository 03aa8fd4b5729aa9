//! What the guard stores grows no faster than the work. The benchmark has the times.

use crate::support::*;

fn number(mnt: &TestMount, script: &str) -> u64 {
    mnt.sh(script).ok().parse().unwrap()
}

#[test]
fn a_deep_tree_takes_a_few_inodes_for_each_of_its_own_and_comes_back_whole() {
    let mnt = TestMount::guarded("");
    let describe = "find t -printf '%p %i %m %U %T@\n' | sort | cksum";
    mnt.sh("(for n in $(seq 40); do mkdir -m 750 t; cd t; mkdir empty; echo $n > file; done)").ok();
    let before = mnt.sh(describe).ok();
    mnt.sh("rm -rf t").ok();
    let entries = mnt.list();
    assert_eq!(entries.len(), 120);
    assert!(number(&mnt, "find .quarantine/routine | wc -l") < 3 * 120);
    mnt.kill_worker();
    assert_eq!(mnt.list(), entries);
    mnt.sh("walguard restore . --all --to $BASE/out").ok();
    assert_eq!(
        number(&mnt, "find $BASE/out/t -perm 750 -o -name empty -o -name file | wc -l"),
        120
    );
    mnt.wg("restore", &["--all"]).ok();
    assert_eq!(mnt.sh(describe).ok(), before);
    assert_eq!(number(&mnt, "find .quarantine/routine -mindepth 1 | wc -l"), 0);
}

#[test]
fn renaming_a_leased_directory_again_and_again_does_not_grow_its_lease() {
    let mnt = TestMount::guarded("");
    mnt.sh("mkdir d0; touch d0/{early,late}").ok();
    mnt.wg("lease take", &["d0", "--kind", "archive", "--ttl", "1h", "--quiet"]).ok();
    mnt.sh("mv d0 d1; rm d1/early; perl -e 'rename qq(d$_), qq(d) . ($_ + 1) or die for 1..999'")
        .ok();
    assert!(number(&mnt, "stat -c %s .quarantine/leases.jsonl") < 300 << 10);
    mnt.kill_worker();
    assert_eq!(
        mnt.wg("lease list", &["--json"]).json()[0]["followed"],
        serde_json::json!(["d1", "d1000"])
    );
    mnt.sh("rm d1000/late").ok();
    mnt.wg("purge", &["--all"]).exits(1).says("d1/early: a lease").says("d1000/late: a lease");
}

#[test]
fn the_quarantines_own_folders_count_towards_its_size() {
    let mnt = TestMount::on_disk(64, "mkfs.ext4 -b 4096", "rw");
    mnt.mount("");
    let counted = || mnt.status()["quarantine"]["allocated"].as_u64().unwrap();
    let real = || {
        number(
            &mnt,
            "find .quarantine/{routine,unsafe} -mindepth 1 -printf '%b\n' | awk '{ n += $1 * 512 } END { print n + 0 }'",
        )
    };
    mnt.lease("d/1");
    mnt.sh("mkdir d; touch d/{1..600}; for n in $(seq 100); do rm d/$n; done; rm -r d; walguard dismiss . --all").ok();
    assert!(real() > 800 << 10);
    assert_eq!(counted(), real());
    mnt.kill_worker();
    wait_for("the next worker's count", || counted() == real());

    mnt.set_policy("[quarantine]\nmax_size = '100KiB'");
    mnt.wg("reload", &[]).ok();
    wait_for("the eviction", || counted() <= 100 << 10);
    assert!(mnt.list().len() > 500 && counted() == real());
}

/// Runs `script`, and returns whether the guard went through a process's descriptors for it.
fn searches(mnt: &TestMount, script: &str) -> bool {
    mnt.arm("holders.search", "EIO");
    mnt.sh(script).ok();
    !mnt.disarm("holders.search")
}

#[test]
fn deleting_open_files_does_not_search_their_holder_for_each() {
    for (mode, needs_a_search) in [("+<", false), ("<", true)] {
        let mnt = TestMount::guarded("");
        mnt.sh("touch {1..200}").ok();
        // When it is told to, it gives the descriptor of one file to another.
        let _holder = mnt.start(&format!(
            r#"exec perl -e 'sub step {{ mkdir "$ENV{{BASE}}/$_[0]";
                    select undef, undef, undef, 0.02 while -e "$ENV{{BASE}}/$_[0]" }}
                open $held[$_], "{mode}", $_ or die for 1..200; step "open";
                close $held[7]; open $held[7], "<", "8" or die; step "swapped"'"#
        ));
        wait_for("the files to be open", || mnt.base.join("open").exists());
        if needs_a_search {
            mnt.sh("rm 100").ok();
        }
        assert!(!searches(&mnt, "rm {1..5} {196..200}"), "{mode}");
        mnt.sh("rmdir $BASE/open").ok();
        wait_for("the swap", || mnt.base.join("swapped").exists());
        mnt.sh("rm 7").ok();
        assert_eq!(mnt.paths("unsafe").len(), 10 + usize::from(needs_a_search));
        assert_eq!(mnt.paths("routine"), ["7"]);
    }
}

/// ZooKeeper's files, in which only a snapshot of 9 MiB shows that `log.1` and `log.81` are obsolete.
fn with_large_snapshot(more_policy: &str) -> TestMount {
    let mnt = TestMount::new();
    let body = [b"ZKSN".to_vec(), vec![0; 9 << 20]].concat();
    let sum = u64::from(simd_adler32::adler32(&&body[..])).to_be_bytes();
    mnt.write("version-2/snapshot.200", [&body, &sum[..], b"\0\0\0\x01/"].concat());
    // The guard reads only the newest ahead of need, and that one is torn.
    for name in ["snapshot.300", "log.1", "log.81", "log.101", "log.201"] {
        mnt.write(format!("version-2/{name}"), "torn");
    }
    let page = format!("on_alarm = ['touch', '{}/paged']", mnt.base.display());
    mnt.mount(&format!("profile = 'zookeeper'\n{page}\n{more_policy}"));
    mnt
}

#[test]
fn a_delete_does_not_wait_for_a_large_file_and_raises_no_alarm_if_that_frees_it() {
    let mnt = with_large_snapshot("");
    mnt.sh("rm version-2/log.{1,81}").ok();
    wait_for("the line in the log", || mnt.log().contains("kept until a large file"));
    wait_for("the answer", || mnt.paths("routine") == ["version-2/log.1", "version-2/log.81"]);
    mnt.wg("check", &[]).ok();
    mnt.assert_no_alarm();
    assert!(!mnt.base.join("paged").exists() && !mnt.log().contains("walguard check"));
}

#[test]
fn the_alarm_comes_once_a_large_file_has_shown_that_the_deleted_one_is_needed() {
    let mnt = with_large_snapshot("");
    mnt.sh("rm version-2/log.101").ok();
    wait_for("the line in the log", || mnt.log().contains("kept until a large file"));
    wait_for("the page", || mnt.base.join("paged").exists());
    assert_eq!(mnt.saved("unsafe", "version-2/log.101"), ["torn"]);
}

#[test]
fn a_delete_that_is_denied_until_a_large_file_has_been_read_succeeds_later() {
    let mnt = with_large_snapshot(
        "[[lease]]\nname = 'strict'\ncovers = '**/log.*'\nneeded_by = 'zookeeper'\non_delete = 'deny'",
    );
    mnt.sh("not rm version-2/log.1").ok();
    wait_for("the answer", || std::fs::remove_file(mnt.path("version-2/log.1")).is_ok());
    mnt.sh("not rm version-2/log.101").ok();
}

#[test]
fn a_deep_path_is_right_after_a_directory_far_above_it_has_been_renamed() {
    let (mnt, below) = (TestMount::guarded(""), "d/".repeat(40));
    mnt.sh(&format!(
        "mkdir -p old/{below}; cd old/{below}; touch 1 2 3; rm 1
         mv $DIR/old $DIR/new; rm 2; mv ../../d ../../e; rm 3"
    ))
    .ok();
    let renamed = format!("new/{}e/d/3", "d/".repeat(38));
    assert_eq!(mnt.paths("routine"), [format!("new/{below}2"), renamed, format!("old/{below}1")]);
}

/// Runs Perl at each level of a chain of directories with the longest names, which it may make.
fn in_each_level(mnt: &TestMount, levels: u64, step: &str) {
    let script = format!("$name = q(n) x 255; for (1..{levels}) {{ {step}; chdir $name or die }}");
    mnt.sh(&format!("perl -e '{script}'")).ok();
}

fn with_long_paths(levels: u64) -> TestMount {
    let mnt = TestMount::new();
    in_each_level(&mnt, levels, "symlink $_, q(link) and mkdir $name or die");
    mnt.mount("");
    mnt
}

#[test]
fn a_deep_tree_with_long_names_costs_little_memory_and_journal() {
    const LEVELS: u64 = 300;
    let mnt = with_long_paths(LEVELS);
    let status = format!("/proc/{}/status", mnt.worker_pid());
    let heap = || number(&mnt, &format!("awk '/RssAnon/ {{ print $2 * 1024 }}' {status}"));
    let before = heap();
    mnt.sh("rm -rf n* link").ok();
    assert_eq!(mnt.status()["quarantine"]["entries"], 2 * LEVELS);
    // Whole paths would take 23 MB in each.
    assert!(heap().saturating_sub(before) < 16 << 20, "from {before} to {}", heap());
    assert!(number(&mnt, "cat .quarantine/journal/*.jsonl | wc -c") < 2 * LEVELS * 2048);
}

#[test]
fn paths_that_are_too_long_for_the_journal_are_listed_and_restored_whole() {
    let mnt = with_long_paths(24);
    mnt.sh("rm -rf n* link").ok();
    let entries = mnt.list();
    assert_eq!(mnt.paths("routine").iter().map(String::len).max(), Some(24 * 256 - 1));
    mnt.kill_worker();
    assert_eq!(mnt.list(), entries);
    mnt.wg("restore", &["--all"]).ok();
    in_each_level(&mnt, 24, "readlink(q(link)) == $_ or die");
}
