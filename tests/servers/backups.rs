//! Backups that stay on one filesystem, and so leave a guarded directory out.

use crate::operator::manual::commands_under;
use crate::support::*;

const WARNING: &str = "stays on one filesystem";

/// DIR is `$BASE/db/wal`, with a file in it and one beside it.
fn database() -> TestMount {
    let mut mnt = TestMount::new();
    mnt.sh("cd $BASE; mkdir -p db/wal; echo page >db/table; echo commit >db/wal/log").ok();
    mnt.dir = mnt.base.join("db/wal");
    mnt
}

/// Runs it when the kernel has nothing of DIR's in its cache, as on a mount that is idle.
#[track_caller]
fn when_idle(mnt: &TestMount, command: &str) -> String {
    mnt.sh(&format!("touch new; rm new; cd $BASE; rm -rf copy; mkdir copy; {command}; true")).ok()
}

#[test]
fn a_backup_that_leaves_the_directory_out_is_named() {
    let mnt = database();
    let backups = [
        "tar --one-file-system -cf all.tar db; tar -xf all.tar -C copy",
        "rsync -ax db copy",
        "cp -ax $BASE/db copy",
    ];
    let copied = |backup| when_idle(&mnt, &format!("{backup}; find copy -type f | sort"));
    backups.iter().for_each(|it| assert_eq!(copied(it), "copy/db/table\ncopy/db/wal/log"));
    mnt.mount("");
    for (count, backup) in backups.iter().enumerate() {
        assert_eq!(copied(backup), "copy/db/table");
        assert_eq!(mnt.log().matches(WARNING).count(), count + 1, "{backup}");
    }
}

#[test]
fn one_that_the_kernel_answers_from_its_cache_is_found_among_the_processes() {
    let mnt = database();
    mnt.mount("");
    // It waits for a reader of its archive, and so has made no call on the mount.
    let _backup = mnt.start("cd $BASE; mkfifo tape; exec tar --one-file-system -cf tape db");
    wait_for("the warning", || mnt.log().contains(WARNING));
    for command in ["status", "doctor"] {
        mnt.wg(command, &[]).says(WARNING).says("by its own path");
    }
}

#[test]
fn a_whole_backup_and_a_mere_look_get_no_warning() {
    let mnt = database();
    mnt.mount("");
    for backup in [
        "tar -cf all.tar db; tar -xf all.tar -C copy",
        "rsync -a db copy",
        commands_under("runbook.md", "A backup leaves DIR out").trim(),
    ] {
        assert_eq!(when_idle(&mnt, &format!("{backup}; cat copy/db/wal/log")), "commit");
    }
    assert_eq!(mnt.sh("tar -xOf $BASE/copy/db.tar db/wal/log").ok(), "commit");
    let restore = "mkdir copy/wal; cd copy; rsync -ax . ../db/";
    for look in ["ls -l db", "df db/wal", "du -x db", "find db -xdev", "stat db/wal", restore] {
        when_idle(&mnt, look);
    }
    assert!(!mnt.log().contains(WARNING), "{}", mnt.log());
}
