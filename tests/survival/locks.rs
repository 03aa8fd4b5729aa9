//! Locks on the mount and on the real files are the same locks.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use rustix::process::Signal;

use super::workers::{as_on_an_old_kernel, kill_supervisor};
use crate::support::*;

/// Runs each line that it reads, and answers with `ok` or the name of the error. `F` is open.
const PROGRAM: &str = r#"
    use Fcntl qw(:DEFAULT :flock); use Errno;
    $| = 1; $SIG{USR1} = sub {}; $path = shift;
    sub range { $lock = pack "ssx4qqix4", $_[1], 0, $_[2], $_[3], 0; fcntl $_[4] // F, $_[0], $lock }
    sub posix { range F_SETLK, @_ }
    sub posix_wait { range F_SETLKW, @_ }
    sub ofd { range 37, @_ }
    sub ofd_wait { range 38, @_ }
    sub holder { range F_GETLK, @_; $said = join " ", (unpack "ssx4qqix4", $lock)[0, 2, 3, 4] }
    sub reopen { close F; open F, "+<", $path }
    reopen or die $!;
    while (<STDIN>) {
        $said = "ok";
        eval or ($said) = $@ ? $@ : grep { $!{$_} && !/EWOULDBLOCK|EDEADLOCK/ } keys %!;
        print "$said\n";
    }"#;

/// How each kind of exclusive lock is tried for, waited for, and given up.
const KINDS: [[&str; 3]; 3] = [
    ["posix F_WRLCK", "posix_wait F_WRLCK", "posix F_UNLCK"],
    ["ofd F_WRLCK", "ofd_wait F_WRLCK", "ofd F_UNLCK"],
    ["flock F, LOCK_EX | LOCK_NB", "flock F, LOCK_EX", "flock F, LOCK_UN"],
];

/// A process that has one file open, and does as it is told.
struct Locker(Child, Receiver<String>);

impl Locker {
    fn new(path: &Path) -> Self {
        let mut perl = Command::new("perl");
        perl.args(["-e", PROGRAM]).arg(path).stdin(Stdio::piped()).stdout(Stdio::piped());
        let (mut child, (send, answers)) = (perl.spawn().unwrap(), mpsc::channel());
        let lines = BufReader::new(child.stdout.take().unwrap()).lines().map_while(Result::ok);
        std::thread::spawn(move || lines.for_each(|line| drop(send.send(line))));
        Self(child, answers)
    }

    fn tell(&self, order: &str) {
        writeln!(self.0.stdin.as_ref().unwrap(), "{order}").unwrap();
    }

    #[track_caller]
    fn answer(&self) -> String {
        self.1.recv_timeout(Duration::from_secs(120)).unwrap()
    }

    #[track_caller]
    fn ask(&self, order: &str) -> String {
        self.tell(order);
        self.answer()
    }

    #[track_caller]
    fn does(&self, order: &str) {
        assert_eq!(self.ask(order), "ok", "{order}");
    }

    #[track_caller]
    fn is_refused(&self, order: &str) {
        assert_eq!(self.ask(order), "EAGAIN", "{order}");
    }

    /// Returns once it sleeps in the call.
    #[track_caller]
    fn waits_in(&self, order: &str) {
        self.does("1");
        self.tell(order);
        wait_for("the wait", || {
            let call = fs::read_to_string(format!("/proc/{}/syscall", self.0.id())).unwrap();
            [libc::SYS_fcntl, libc::SYS_flock].iter().any(|it| call.starts_with(&format!("{it} ")))
        });
    }
}

impl Drop for Locker {
    fn drop(&mut self) {
        let _ = self.0.kill();
        // After a failure it may be stuck, until the mount is cut off.
        if !std::thread::panicking() {
            self.0.wait().unwrap();
        }
    }
}

/// With the paths of one file on the mount and behind it.
fn guarded(
    arguments: impl FnOnce(&TestMount) -> &'static [&'static str],
) -> (TestMount, PathBuf, PathBuf) {
    let mut mnt = TestMount::new();
    let real = mnt.base.join("real");
    fs::create_dir(&real).and_then(|()| fs::write(real.join("file"), "")).unwrap();
    mnt.backing = Some(real.clone());
    mnt.try_mount("", arguments(&mnt)).ok();
    let file = mnt.path("file");
    (mnt, file, real.join("file"))
}

/// Runs a scenario with its two processes on each side, and first with both on the real file.
fn on_all_sides(scenario: impl Fn(&Path, &Path)) {
    let (_mnt, file, real) = guarded(|_| &[]);
    for (first, second) in [(&real, &real), (&file, &file), (&file, &real), (&real, &file)] {
        scenario(first, second);
        // The guard hears of a last close a moment after it.
        let last = Locker::new(&real);
        KINDS.iter().for_each(|[_, wait, unlock]| last.does(&format!("{wait} and {unlock}")));
    }
}

