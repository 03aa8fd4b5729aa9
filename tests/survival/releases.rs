//! What a released binary has stored, or is still serving, is taken over by today's.

use std::collections::BTreeSet;
use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::*;

/// The latest release. `formats.rs` opens what the one before stored, which saves building it.
const RELEASES: &[&str] = &["f91f96165a9091f6ee8ee8f4cf50f757c169dcdc"];

const CHECKOUT: &str = env!("CARGO_MANIFEST_DIR");
const BUILD_PATIENCE: Duration = Duration::from_secs(1800);

/// The binary of each release that this checkout has the history of.
fn releases() -> impl Iterator<Item = PathBuf> {
    RELEASES.iter().filter_map(|commit| {
        let found = run(Command::new("git").args(["-C", CHECKOUT, "cat-file", "-t", commit]));
        if found.code != 0 {
            let (test, git) = (std::thread::current(), found.stderr.trim());
            // Unlike `eprintln!`, this shows even though the test passes.
            let _ = writeln!(
                std::io::stderr(),
                "\nWARNING: COULD NOT RUN {}: it needs a full clone, with commit {commit} ({git})",
                test.name().unwrap_or_default()
            );
            return None;
        }
        let cache = Path::new(env!("CARGO_TARGET_TMPDIR")).join("releases");
        let mut build = Command::new(format!("{CHECKOUT}/tests/survival/build-release"));
        build.arg(commit).arg(&cache).arg(Path::new(WALGUARD).parent().unwrap());
        run_within(BUILD_PATIENCE, &mut build).ok();
        Some(cache.join(commit).join("walguard"))
    })
}

/// Every file holds its own first path. Those in `kept` are under a plain lease.
const FILES: &str = r#"
    mkdir -p kept loose/tree/empty backup first/inner
    for f in {kept,loose}/{unlink,replace,truncate,punch,displace} kept/{rename,dismiss,stays} $'kept/\xff' \
             loose/tree/leaf backup/{gone,stays} first/inner/{gone,stays}; do
        echo "$f" > "$f"
    done
    mkdir pinned; chmod 750 pinned loose/tree; chown 1:2 loose/tree/leaf"#;

const DELETES: &str = r#"
    walguard lease take . kept --kind recovery --ttl 1h
    walguard lease take . 'backup/*' --kind archive --ttl 2h --quiet --holder backup
    walguard lease take . 'first/inner/*' --kind archive --ttl 3h
    walguard lease release . $(walguard lease take . 'loose/*' --kind archive --ttl 1h)
    mv first second; mv second/inner second/renamed; mv second third
    for d in kept loose; do
        rm $d/unlink
        echo new > $d/new; mv $d/new $d/replace
        truncate -s 0 $d/truncate
        fallocate --punch-hole --length 4096 $d/punch
        rm $d/displace; echo intruder > $d/displace; walguard restore . $d/displace --replace
    done
    mv kept/rename loose/recycled; echo over 1<> loose/recycled
    rm kept/dismiss $'kept/\xff' backup/gone third/renamed/gone
    walguard dismiss . kept/dismiss
    rm -r loose/tree; rmdir pinned"#;

/// Removed directories are unsafe only under a rule.
const POLICY: &str = "[[lease]]\nname = 'pinned'\ncovers = 'pinned'\ntype = 'dir'";

/// A mount that a release serves and has filled, with all that the release then said of it.
struct Released {
    mnt: TestMount,
    binary: PathBuf,
    allowance: String,
    entries: Value,
    leases: Value,
    status: Value,
    check: Value,
    metrics: BTreeSet<String>,
}

