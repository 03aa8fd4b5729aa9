//! Whatever happens to the guard's own files, calls go on, a new worker comes up, nothing that was
//! protected is set free, and `check` and `doctor` say so.

use std::fs;
use std::process::Command;

use rustix::process::Signal;

use crate::support::*;

/// The files that a guard can write again byte for byte.
const COPIED: [&str; 5] = ["format", "guards", "mount.json", "policy.toml", "leases.jsonl"];
/// Those that it goes on writing by itself, or that it has no copy of.
const OTHERS: [&str; 4] = ["history.json", "journal/alarms.jsonl", "restores/*", "lock"];
const FOLDERS: [&str; 6] = ["unsafe", "routine", "staging", "journal", "restores", "reserve"];

/// What can happen to the file `$F`.
const GARBLED: &str = "printf X | dd of=$F conv=notrunc status=none";
const ZEROED: &str = "head -c $(stat -c %s $F) /dev/zero | dd of=$F conv=notrunc status=none";
const EMPTIED: &str = ": > $F";
const GONE: &str = "rm $F";

/// A guard with a profile, a rule, a taken lease and a receipt, whose quarantine is beside DIR.
struct Scene(TestMount);

impl Scene {
    fn new() -> Self {
        let scene = Self(TestMount::on_disk(64, "mkfs.ext4", "rw"));
        scene.mount();
        scene.0.lease("*.taken");
        scene.assert_protects();
        let history = scene.0.base.join("disk/q/history.json");
        wait_for("the history to be saved", || history.exists());
        scene
    }

    fn mount(&self) {
        let rule = "[[lease]]\nname = 'ruled'\ncovers = '*.ruled'";
        let policy = format!("quarantine.dir = '{}/disk/q'\n{rule}", self.0.base.display());
        self.0.try_mount(&policy, &["--profile", "hbase"]).ok();
    }

    /// Runs a script in the real quarantine, and never in DIR.
    #[track_caller]
    fn in_quarantine(&self, script: &str) -> String {
        let mut bash = Command::new("bash");
        run(bash.args(["-ec", script]).current_dir(self.0.base.join("disk/q"))).ok()
    }

    #[track_caller]
    fn damage(&self, file: &str, how: &str) {
        self.in_quarantine(&format!("for F in {file}; do {how}; done"));
    }

    /// The worker gets no chance to mend what `script` does in the quarantine before this signal.
    #[track_caller]
    fn behind_its_back(&self, script: &str, then: Signal) {
        let worker = self.0.worker_pid();
        signal(worker, Signal::STOP);
        let is_stopped = |task: fs::DirEntry| {
            fs::read_to_string(task.path().join("stat")).map_or(true, |it| it.contains(") T "))
        };
        let tasks = || fs::read_dir(format!("/proc/{worker}/task")).unwrap().flatten();
        wait_for("the worker to stop", || tasks().all(is_stopped));
        self.in_quarantine(script);
        signal(worker, then);
    }

    #[track_caller]
    fn assert_protects(&self) {
        self.0.sh("for name in a.taken a.ruled; do echo x >> $name; rm $name; done").ok();
        assert_eq!(self.0.paths("unsafe"), ["a.ruled", "a.taken"]);
        self.0.wg("restore", &["a.taken", "a.ruled", "--force"]).ok();
    }

    /// Waits until `check` names the file, and returns how it ended.
    #[track_caller]
    fn reported(&self, file: &str) -> Run {
        let name = format!("/q/{}", file.trim_end_matches('*'));
        wait_for(&format!("a report of {file}"), || self.0.wg("check", &[]).stdout.contains(&name));
        assert!(self.0.wg("doctor", &[]).stdout.contains(&name));
        self.0.wg("check", &[])
    }

    #[track_caller]
    fn assert_no_report(&self) {
        wait_for("the reports to end", || self.0.wg("check", &[]).stdout == "no unsafe entries\n");
    }
}