#[test]
fn each_kind_of_lock_keeps_others_out_until_an_unlock_a_close_or_a_death() {
    on_all_sides(|first, second| {
        for [lock, wait, unlock] in KINDS {
            let other = Locker::new(second);
            for end in [Some(unlock), Some("close F"), None] {
                let holder = Locker::new(first);
                holder.does(lock);
                other.is_refused(lock);
                other.waits_in(wait);
                match end {
                    Some(end) => holder.does(end),
                    None => signal(holder.0.id(), Signal::KILL),
                }
                assert_eq!(other.answer(), "ok");
                other.does(unlock);
            }
        }
    });
}

#[test]
fn ranges_are_shared_split_and_reported() {
    on_all_sides(|first, second| {
        let (a, b) = (Locker::new(first), Locker::new(second));
        a.does("open R, '<', $path and posix F_RDLCK, 0, 10, R");
        a.does("posix F_WRLCK, 10, 20 and posix F_UNLCK, 15, 5");
        b.does("posix F_RDLCK, 0, 10 and posix F_WRLCK, 15, 5 and flock F, LOCK_EX | LOCK_NB");
        b.is_refused("posix F_WRLCK, 9, 1");
        b.is_refused("ofd F_RDLCK, 29, 0");
        a.is_refused("posix F_WRLCK, 0, 1");
        // The real file has it as an OFD lock, which names no process.
        let is_hidden = first != second && second.parent().unwrap().ends_with("real");
        let pid = if is_hidden { "-1".into() } else { a.0.id().to_string() };
        assert_eq!(b.ask("holder F_RDLCK, 20, 0"), format!("{} 20 10 {pid}", libc::F_WRLCK));
        assert!(a.ask("holder F_WRLCK, 20, 0").starts_with(&libc::F_UNLCK.to_string()));
    });
}

#[test]
fn any_close_ends_the_posix_locks_of_that_process_and_no_others() {
    on_all_sides(|first, second| {
        let (a, b) = (Locker::new(first), Locker::new(second));
        a.does("posix F_WRLCK, 0, 1 and ofd F_WRLCK, 1, 1 and flock F, LOCK_EX");
        a.does("fork or exec 'true'; wait");
        b.is_refused("posix F_WRLCK, 0, 1");
        a.does("open R, '<', $path and close R");
        b.does("posix F_WRLCK, 0, 1");
        b.is_refused("posix F_WRLCK, 1, 1");
        b.is_refused("flock F, LOCK_SH | LOCK_NB");
    });
}

#[test]
fn a_file_that_has_just_been_closed_can_be_locked_again() {
    let (_mnt, file, _) = guarded(|_| &[]);
    let locker = Locker::new(&file);
    for [lock, ..] in KINDS {
        locker.does(&format!("for (1..300) {{ reopen() and {lock} or return }} reopen"));
    }
    // The new open file often has the old one's address, which is all that names an owner.
    locker.does(
        "open G, '+<', $path; for (1..100) {
             ofd F_WRLCK, 0, 1 and reopen() and ofd F_WRLCK, 1, 1 and ofd F_WRLCK, 0, 1, G
             and ofd F_UNLCK, 0, 1, G and reopen() or return } 1"
            .replace('\n', " ")
            .as_str(),
    );
}

#[test]
fn two_that_wait_for_each_other_do_not_wait_for_ever() {
    let (_mnt, file, real) = guarded(|_| &[]);
    for path in [real, file] {
        let lockers = [Locker::new(&path), Locker::new(&path)];
        for (byte, locker) in lockers.iter().enumerate() {
            locker.does(&format!("posix F_WRLCK, {byte}, 1 and flock F, LOCK_SH"));
        }
        lockers.iter().for_each(|it| it.tell("flock F, LOCK_EX and flock F, LOCK_UN"));
        assert_eq!(lockers.each_ref().map(Locker::answer), ["ok", "ok"]);
        let both = "posix_wait F_WRLCK, 0, 2 or do { { local $!; posix F_UNLCK } 0 }";
        lockers.iter().for_each(|it| it.tell(both));
        let mut answers = lockers.each_ref().map(Locker::answer);
        answers.sort();
        assert_eq!(answers, ["EDEADLK", "ok"]);
    }
}

#[test]
fn a_cycle_of_ofd_locks_is_no_deadlock_since_another_thread_may_end_it() {
    let (_mnt, file, real) = guarded(|_| &[]);
    for path in [real, file] {
        let [first, second] = [Locker::new(&path), Locker::new(&path)];
        first.does("ofd F_WRLCK, 0, 1");
        second.does("ofd F_WRLCK, 1, 1");
        first.waits_in("ofd_wait F_WRLCK, 1, 1");
        second.waits_in("ofd_wait F_WRLCK, 0, 1");
        Locker::new(&path).is_refused("ofd F_WRLCK, 0, 2");
        signal(second.0.id(), Signal::USR1);
        assert_eq!(second.answer(), "EINTR");
        drop(second);
        assert_eq!(first.answer(), "ok");
    }
}

