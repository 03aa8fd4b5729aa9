//! `except_by_writer`: only the program that writes a file may delete it.

use crate::support::*;

const POLICY: &str = "profile = 'any-daemon'";
/// Two programs, each of which runs a line of Perl.
const PROGRAMS: &str = r#"
    for name in daemon-1.0 daemon-1.1 other; do [ -e $BASE/$name ] || cp /usr/bin/perl $BASE/$name; done
    as() { $BASE/$1 -e 'sub put { open my $f, ">>", $_ or die for @_; return } ' -e "$2"; }"#;

fn sh(mnt: &TestMount, script: &str) {
    mnt.sh(&format!("{PROGRAMS}\n{script}")).ok();
}

#[test]
fn only_its_writer_may_delete_cut_or_move_a_file() {
    let mnt = TestMount::guarded(POLICY);
    sh(
        &mnt,
        r#"as daemon-1.0 'for (1..9) { open my $f, ">", $_; print $f "data" }'; as other 'put "own"'
        as daemon-1.0 'unlink 1; rename 2, "2.old"; truncate 3, 0'; as other 'unlink "own"'"#,
    );
    mnt.assert_no_alarm();
    sh(&mnt, "rm 4; mv 5 5.old; gzip 6; : >7; as other 'unlink 8'");
    assert_eq!(mnt.paths("unsafe"), ["4", "5", "6", "7", "8"]);
    mnt.sh("walguard why 9")
        .says("only the program that writes it may delete it, which is daemon-1.0");
}

#[test]
fn the_writer_is_remembered_over_a_new_worker_a_remount_and_an_upgrade() {
    let mnt = TestMount::guarded(POLICY);
    sh(&mnt, "as daemon-1.0 'put 1..4'; as other 'put 5'");
    mnt.kill_worker();
    sh(&mnt, "as daemon-1.0 'unlink 1'; as other 'unlink 2'");
    mnt.unmount();
    mnt.mount(POLICY);
    sh(&mnt, "as daemon-1.1 'unlink 3'; as other 'unlink 4'");
    assert_eq!(mnt.paths("unsafe"), ["2", "4"]);
}

#[test]
fn for_an_older_or_a_copied_file_those_who_write_near_it_stand_in_but_no_tool() {
    let mnt = TestMount::new();
    mnt.sh("mkdir wal blocks; echo data | tee wal/{1,2,3,4} blocks/1").ok();
    mnt.mount(POLICY);
    sh(
        &mnt,
        r#"as daemon-1.0 'unlink "wal/1"; put "wal/9"'; cp wal/2 wal/copy
        as daemon-1.0 'unlink "wal/2", "wal/copy", "blocks/1"'; gzip wal/3; as other 'put "top"; unlink "wal/4"'"#,
    );
    wait_for("the first alarm to settle", || mnt.log().contains("the alarm for wal/1 has settled"));
    assert_eq!(mnt.paths("unsafe"), ["wal/3", "wal/4"]);
}

#[test]
fn a_daemon_clears_its_own_scratch_file_after_a_crash_with_no_alarm() {
    for (policy, alarms) in [("", 1), (POLICY, 0)] {
        let mnt = TestMount::guarded(policy);
        sh(
            &mnt,
            r#"not as daemon-1.0 'open F, ">scratch"; kill 9, $$'; as daemon-1.0 'unlink "scratch"'"#,
        );
        assert_eq!(mnt.paths("unsafe").len(), alarms);
    }
}

#[test]
fn a_directory_that_a_stranger_moves_aside_pages_and_is_moved_back_once() {
    let mnt = TestMount::new();
    let paged = mnt.base.join("paged");
    mnt.mount(&format!(
        "{POLICY}\non_alarm = ['tee', '{}']\n[start]\nwhen = 'LOCK'\nmove_back = 'wal'",
        paged.display()
    ));
    sh(
        &mnt,
        r#"mkdir wal; as daemon-1.0 'put "wal/1", "LOCK"'; mv wal wal.old; not walguard check ."#,
    );
    wait_for("on_alarm", || {
        std::fs::read_to_string(&paged).is_ok_and(|it| it.contains(r#""event":"move""#))
    });
    sh(&mnt, r#"as daemon-1.0 'put "LOCK"; -e "wal/1" or die'; walguard check ."#);
    sh(
        &mnt,
        r#"mv wal wal.old; as daemon-1.0 'put "LOCK"; -e "wal" and die'; not walguard check ."#,
    );
    assert!(mnt.log().contains("moved again after it was healed"));
}