fn each_file_outlives_a_worker(how: &str) {
    let scene = Scene::new();
    for file in COPIED.into_iter().chain(OTHERS) {
        let sum = || scene.in_quarantine(&format!("cksum {file}"));
        let before = sum();
        scene.behind_its_back(&format!("for F in {file}; do {how}; done"), Signal::KILL);
        scene.assert_protects();
        assert_eq!(scene.0.status()["profile"], "hbase", "{file}");
        if COPIED.contains(&file) {
            scene.reported(file).exits(0).says("written again from memory");
            assert_eq!(sum(), before);
        }
    }
    scene.0.wg("upgrade", &[]).ok();
    scene.0.unmount();
    scene.mount();
    scene.assert_protects();
}

#[test]
fn a_garbled_file_outlives_a_worker() {
    each_file_outlives_a_worker(GARBLED);
}

#[test]
fn a_zeroed_file_outlives_a_worker() {
    each_file_outlives_a_worker(ZEROED);
}

#[test]
fn an_emptied_file_outlives_a_worker() {
    each_file_outlives_a_worker(EMPTIED);
}

#[test]
fn a_removed_file_outlives_a_worker() {
    each_file_outlives_a_worker(GONE);
}

#[test]
fn what_cannot_be_written_fails_check_until_it_can_and_keeps_no_worker_down() {
    let scene = Scene::new();
    let all = [&COPIED[..], &FOLDERS, &["history.json"]].concat();
    scene.damage(&format!("{} journal/*", all.join(" ")), "chattr +i $F");
    scene.0.kill_worker();
    scene.0.sh("echo x >> a.taken; not rm a.taken; echo x > free; rm free; test -e a.taken").ok();
    for file in &all {
        scene.reported(file).exits(1).says(&format!("/q/{file} cannot be written"));
    }
    scene.0.wg("check", &["--heal"]).exits(0);
    scene.damage(&format!("{} journal/*", all.join(" ")), "chattr -i $F");
    scene.assert_protects();
    scene.assert_no_report();
}

#[test]
fn removed_folders_are_made_again_for_the_next_call() {
    let scene = Scene::new();
    scene.behind_its_back(&format!("rm -r {}", FOLDERS.join(" ")), Signal::CONT);
    scene.0.sh("echo x > free; rm free; echo x > cut.taken; : > cut.taken").ok();
    assert_eq!(scene.0.saved("routine", "free"), ["x\n"]);
    assert_eq!(scene.0.saved("unsafe", "cut.taken"), ["x\n"]);
    scene.0.wg("restore", &["cut.taken", "--replace", "--force"]).ok();
    for folder in ["unsafe", "routine", "journal", "restores", "reserve"] {
        scene.reported(folder).exits(0);
    }
    // The journal was still open, so its records are back.
    wait_for("the journal", || scene.0.wg("log", &[]).stdout.contains("*.taken taken"));
}

#[test]
fn an_incident_that_has_lost_an_entry_is_not_healed_by_half() {
    let scene = Scene::new();
    scene.0.sh("touch b.taken; rm a.taken b.taken").ok();
    scene.behind_its_back("rm unsafe/*/b.taken", Signal::CONT);
    scene.0.wg("check", &["--heal"]).says("has lost 1 entry").says("b.taken");
    assert_eq!(scene.0.paths("unsafe"), ["a.taken"]);
    assert!(!scene.0.path("a.taken").exists());
}

#[test]
fn a_removed_quarantine_is_made_again_and_its_lost_alarms_are_reported() {
    for then in [Signal::CONT, Signal::KILL] {
        let scene = Scene::new();
        scene.0.sh("echo x > lost.taken; rm lost.taken").ok();
        scene.behind_its_back("rm -r $PWD", then);
        scene.reported("leases.jsonl");
        // Only the worker had the index.
        if then == Signal::CONT {
            wait_for("the loss", || scene.0.wg("check", &[]).stdout.contains("has lost 1 entry"));
            scene.0.wg("check", &[]).exits(1).says("--damage");
        }
        scene.0.wg("dismiss", &["--damage"]).ok();
        scene.0.wg("check", &[]).exits(0);
        scene.0.kill_worker();
        scene.assert_protects();
        wait_for("the lock", || scene.in_quarantine("flock -n lock true || echo held") == "held");
        scene.0.unmount();
        scene.mount();
        scene.assert_protects();
    }
}