#[test]
fn locks_and_waits_outlast_the_worker_and_the_supervisor_and_a_signal_ends_a_wait() {
    for is_old_kernel in [false, true] {
        let (mnt, file, real) =
            guarded(|mnt| if is_old_kernel { as_on_an_old_kernel(mnt) } else { &[] });
        let (holder, outsider) = (Locker::new(&file), Locker::new(&real));
        holder.does("posix F_WRLCK, 0, 1 and ofd F_WRLCK, 1, 1 and flock F, LOCK_EX");
        let waits = ["posix_wait F_WRLCK, 0, 1", "ofd_wait F_WRLCK, 1, 1", "flock F, LOCK_EX"];
        let [waiters, interrupted, killed, outside] = [&file, &file, &file, &real].map(|path| {
            waits.map(|wait| {
                let locker = Locker::new(path);
                locker.waits_in(wait);
                locker
            })
        });

        mnt.kill_worker();
        mnt.wg("upgrade", &[]).ok();
        kill_supervisor(&mnt);
        mnt.try_mount("", &[]).ok();
        mnt.kill_worker();

        drop(killed);
        // Those on the real file would have had the lock if it had been free for an instant.
        for locker in interrupted.iter().chain(&outside) {
            signal(locker.0.id(), Signal::USR1);
            assert_eq!(locker.answer(), "EINTR");
        }
        holder.does("close F");
        assert_eq!(waiters.each_ref().map(Locker::answer), ["ok"; 3]);
        KINDS.iter().for_each(|[lock, ..]| outsider.is_refused(lock));
        drop(waiters);
        outsider.does("posix_wait F_WRLCK and flock F, LOCK_EX");
    }
}

#[test]
fn locks_that_no_supervisor_kept_are_taken_again() {
    let (mnt, file, real) = guarded(|_| &[]);
    let (holder, outsider) = (Locker::new(&file), Locker::new(&real));
    mnt.arm("locks.keep", "EIO");
    holder.does("posix F_WRLCK, 5, 5");
    mnt.kill_worker();
    outsider.is_refused("posix F_RDLCK, 9, 1");
    outsider.does("posix F_WRLCK, 10, 0");
    holder.does("close F");
    outsider.does("posix F_WRLCK");
}

#[test]
fn more_callers_can_wait_than_the_worker_has_threads() {
    let (mnt, _, real) = guarded(|_| &[]);
    let holder = Locker::new(&real);
    holder.does("flock F, LOCK_EX");
    let crowd = mnt.start(
        r#"perl -e 'for (1..300) { next if fork; open F, ">>file"; flock F, 2 or die; print F "x"; exit }
                    1 while wait > 0'"#,
    );
    wait_for("the crowd", || mnt.status()["requests"]["setlk"] == 300);
    mnt.write("other", "still served");
    assert_eq!(mnt.read("file"), "");
    holder.does("close F");
    crowd.wait().ok();
    assert_eq!(fs::read(real).unwrap().len(), 300);
}

#[test]
fn a_name_that_is_deleted_on_the_real_files_is_not_opened_from_the_cache() {
    let (mnt, ..) = guarded(|_| &[]);
    let script = "echo old > log; exec 3< log; rm $BASE/real/log; echo new >> log
                  cat $BASE/real/log /proc/self/fd/3";
    assert_eq!(mnt.sh(script).ok(), "new\nold");
}

#[test]
fn a_lock_on_sqlites_index_shows_what_the_other_side_has_added_to_the_log() {
    let (mnt, ..) = guarded(|_| &[]);
    let script =
        "touch db-shm; echo one > db-wal; stat db-wal >/dev/null; echo two >> $BASE/real/db-wal
                  flock db-shm stat -c %s db-wal";
    assert_eq!(mnt.sh(script).ok(), "8");
}

#[test]
fn sqlite_writers_on_the_mount_and_on_the_real_files_lose_nothing() {
    let script = r#"
        sqlite3 db "pragma journal_mode = $MODE; create table n(n); insert into n values (0); create table t(a)"
        write() {
            echo '.timeout 100000'
            for _ in {1..60}; do
                echo 'begin immediate; update n set n = n + 1; insert into t values (randomblob(3000)); commit;'
            done
        }
        write | sqlite3 -bail db & on_mount=$!
        write | sqlite3 -bail $BASE/real/db
        wait $on_mount
        sqlite3 db 'select n, (select count(*) from t) from n; pragma integrity_check'"#;
    // Without passthrough the two would not share the mapping that a WAL needs.
    for (mode, arguments) in [("wal", &[][..]), ("delete", &[]), ("delete", &["--no-passthrough"])]
    {
        let (mnt, ..) = guarded(|_| arguments);
        let said = run(mnt.shell(script).env("MODE", mode)).ok();
        assert_eq!(said, format!("{mode}\n120|120\nok"), "{arguments:?}");
    }
}
