//! Replacing the worker while callers wait.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Write;
use std::path::Path;
use std::time::Duration;

use rustix::fs::{CWD, RenameFlags};
use rustix::process::Signal;

use crate::passthrough::{break_disk, fsx, on_breakable_disk};
use crate::support::*;

/// Kills the worker over and over, with an upgrade for every tenth kill.
fn harass(mnt: &TestMount) {
    for round in 0..scale(40, 200) {
        std::thread::sleep(Duration::from_millis(30 + round % 7));
        mnt.kill_worker();
        if round % 10 == 0 {
            mnt.wg("upgrade", &[]).ok();
        }
    }
}

/// Makes the next mount as on a kernel before 6.9, with the arguments that this returns.
pub fn as_on_an_old_kernel(mnt: &TestMount) -> &'static [&'static str] {
    mnt.arm("terms.resend", "EIO");
    &["--no-passthrough"]
}

pub fn kill_supervisor(mnt: &TestMount) {
    signal(mnt.status()["supervisor_pid"].as_u64().unwrap() as u32, Signal::KILL);
    wait_for("the worker to notice", || mnt.status()["resumable"] == false);
}

#[test]
fn everything_that_is_open_survives_a_kill_a_panic_and_an_upgrade() {
    for kind in 0..3 {
        let mnt = TestMount::new();
        let arguments = match kind {
            0 => &[][..],
            1 => &["--no-passthrough"],
            _ => as_on_an_old_kernel(&mnt),
        };
        mnt.try_mount("[quarantine]\nignore = ['gone']", arguments).ok();
        mnt.sh("mkdir many; touch many/{1..2000} leased").ok();
        mnt.lease("leased");
        let mut daemon = Holder::open(&mnt.path("log"));
        let mut unlinked = File::create(mnt.path("gone")).unwrap();
        fs::remove_file(mnt.path("gone")).unwrap();
        let locked = File::create(mnt.path("lock")).unwrap();
        locked.lock().unwrap();
        let mut listing = fs::read_dir(mnt.path("many")).unwrap();
        let listed_before = listing.by_ref().take(10).count();

        mnt.kill_worker();
        mnt.arm("fsync.reply", "panic");
        locked.sync_all().unwrap();
        mnt.wg("upgrade", &[]).ok();

        daemon.append("still here");
        unlinked.write_all(b"four").and_then(|()| unlinked.sync_all()).unwrap();
        assert_eq!(
            (unlinked.metadata().unwrap().len(), listed_before + listing.count()),
            (4, 2000)
        );
        mnt.sh("not flock -n lock true; rm log leased").ok();
        assert_eq!(mnt.paths("unsafe"), ["leased", "log"]);
        let status = mnt.status();
        assert_eq!([&status["restarts"], &status["upgrades"]], [2, 1]);
    }
}

#[test]
fn fsx_goes_on_through_kills_and_upgrades() {
    harass_fsx(TestMount::new(), &[]);
}

#[test]
fn fsx_goes_on_where_the_kernel_cannot_resend() {
    let mnt = TestMount::new();
    let arguments = as_on_an_old_kernel(&mnt);
    harass_fsx(mnt, arguments);
}

fn harass_fsx(mnt: TestMount, arguments: &[&str]) {
    mnt.try_mount("[quarantine]\nkeep_routine = '0s'", arguments).ok();

    std::thread::scope(|scope| {
        let harassing = scope.spawn(|| harass(&mnt));
        while !harassing.is_finished() {
            run_within(Duration::from_secs(300), &mut fsx(&mnt, 1000)).exits(0).says("A-OK");
        }
    });
}