#[test]
fn damage_to_the_journal_or_a_receipt_is_named_and_fails_nothing() {
    let scene = Scene::new();
    scene.behind_its_back(
        &format!("for F in journal/al* restores/*; do {GARBLED}; done"),
        Signal::CONT,
    );
    scene.reported("journal/alarms.jsonl").exits(0);
    scene.reported("restores/*").exits(0).says("cannot be undone");
    scene.0.wg("log", &[]).exits(0).says("*.taken taken");
    scene.damage("restores/*", GONE);
    scene.0.wg("dismiss", &["--damage"]).ok();
    scene.assert_no_report();
}

#[test]
fn a_note_on_an_alarm_is_written_again() {
    let scene = Scene::new();
    scene.0.sh("touch {a,b}.ruled; rm {a,b}.ruled; walguard purge . a.ruled --force").ok();
    let note = scene.in_quarantine("ls notes/*+missing -d");
    scene.behind_its_back("rm -r notes", Signal::KILL);
    scene.reported("notes");
    let has_note = || scene.in_quarantine(&format!("readlink {note} || true")) == "a.ruled";
    wait_for("the note", has_note);
}

#[test]
fn leases_that_nobody_remembers_keep_everything_until_an_operator_ends_that() {
    for how in [GARBLED, ZEROED, EMPTIED, GONE] {
        let scene = Scene::new();
        scene.0.lease("*.second");
        scene.0.unmount();
        scene.damage("leases.jsonl", how);
        scene.reported("leases.jsonl").exits(1);
        scene.mount();
        scene.0.sh("echo x > b.taken; rm b.taken; not walguard purge . b.taken").ok();
        scene.0.kill_worker();
        scene.0.wg("check", &["--heal"]).exits(0);
        assert_eq!(scene.0.wg("lease list", &[]).ok().contains("*.second"), how == GARBLED);
        scene.0.unmount();
        scene.mount();
        scene.reported("leases.jsonl").exits(1).says("--damage");
        assert_eq!(scene.0.saved("routine", "b.taken"), ["x\n"]);
        scene.0.wg("dismiss", &["--damage"]).ok();
        scene.assert_no_report();
        scene.0.wg("purge", &["b.taken"]).ok();
    }
}

#[test]
fn with_nothing_mounted_damage_is_named_and_the_next_mount_has_the_same_policy() {
    let scene = Scene::new();
    for how in [GARBLED, ZEROED, EMPTIED, GONE] {
        scene.0.unmount();
        let policy = scene.in_quarantine("cat policy.toml");
        scene.damage("format", how);
        scene.damage("policy.toml", &how.replace("printf X", "printf '['"));
        scene.reported("format").exits(0).says("policy.toml");
        scene.0.wg("mount", &["--log", scene.0.base.join("guard.log").to_str().unwrap()]).ok();
        assert_eq!(scene.in_quarantine("cat format policy.toml"), format!("1\n{policy}"));
    }
    scene.0.unmount();
    scene.damage("history.json", ZEROED);
    scene.reported("history.json").exits(0);
    scene.0.wg("dismiss", &["--damage"]).ok();
    scene.assert_no_report();
    scene.damage("mount.json", EMPTIED);
    scene.0.wg("check", &[]).exits(1).says("mount.json is damaged");
    scene.0.wg("mount", &[]).exits(1).says("mount again with --policy");
    scene.mount();
    scene.assert_protects();
}