impl Released {
    fn new(binary: PathBuf) -> Self {
        let mnt = TestMount::new();
        let sh = |script: &str| {
            let script = format!("walguard() {{ \"$RELEASE\" \"$@\"; }}\n{script}");
            run(mnt.shell(&script).env("RELEASE", &binary))
        };
        sh(FILES).ok();
        mnt.set_policy(POLICY);
        run(mnt.mount_command(&binary).args(["--metrics", "127.0.0.1:0"])).ok();
        sh(DELETES).ok();
        let mut writer = Holder::open(&mnt.path("crashed"));
        writer.append("crashed");
        writer.kill(Signal::KILL);
        let allowance = sh("walguard allow . --reason 'a meant wipe' --ttl 1h").ok();

        let status = sh("walguard status . --json").exits(0).json();
        let released = Self {
            entries: sh("walguard list . --json").exits(0).json(),
            leases: sh("walguard lease list . --json").exits(0).json(),
            check: sh("walguard check . --json").exits(1).json(),
            metrics: metric_families(&status),
            status,
            allowance,
            binary,
            mnt,
        };
        released.assert_has_every_kind();
        released
    }

    /// Guards the comparisons against passing for want of anything to compare.
    fn assert_has_every_kind(&self) {
        let kind = |entry: &Value| format!("{} {}", text(&entry["verdict"]), text(&entry["op"]));
        let kinds: BTreeSet<_> = items(&self.entries).iter().map(kind).collect();
        let mut expected = BTreeSet::from(["unsafe rename", "routine displace"].map(String::from));
        for op in ["unlink", "rmdir", "replace", "truncate", "punch"] {
            expected.extend([format!("unsafe {op}"), format!("routine {op}")]);
        }
        assert_eq!(kinds, expected);
        assert_eq!(items(&self.leases).len(), 4);
        assert!(items(&self.leases).iter().any(|lease| !items(&lease["followed"]).is_empty()));
        assert!(self.metrics.contains("walguard_unsafe_entries gauge"), "{:?}", self.metrics);
    }

    #[track_caller]
    fn ask_release(&self, command: &str, arguments: &[&str]) -> Run {
        run(Command::new(&self.binary).args(command.split(' ')).arg(&self.mnt.dir).args(arguments))
    }

    fn served_by(&self, process: &str) -> PathBuf {
        fs::read_link(format!("/proc/{}/exe", self.mnt.status()[process])).unwrap()
    }

    /// Today's binary says all that the release said.
    #[track_caller]
    fn assert_reads_the_same(&self) {
        for (command, then) in [("list", &self.entries), ("lease list", &self.leases)] {
            let now = self.mnt.wg(command, &["--json"]).exits(0).json();
            assert_eq!(items(&now).len(), items(then).len(), "{command}: {now:#}");
            for then in items(then) {
                let now = items(&now).iter().find(|now| now["id"] == then["id"]);
                let now = now.unwrap_or_else(|| panic!("{command} has lost {then}"));
                for (field, value) in then.as_object().unwrap() {
                    assert_eq!(now.get(field), Some(value), "{command}: {field} of {then}");
                }
            }
        }
        assert_has_keys(&self.mnt.wg("check", &["--json"]).exits(1).json(), &self.check);
    }

    #[track_caller]
    fn assert_reports_no_less(&self) {
        let status = self.mnt.status();
        assert_has_keys(&status, &self.status);
        let families = metric_families(&status);
        let lost: Vec<_> = self.metrics.difference(&families).collect();
        assert!(lost.is_empty(), "these metrics are gone: {lost:?}");
    }

    /// Uses up the leased files and the crashed one.
    #[track_caller]
    fn assert_still_guards(&self) {
        let mnt = &self.mnt;
        let delete = |path: &str| {
            mnt.sh(&format!("rm {path}")).ok();
            let entry = mnt.list().into_iter().find(|entry| entry["path"] == path).unwrap();
            (text(&entry["verdict"]).to_owned(), entry["leases"].clone())
        };
        let _daemon = Holder::open(&mnt.path("allowed"));
        assert_eq!(delete("allowed").0, "routine");
        mnt.wg("lease release", &[&self.allowance]).ok();
        for (path, glob, verdict) in [
            ("kept/stays", "kept", "unsafe"),
            ("backup/stays", "backup", "routine"),
            ("third/renamed/stays", "first", "unsafe"),
        ] {
            let lease = items(&self.leases).iter().find(|it| text(&it["glob"]).starts_with(glob));
            assert_eq!(delete(path), (verdict.into(), json!([lease.unwrap()["id"]])), "{path}");
        }
        assert_eq!(delete("crashed"), ("unsafe".into(), json!(["after_crash"])));
    }