/// Random calls in one directory, each of which must succeed. Returns how many destroyed something.
fn storm(dir: &Path, seed: u64, stop: impl Fn() -> bool) -> usize {
    let (mut random, mut model) =
        (fastrand::Rng::with_seed(seed), BTreeMap::<String, String>::new());
    let (mut deletes, mut serial) = (0, 0);
    fs::create_dir(dir).unwrap();
    while !stop() {
        let [a, b] = [(); 2].map(|()| random.u8(..12).to_string());
        match (model.contains_key(&a), random.u8(..5)) {
            (false, 0) => {
                fs::create_dir(dir.join(&a)).and_then(|()| fs::remove_dir(dir.join(&a))).unwrap();
                deletes += 1;
            }
            (false, _) => {
                serial += 1;
                write!(File::create_new(dir.join(&a)).unwrap(), "{serial}").unwrap();
                model.insert(a, serial.to_string());
            }
            (true, 0 | 1) => {
                fs::remove_file(dir.join(&a)).unwrap();
                deletes += usize::from(model.remove(&a).is_some());
            }
            (true, _) if a == b => assert_eq!(fs::read_to_string(dir.join(&a)).unwrap(), model[&a]),
            (true, 2) if model.contains_key(&b) => {
                rustix::fs::renameat_with(
                    CWD,
                    dir.join(&a),
                    CWD,
                    dir.join(&b),
                    RenameFlags::EXCHANGE,
                )
                .unwrap();
                let moved = model.insert(b, model[&a].clone()).unwrap();
                model.insert(a, moved);
            }
            (true, _) => {
                fs::rename(dir.join(&a), dir.join(&b)).unwrap();
                let moved = model.remove(&a).unwrap();
                deletes += usize::from(model.insert(b, moved).is_some());
            }
        }
    }
    let read = |file: fs::DirEntry| {
        (file.file_name().into_string().unwrap(), fs::read_to_string(file.path()).unwrap())
    };
    assert_eq!(
        fs::read_dir(dir).unwrap().map(|file| read(file.unwrap())).collect::<BTreeMap<_, _>>(),
        model
    );
    deletes
}

#[test]
fn in_a_storm_of_creates_renames_and_unlinks_each_happens_once() {
    harass_a_storm(|_| &[]);
}

#[test]
fn each_happens_once_where_the_kernel_cannot_resend() {
    harass_a_storm(as_on_an_old_kernel);
}

fn harass_a_storm(arguments: fn(&TestMount) -> &'static [&'static str]) {
    let mnt = TestMount::on_disk(2048, "mkfs.ext4 -N 500000", "rw");
    mnt.try_mount("profile = 'none'\n[quarantine]\nmax_size = '100%'", arguments(&mnt)).ok();
    let over = std::sync::atomic::AtomicBool::new(false);
    let deletes: usize = std::thread::scope(|scope| {
        let (mnt, over) = (&mnt, &over);
        let stop = move || over.load(std::sync::atomic::Ordering::Relaxed);
        let storms: Vec<_> = (0..3)
            .map(|seed| scope.spawn(move || storm(&mnt.path(seed.to_string()), seed, stop)))
            .collect();
        let harassed = scope.spawn(|| harass(mnt)).join();
        over.store(true, std::sync::atomic::Ordering::Relaxed);
        harassed.unwrap();
        storms.into_iter().map(|storm| storm.join().unwrap()).sum()
    });
    println!("{deletes} deletes");
    assert_eq!(mnt.list().len(), deletes);
    wait_for("every handle to be released", || mnt.status()["open_files"] == 0);
}