#[test]
fn a_host_of_a_cluster_gets_a_new_worker_whatever_is_left_of_its_files() {
    let hosts = Hosts::guarded(1, "");
    let (mnt, damage) = (&hosts[0], |script: &str| hosts.shared.sh(script).ok());
    mnt.lease("*.taken");
    damage(
        "cd .quarantine; truncate -s 0 format cluster.json hosts/h0/{mount.json,policy.toml,leases-*}",
    );
    mnt.kill_worker();
    hosts.await_agreement();
    mnt.sh("echo x > a.taken; rm a.taken").ok();
    assert_eq!(mnt.paths("unsafe"), ["a.taken"]);
    wait_for("the format", || hosts.shared.read(".quarantine/format") == "2\n");
    mnt.wg("dismiss", &["--unsafe"]).ok();
    for gone in [".quarantine/hosts/h0", ".quarantine"] {
        // The guard may put something there meanwhile.
        damage(&format!("until rm -rf {gone}; do :; done"));
        mnt.kill_worker();
        // A cluster deletes nothing that it cannot save, and must not make that look like a success.
        mnt.sh("echo commit >> log; sync log; echo x > free; ! rm -f free || not test -e free")
            .ok();
        let names_it = || mnt.wg("check", &[]).stdout.contains(&format!("{gone} "));
        wait_for("the report", names_it);
        mnt.wg("check", &[]).exits(1);
    }
}

/// A guard whose log is on a disk of its own.
struct LogDisk(TestMount);

impl LogDisk {
    fn new() -> Self {
        let mut mnt = TestMount::on_disk(16, "mkfs.ext4", "rw");
        mnt.dir = mnt.base.join("data");
        let alarms = mnt.base.join("alarms");
        mnt.set_policy(&format!(
            "on_alarm = ['sh', '-c', 'echo told; cat >> {}']",
            alarms.display()
        ));
        mnt.sh("cd $BASE; walguard mount $DIR --policy policy.toml --log disk/guard.log").ok();
        mnt.lease("*");
        Self(mnt)
    }

    fn thaw(&self) {
        run(Command::new("fsfreeze").arg("--unfreeze").arg(self.0.base.join("disk")));
    }

    #[track_caller]
    fn await_line(&self, words: &str) {
        let log = || fs::read_to_string(self.0.base.join("disk/guard.log")).unwrap_or_default();
        wait_for(words, || log().contains(words));
    }
}

impl Drop for LogDisk {
    fn drop(&mut self) {
        self.thaw();
    }
}

#[test]
fn a_frozen_log_holds_up_no_call_and_no_new_worker() {
    let disk = LogDisk::new();
    let mnt = &disk.0;
    mnt.sh("fsfreeze --freeze $BASE/disk; touch first; rm first").ok();
    for command in ["status", "check", "doctor"] {
        let said = mnt.wg(command, &[]).stdout;
        assert!(
            said.contains("guard.log is stalled") && !said.contains("the disk under"),
            "{said}"
        );
    }
    let alarms = || fs::read_to_string(mnt.base.join("alarms")).unwrap_or_default();
    wait_for("on_alarm", || alarms().contains("first"));
    mnt.kill_worker();
    mnt.sh("touch second; rm second; walguard upgrade .; touch third; rm third").ok();
    assert_eq!(mnt.paths("unsafe"), ["first", "second", "third"]);
    disk.thaw();
    disk.await_line("third");
    wait_for("the report to end", || !mnt.wg("status", &[]).stdout.contains("stalled"));
}

#[test]
fn a_log_that_is_removed_is_made_again_and_lines_that_are_lost_are_counted() {
    let disk = LogDisk::new();
    let mnt = &disk.0;
    mnt.sh("rm $BASE/disk/guard.log; touch first; rm first").ok();
    disk.await_line("first");
    mnt.sh("cd $BASE/disk; rm guard.log; chattr +i .; touch $DIR/second; rm $DIR/second").ok();
    wait_for("the report", || mnt.wg("status", &[]).stdout.contains("guard.log cannot be written"));
    mnt.sh("chattr -i $BASE/disk; touch third; rm third").ok();
    disk.await_line("third");
    wait_for("the count", || mnt.wg("doctor", &[]).stdout.contains("works again, but"));
}
