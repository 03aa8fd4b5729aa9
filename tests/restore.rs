//! Quarantine gives back exactly what went in, and to nobody who could not have it before.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;

use crate::support::*;

const TREE: &str = r#"
    mkdir -p t/a/b/c t/empty t/a/also-empty; echo one > t/a/one; echo two > t/a/b/c/two; ln t/a/one t/hard
    ln -s a/one t/link; ln -s /nowhere t/a/dangling; mkfifo t/a/fifo; mknod t/null c 1 3
    chown -hR daemon:mail t/a; chmod 2750 t/a; chmod 1777 t/empty; chmod 400 t/a/b/c/two; chmod 500 t/a/b
    setfattr -n user.note -v file t/a/one; setfattr -n user.note -v dir t/a/b; setfacl -d -m u:nobody:r t/empty
    find t -depth -exec touch -h -d '2020-02-03 04:05:06.789' {} +"#;

fn snapshot(mnt: &TestMount) -> String {
    mnt.sh("find t | sort | xargs stat --cached=never -c '%N %i %A %U %G %h %y %t,%T'
            find t | sort | xargs getfattr -h -d -m -; cat t/a/one t/a/b/c/two")
        .ok()
}

#[test]
fn restoring_an_incident_gives_back_the_same_tree_mounted_or_not() {
    for unmount_first in [false, true] {
        let mnt = TestMount::guarded("");
        mnt.sh(TREE).ok();
        let before = snapshot(&mnt);
        assert!(before.contains("user.note=\"dir\"") && before.contains("posix_acl_default"));
        assert_eq!(mnt.sh("rm -rf t; ls -A").ok(), "");
        let entries = mnt.list();
        if unmount_first {
            mnt.unmount();
            assert_eq!(mnt.list(), entries);
        }
        assert_eq!(entries.len(), 13);
        mnt.wg("restore", &["--incident", entries[0]["incident"].as_str().unwrap()]).ok();
        assert_eq!(snapshot(&mnt), before);
        assert_eq!(mnt.sh("find .quarantine/routine -mindepth 1").ok(), "");
    }
}

#[test]
fn one_file_comes_back_with_its_parents() {
    let mnt = TestMount::guarded("");
    mnt.sh(TREE).ok();
    let parents = "stat -c '%n %A %U %G' t t/a t/a/b t/a/b/c; getfattr -d t/a/b";
    let before = mnt.sh(parents).ok();
    // The directories themselves do not go to quarantine here.
    mnt.sh("rm t/a/b/c/two; mv t elsewhere").ok();
    mnt.wg("restore", &["**/two"]).ok();
    assert_eq!((mnt.sh(parents).ok(), mnt.read("t/a/b/c/two")), (before, "two\n".into()));
}

#[test]
fn a_restore_never_overwrites() {
    let mnt = TestMount::guarded("");
    mnt.sh("echo old > f; rm f; echo new > f").ok();
    mnt.wg("restore", &["f"]).exits(1).says("exists already").says("--replace");
    mnt.wg("restore", &["f", "--replace", "--dry-run"]).exits(0).says("would restore f");
    assert_eq!(mnt.read("f"), "new\n");
    let incident = mnt.list()[0]["incident"].clone();

    mnt.wg("restore", &["f", "--replace"]).ok();
    let [displaced] = &mnt.list()[..] else { panic!("one entry should be left") };
    assert_eq!((mnt.read("f"), mnt.stored(displaced)), ("old\n".into(), b"new\n".into()));
    assert_eq!((&displaced["verdict"], &displaced["incident"]), (&"routine".into(), &incident));
    mnt.wg("restore", &[]).exits(2).says("say what to restore");
    mnt.wg("restore", &["nothing*"]).exits(1).says("nothing to restore");
}

#[test]
fn a_path_deleted_many_times_keeps_every_version() {
    let mnt = TestMount::guarded("");
    for version in ["1", "2", "3"] {
        mnt.write("x", version);
        fs::remove_file(mnt.path("x")).unwrap();
    }
    mnt.write("x/y", "below");
    fs::remove_dir_all(mnt.path("x")).unwrap();
    let entries = mnt.list();
    let contents: Vec<_> = entries[..4].iter().map(|entry| mnt.stored(entry)).collect();
    assert_eq!(contents, [&b"1"[..], b"2", b"3", b"below"]);
    mnt.wg("restore", &["--id", entries[1]["id"].as_str().unwrap()]).ok();
    assert_eq!(mnt.read("x"), "2");
}

#[test]
fn restoring_elsewhere_copies_and_leaves_the_entry() {
    let mnt = TestMount::guarded("");
    mnt.sh(TREE).ok();
    let describe = "find t | sort | xargs stat -c '%N %A %U %G %y'; cat t/a/one";
    let before = mnt.sh(describe).ok();
    mnt.sh("rm -rf t; walguard restore $DIR --all --to $BASE/out").ok();
    assert_eq!(mnt.sh(&format!("cd $BASE/out; {describe}")).ok(), before);
    assert_eq!(mnt.list().len(), 13);
    mnt.sh("walguard restore $DIR t/hard --to $BASE/out").exits(1).says("exists already");
}

#[test]
fn the_quarantine_is_unlisted_read_only_and_no_more_open_than_the_files_were() {
    let mnt = TestMount::guarded("");
    mnt.sh("mkdir -m 700 private; mkdir public; echo s > private/f; echo s > secret; chmod 600 secret; echo p > public/f").ok();
    mnt.write("public/later", "s");
    mnt.sh("chown nobody private/f public/{f,later}").ok();
    // One incident, during which a directory is closed to others.
    ["private/f", "secret", "public/f"]
        .iter()
        .for_each(|name| fs::remove_file(mnt.path(name)).unwrap());
    mnt.sh("chmod 700 public").ok();
    fs::remove_file(mnt.path("public/later")).unwrap();
    assert_eq!(mnt.sh("ls -A").ok(), "private\npublic");
    for entry in mnt.list() {
        let stored = entry["stored"].as_str().unwrap();
        let read = run(as_user("nobody", "cat").arg(mnt.path(stored)));
        assert_eq!(read.code == 0, entry["path"] == "public/f", "{read:?}");
        run(as_user("daemon", "cat").arg(mnt.path(stored))).exits(1).says("Permission denied");
        for change in [
            "rm $F",
            "echo x >> $F",
            "chmod 777 $F",
            "mv $F out",
            "ln $F out",
            "touch $F.new",
            "rmdir .quarantine",
        ] {
            mnt.sh(&format!("F={stored}; {change}")).exits(1).says("Read-only file system");
        }
    }
    run(as_user("nobody", "ls").arg(mnt.path(".quarantine/journal"))).exits(2);
}

#[test]
fn with_nothing_mounted_only_root_and_dirs_owner_enter_the_quarantine() {
    let mnt = TestMount::new();
    mnt.sh("echo s > f; chown nobody . f; chmod 755 .").ok();
    mnt.mount("");
    mnt.sh("rm f").ok();
    let stored = mnt.path(mnt.list()[0]["stored"].as_str().unwrap());
    let reads =
        || ["nobody", "daemon"].map(|user| run(as_user(user, "cat").arg(&stored)).code == 0);
    assert_eq!(reads(), [true, false]);
    mnt.unmount();
    assert_eq!(reads(), [true, false]);
    run(as_user("nobody", "touch").arg(mnt.path(".quarantine/planted"))).exits(1);
    // The manual's recipe, which copies the folder's permissions to DIR.
    let copied = mnt.sh("cp -an .quarantine/routine/*/. .; stat -c '%A %U' . f");
    assert_eq!(copied.ok(), "drwxr-xr-x nobody\n-rw-r--r-- nobody");
}

#[test]
fn root_follows_no_symlink_that_a_user_planted() {
    let mnt = TestMount::guarded("");
    mnt.sh("mkdir $BASE/victim d; echo precious > $BASE/victim/g; echo mine | tee d/f > d/g; rm -r d; ln -s $BASE/victim d").ok();
    mnt.wg("restore", &["d/*", "--replace"]).exits(1).says("symlink is never followed");
    mnt.sh("rm d; ln -s $BASE/victim/g link; rm link; walguard purge $DIR --all").ok();
    mnt.unmount();
    mnt.sh("rm -r .quarantine; ln -s $BASE/victim .quarantine").ok();
    mnt.try_mount("", &[]).exits(1).says("move what has it away");
    assert_eq!(mnt.sh("cd $BASE/victim; ls -A; cat g").ok(), "g\nprecious");
}

#[test]
fn any_name_goes_through_and_stays_inert_text() {
    let long = [b'n'; 255];
    let names: [&[u8]; 8] = [
        b"two words",
        b"line\nbreak",
        b"\x1b[31mred\x07",
        &long,
        b"caf\xe9\xff",
        b"$(touch pwned)'`\"",
        b"-rf [*",
        "\u{9b}\u{202e}".as_bytes(),
    ];
    let mut mnt = TestMount::new();
    mnt.dir = mnt.base.join("it's $(a) dir");
    fs::create_dir(&mnt.dir).unwrap();
    mnt.mount("");
    mnt.lease("**");
    for name in names.map(OsStr::from_bytes) {
        mnt.write(std::path::Path::new(name).join(name), name.as_bytes());
        run(std::process::Command::new("rm").arg("-r").arg(mnt.path(name))).ok();
    }
    let outputs =
        [("list", None), ("list", Some("--json")), ("check", None), ("check", Some("--json"))];
    let mut texts: Vec<String> =
        outputs.iter().map(|(command, flag)| mnt.wg(command, flag.as_slice()).stdout).collect();
    texts.extend([
        mnt.wg("restore", &["--all", "--dry-run"]).ok(),
        mnt.log(),
        mnt.read(".quarantine/journal/alarms.jsonl"),
    ]);
    for text in texts {
        assert!(!text.contains(|c: char| (c.is_control() && c != '\n') || "\u{202e}\u{fffd}".contains(c)), "{text:?}");
        assert!(!text.lines().any(|line| line.starts_with("break")), "{text}");
    }
    assert!(mnt.paths("unsafe").contains(&"line\nbreak/line\nbreak".to_owned()));

    let log = mnt.log();
    let check = log.lines().find_map(|line| line.split("; run `").nth(1)?.strip_suffix('`'));
    mnt.sh(check.unwrap()).exits(1).says("8 unsafe entries");
    mnt.restore_as_check_says();
    for name in names.map(OsStr::from_bytes) {
        assert_eq!(fs::read(mnt.path(name).join(name)).unwrap(), name.as_bytes());
    }
    assert_eq!(fs::read_dir(&mnt.dir).unwrap().count(), names.len());
}

#[test]
fn a_quarantine_elsewhere_leaves_no_stranger_in_the_directory() {
    let mnt = TestMount::new();
    let policy = format!("[quarantine]\ndir = '{}/bin'", mnt.base.display());
    mnt.mount(&policy);
    mnt.sh("echo x > f; rm f").ok();
    assert_eq!(mnt.stored(&mnt.list()[0]), b"x\n");
    mnt.unmount();
    assert_eq!((mnt.sh("ls -A").ok(), mnt.stored(&mnt.list()[0])), (String::new(), b"x\n".into()));
    mnt.try_mount("", &[]).exits(1).says("move it first");
    mnt.sh("mv -T $BASE/bin .quarantine").ok();
    mnt.mount("");
    mnt.wg("restore", &["--all"]).ok();
    assert_eq!(mnt.read("f"), "x\n");
}

#[test]
fn the_directorys_owner_gains_nothing_of_roots() {
    let mnt = TestMount::guarded("");
    let binary = mnt.install_binary();
    let as_owner = |script: &str| {
        run(as_user("nobody", "bash").args(["-ec", script]).env("W", &binary).current_dir(&mnt.dir))
    };
    mnt.sh("chown nobody .; mkdir -m 700 s t; echo secret | tee s/f > t/g; rm t/g").ok();
    as_owner("mkdir x; rmdir x; mv s x; $W restore . x --replace").exits(1).says("only root");
    as_owner("mv t u; mkdir t; $W restore . t/g").exits(1).says("only root");
    as_owner("cat x/f || cat t/g").exits(1);

    // A pointer to someone else's quarantine, and a second name for the saved policy.
    mnt.unmount();
    let other = TestMount::new();
    other.sh("chown nobody .").ok();
    let plant =
        format!("setfattr -n user.walguard.quarantine -v {}/.quarantine .", mnt.dir.display());
    other.sh(&plant).ok();
    assert!(other.list().is_empty());
    other.sh("mkdir -p .quarantine/{unsafe,routine}; install -m 600 -o nobody /dev/null mine; ln mine .quarantine/policy.toml").ok();
    other.mount("");
    other.write("mine", "mode = 'observe'");
    other.kill_worker();
    assert_eq!(other.status()["mode"], "enforce");
}