#[test]
fn a_worker_that_is_killed_as_it_reads_its_first_request_fails_no_call() {
    let mnt = TestMount::guarded("");
    let status = mnt.status();
    let (supervisor, old) = (&status["supervisor_pid"], &status["worker_pid"]);
    let core = rustix::thread::sched_getcpu();
    // The request wakes the worker, which a real-time loop keeps off its core until it is killed.
    let script = format!(
        r#"cd /; chrt -f 1 true; test $(nproc) -gt 1
        old={old}; kill -9 $old
        has_new_reader() {{
            for new in $(cat /proc/{supervisor}/task/*/children); do
                [ $new != $old ] && grep -qs fuse_dev /proc/$new/task/*/wchan && return
            done
            false
        }}
        until has_new_reader; do
            # A test that looks at all mounts may have had its requests served first.
            ((++tries % 200)) || {{ old=$new; kill -9 "$old"; }} || true
            sleep 0.05
        done
        # It fails if a thread ends meanwhile.
        until taskset -acp {core} $new >/dev/null; do :; done
        (until [ -e $BASE/go ]; do sleep 0.01; done; exec stat -f $DIR) &
        taskset -c {core} chrt -f 1 bash -c ': >$BASE/go
            until read -r at </proc/$0/wchan; [[ $at = *request* ]] || ((SECONDS > 2)); do :; done
            kill -9 $1' $! $new
        wait $!"#
    );
    mnt.sh(&script).ok();
}

#[test]
fn an_fsync_error_is_not_lost_with_the_worker_that_saw_it() {
    let mnt = on_breakable_disk(&[]);
    let mut log = File::create(mnt.path("log")).unwrap();
    break_disk(&mnt);
    log.write_all(&[7; 4 << 20]).unwrap();
    mnt.arm("fsync.reply", "kill");
    assert!(log.sync_data().is_err());
    assert_eq!(mnt.status()["restarts"], 1);
}

#[test]
fn an_alarm_is_not_lost_with_the_worker_that_saved_the_file() {
    let mnt = TestMount::guarded("");
    mnt.lease("log");
    mnt.arm("delete.journal", "kill");
    mnt.sh("touch log; rm log").ok();
    wait_for("the warning", || mnt.log().contains("unsafe delete of log by `rm log`"));
}

#[test]
fn the_mount_outlives_its_supervisor_and_a_dead_one_is_cleared_by_the_next_mount() {
    let mnt = TestMount::guarded("");
    mnt.lease("log");
    kill_supervisor(&mnt);
    mnt.sh("echo bytes > log; rm log").ok();
    mnt.wg("upgrade", &[]).exits(1).says("supervisor has died");

    signal(mnt.worker_pid(), Signal::KILL);
    wait_for("calls to fail", || fs::read_dir(&mnt.dir).is_err());
    mnt.wg("check", &[]).exits(1).says("is dead").says("walguard mount");
    mnt.mount("");
    mnt.restore_as_check_says();
    assert_eq!(mnt.sh("cat log; findmnt -n $DIR | wc -l").ok(), "bytes\n1");
}

#[test]
fn the_dead_mount_of_another_program_is_left_alone() {
    let mnt = TestMount::new();
    mnt.sh("cd /; mount -i -t fuse.other -o fd=3,rootmode=40000,user_id=0,group_id=0 other $DIR 3<> /dev/fuse").ok();
    mnt.try_mount("", &[]).exits(1).says("another FUSE program");
    assert!(
        fs::read_to_string("/proc/self/mounts")
            .unwrap()
            .contains(&format!("other {} fuse.other", mnt.dir.display()))
    );
}

#[test]
fn a_request_that_panics_twice_gets_eio_and_the_mount_goes_on() {
    let mnt = TestMount::guarded("");
    let mut daemon = Holder::open(&mnt.path("log"));
    mnt.arm("fsync.reply", "panic always");
    // For longer than the supervisor would put up with workers that do not last.
    for restarts in 1..=6 {
        mnt.sh("sync log").exits(1).says("Input/output error");
        assert_eq!(mnt.status()["restarts"], restarts);
        daemon.append("still served");
    }
    mnt.disarm("fsync.reply");
    mnt.sh("sync log; rm log").ok();
    assert_eq!(mnt.paths("unsafe"), ["log"]);
}

#[test]
fn a_worker_that_nobody_would_replace_outlives_a_panic() {
    let mnt = TestMount::guarded("");
    let worker = mnt.worker_pid();
    kill_supervisor(&mnt);
    mnt.arm("rename.real", "panic");
    mnt.sh("touch a; mv a b").exits(1).says("Input/output error");
    mnt.sh("mv a b").ok();
    assert_eq!(mnt.worker_pid(), worker);
}

#[test]
fn after_a_crash_loop_callers_get_errors_and_do_not_hang() {
    let mnt = TestMount::guarded("");
    mnt.arm("fsync.reply", "exit always");
    mnt.sh("echo bytes > log; sync log").exits(1);
    wait_for("the supervisor to say so", || mnt.log().contains("giving up"));
    mnt.unmount();
    assert_eq!(mnt.read("log"), "bytes\n");
}

#[test]
fn an_upgrade_takes_the_named_binary_and_falls_back_if_that_fails() {
    let mnt = TestMount::new();
    let binary = mnt.install_binary();
    mnt.set_policy("");
    run(&mut mnt.mount_command(&binary)).ok();
    let mut daemon = Holder::open(&mnt.path("log"));
    let running = || fs::read_link(format!("/proc/{}/exe", mnt.worker_pid())).unwrap();

    let upgrade = || mnt.wg("upgrade", &["--binary", binary.to_str().unwrap()]);

    let first = mnt.worker_pid();
    for broken in ["/bin/false", "/etc/passwd"] {
        mnt.sh(&format!("install {broken} $BASE/walguard")).ok();
        upgrade().exits(1).says("the running binary stays");
    }
    assert_eq!(mnt.worker_pid(), first);
    mnt.install_binary();
    for step in ["worker.prepare", "worker.serve"] {
        mnt.arm(step, "EIO");
        upgrade().exits(1).says("the running binary stays");
    }
    daemon.append("served by the old binary");
    assert!(running().to_str().unwrap().ends_with("(deleted)"));

    upgrade().ok();
    mnt.arm("fsync.reply", "panic always");
    // Here the binary before has the same fault, so the call may yet fail.
    mnt.sh("sync log");
    assert!(mnt.log().contains("going back to the one before"));
    mnt.disarm("fsync.reply");
    assert!(running().to_str().unwrap().ends_with("(deleted)"));

    upgrade().ok();
    mnt.kill_worker();
    daemon.append("served by the new");
    assert_eq!(running(), binary);
}

#[test]
fn queued_runs_of_on_alarm_outlive_the_worker() {
    let mnt = TestMount::new();
    let script = format!(
        "jq -r .path >>{0}/heard; until test -e {0}/go; do sleep 0.05; done",
        mnt.base.display()
    );
    mnt.mount(&format!("on_alarm = ['sh', '-c', '{script}']"));
    mnt.lease("*");
    mnt.sh("touch a b c; rm a; rm b; rm c").ok();
    let heard = || fs::read_to_string(mnt.base.join("heard")).unwrap_or_default();
    wait_for("the first run", || heard() == "a\n");
    mnt.kill_worker();
    mnt.sh("touch $BASE/go").ok();
    wait_for("the others", || heard() == "a\na\nb\nc\n");
    mnt.wg("upgrade", &[]).ok();
}

#[test]
fn a_worker_that_is_stopped_or_whose_request_hangs_is_replaced() {
    let [stopped, stalled] = [(); 2].map(|()| TestMount::guarded(""));
    signal(stopped.worker_pid(), Signal::STOP);
    let waiting = stopped.start("echo late >file");
    let (hung, _pipe) = stalled.stall("fsync.reply", || stalled.start("touch file; sync file"));
    for (mnt, call) in [(&stopped, waiting), (&stalled, hung)] {
        call.wait_within(3 * PATIENCE).ok();
        assert!(mnt.log().contains("has hung") && mnt.status()["restarts"] == 1);
    }
}

#[test]
fn an_open_file_is_served_where_its_handle_is_refused() {
    let mnt = TestMount::guarded("quarantine.keep_routine = '0s'");
    let mut file = File::create(mnt.path("gone")).unwrap();
    fs::remove_file(mnt.path("gone")).unwrap();
    mnt.arm("node.handle", "EIO always");
    file.write_all(b"bytes").and_then(|()| file.set_len(2)).unwrap();
    assert_eq!(file.metadata().unwrap().len(), 2);
}