    #[track_caller]
    fn assert_restores(&self) {
        self.mnt.wg("restore", &["--all", "--replace"]).ok();
        // What a restore has displaced is held, and comes back only by its id.
        let is_intruder =
            |it: &&Value| it["op"] == "displace" && text(&it["path"]).ends_with("displace");
        for entry in items(&self.entries).iter().filter(is_intruder) {
            self.mnt.wg("restore", &["--id", text(&entry["id"]), "--replace"]).ok();
        }
        self.mnt
            .sh(r#"holds() { diff - "$1" <<< "$2"; }
                   for f in {kept,loose}/{unlink,replace,truncate,punch} kept/{rename,dismiss,stays} $'kept/\xff' \
                            loose/tree/leaf backup/{gone,stays} crashed; do
                       holds "$f" "$f"
                   done
                   for f in {kept,loose}/displace; do holds $f intruder; done
                   for f in gone stays; do holds third/renamed/$f first/inner/$f; done
                   test -d loose/tree/empty"#)
            .ok();
        let attributes = self.mnt.sh("stat -c %a pinned loose/tree; stat -c %u:%g loose/tree/leaf");
        assert_eq!(attributes.ok(), "750\n750\n1:2");
        self.mnt.wg("check", &[]).ok();
    }
}

fn items(list: &Value) -> &[Value] {
    list.as_array().unwrap()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

/// Each as its name and its type.
fn metric_families(status: &Value) -> BTreeSet<String> {
    let url = format!("http://{}/metrics", text(&status["metrics"]));
    let page = run(Command::new("curl").args(["--fail", "--silent", "--noproxy", "*", &url])).ok();
    page.lines().filter_map(|line| line.strip_prefix("# TYPE ")).map(String::from).collect()
}

#[track_caller]
fn assert_has_keys(now: &Value, then: &Value) {
    let lost: Vec<_> = keys(then).difference(&keys(now)).cloned().collect();
    assert!(lost.is_empty(), "{lost:?} are gone from {now:#}");
}

/// The path to every key, at any depth.
fn keys(value: &Value) -> BTreeSet<String> {
    match value {
        Value::Array(items) => items.iter().flat_map(keys).collect(),
        Value::Object(fields) => {
            let below = |(key, value)| keys(value).into_iter().map(move |it| format!("{key}.{it}"));
            fields.iter().flat_map(below).chain(fields.keys().cloned()).collect()
        }
        _ => BTreeSet::new(),
    }
}

#[test]
fn what_a_release_stored_is_read_and_restored_with_nothing_mounted() {
    for released in releases().map(Released::new) {
        released.ask_release("unmount", &[]).ok();
        let status = released.ask_release("status", &["--json"]).exits(1).json();
        released.assert_reads_the_same();
        assert_has_keys(&released.mnt.wg("status", &["--json"]).exits(1).json(), &status);
        released.assert_restores();
    }
}

#[test]
fn what_a_release_stored_is_in_force_after_a_remount() {
    for released in releases().map(Released::new) {
        released.ask_release("unmount", &[]).ok();
        released.mnt.try_mount(POLICY, &["--metrics", "127.0.0.1:0"]).ok();
        // Counts by verdict start at the mount, and have no keys to show until there is one.
        released.mnt.sh("touch counted; rm counted; walguard purge . counted").ok();
        released.assert_reads_the_same();
        released.assert_reports_no_less();
        released.assert_still_guards();
        released.assert_restores();
    }
}

#[test]
fn a_releases_mount_is_upgraded_under_a_writer_and_then_survives_a_kill() {
    for released in releases().map(Released::new) {
        let (mnt, todays) = (&released.mnt, Path::new(WALGUARD).canonicalize().unwrap());
        let mut daemon = Holder::open(&mnt.path("live"));
        let locker = mnt.start("exec 9> locked; flock 9; touch $BASE/held; exec sleep 1000");
        wait_for("the lock", || mnt.base.join("held").exists());
        let (written, over) = (AtomicUsize::new(0), AtomicBool::new(false));
        let await_writes = || {
            let before = written.load(Relaxed);
            wait_for("more writes", || written.load(Relaxed) > before + 1);
        };
        let upgrade_and_kill = || {
            await_writes();
            mnt.wg("upgrade", &[]).ok();
            for restarts in [0, 1] {
                await_writes();
                assert_eq!(released.served_by("worker_pid"), todays);
                assert_eq!(released.served_by("supervisor_pid"), todays);
                let status = mnt.status();
                assert_eq!([&status["upgrades"], &status["restarts"]], [1, restarts]);
                released.assert_reads_the_same();
                released.assert_reports_no_less();
                if restarts == 0 {
                    mnt.kill_worker();
                }
            }
        };
        std::thread::scope(|scope| {
            scope.spawn(|| {
                // Writes go round the worker, so it is the syncs that are caught in flight.
                let log = fs::File::open(mnt.path("live")).unwrap();
                while !over.load(Relaxed) {
                    daemon.append(&written.load(Relaxed).to_string());
                    log.sync_data().unwrap();
                    written.fetch_add(1, Relaxed);
                }
            });
            let upgraded = scope.spawn(upgrade_and_kill).join();
            over.store(true, Relaxed);
            upgraded.unwrap();
        });

        // The kernel has the locks of this mount for as long as it lasts.
        mnt.sh("flock -n locked true").exits(1);
        locker.stop(Signal::KILL);
        mnt.sh("flock -n locked true").ok();
        mnt.wg("doctor", &[]).says("do not meet this mount's locks");

        released.assert_still_guards();
        // Only the release's worker saw this file being opened.
        mnt.sh("rm live").ok();
        assert!(mnt.paths("unsafe").contains(&"live".into()));
        daemon.append("last");
        daemon.close();
        released.assert_restores();
        let lines: String = (0..written.into_inner()).map(|line| format!("{line}\n")).collect();
        assert_eq!(mnt.read("live"), lines + "last\n");
        mnt.unmount();
    }
}

#[test]
fn until_the_upgrade_commands_name_that_step_and_a_healthy_daemon_starts() {
    for binary in releases() {
        let mnt = TestMount::new();
        mnt.set_policy("");
        run(&mut mnt.mount_command(&binary)).ok();
        let step = format!("walguard upgrade {}", mnt.dir.display());
        for command in ["list", "reload", "lease list"] {
            mnt.wg(command, &[]).exits(1).says("is version 0.1.0").says(&step);
        }
        mnt.wg("doctor", &[]).says(&step);
        assert_eq!(mnt.status()["version"], "0.1.0");
        let start_check = || mnt.wg("check", &["--require-mounted", "--heal"]);
        start_check().exits(0).says(&step);
        mnt.sh("exec 3>log; echo 1 >&3; rm log 3>&-").ok();
        start_check().exits(1).says(&step);
        mnt.sh(&step).ok();
        mnt.restore_as_check_says();
    }
}

#[test]
fn a_releases_mount_is_unmounted_and_no_upgrade_goes_back_to_it() {
    for binary in releases() {
        let mnt = TestMount::new();
        mnt.set_policy("");
        run(&mut mnt.mount_command(&binary)).ok();
        mnt.unmount();
        mnt.mount("");
        mnt.wg("upgrade", &["--binary", binary.to_str().unwrap()])
            .exits(1)
            .says("unmount and mount again");
        assert_eq!(mnt.sh("touch log; ls").ok(), "log");
    }
}
