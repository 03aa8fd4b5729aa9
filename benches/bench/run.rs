//! Running programs, waiting, and stopping early.
//!
//! A signal or the timeout becomes an ordinary error, so that every mount and server is dropped.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use crate::{Result, mounts};

const POLL: Duration = Duration::from_millis(20);
/// Whatever has not noticed the order to stop by then is taken to hang in a mount.
const GRACE: Duration = Duration::from_secs(10);

static STOPPING: AtomicBool = AtomicBool::new(false);

pub fn watch(scratch: PathBuf, timeout: Duration) -> Result<()> {
    let (started, signalled) = (Instant::now(), Arc::new(AtomicBool::new(false)));
    for signal in [SIGHUP, SIGINT, SIGTERM] {
        signal_hook::flag::register(signal, signalled.clone())?;
    }
    thread::spawn(move || {
        while !signalled.load(Relaxed) && started.elapsed() < timeout {
            thread::sleep(Duration::from_millis(250));
        }
        STOPPING.store(true, Relaxed);
        thread::sleep(GRACE);
        mounts::abort_all_below(&scratch);
    });
    Ok(())
}

/// Fails once the run is to end. Every long loop asks.
pub fn go_on() -> Result<()> {
    if STOPPING.load(Relaxed) { Err("stopped by a signal or by --timeout".into()) } else { Ok(()) }
}

pub fn wait_until(mut done: impl FnMut() -> Result<bool>) -> Result<()> {
    while !done()? {
        go_on()?;
        thread::sleep(POLL);
    }
    Ok(())
}

/// The standard output of a program that must succeed.
pub fn output(command: &mut Command) -> Result<String> {
    output_with_status(command, 0)
}

pub fn output_with_status(command: &mut Command, expected: i32) -> Result<String> {
    let output = command.stdin(Stdio::null()).output();
    let output = output.map_err(|error| format!("cannot run {command:?}: {error}"))?;
    if output.status.code() != Some(expected) {
        let complaint = String::from_utf8_lossy(&output.stderr);
        return Err(format!("{command:?} ended with {}: {complaint}", output.status).into());
    }
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

/// How many seconds the work takes.
pub fn time<T, E>(work: impl FnOnce() -> std::result::Result<T, E>) -> std::result::Result<f64, E> {
    let started = Instant::now();
    work().map(|_| started.elapsed().as_secs_f64())
}

/// Runs the work once for each number below `threads`, all at once.
pub fn in_parallel<T: Send>(
    threads: usize,
    work: impl Fn(usize) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    thread::scope(|scope| {
        let work = &work;
        let running: Vec<_> = (0..threads).map(|index| scope.spawn(move || work(index))).collect();
        running.into_iter().map(|thread| thread.join().map_err(|_| "a thread panicked")?).collect()
    })
}

/// The number that follows a label in a program's report.
pub fn number_after(report: &str, label: &str) -> Result<f64> {
    let word = report.split_once(label).and_then(|(_, rest)| rest.split_whitespace().next());
    let number = word.and_then(|word| word.parse().ok());
    number.ok_or_else(|| format!("no number follows {label:?} in: {report}").into())
}

/// Writes out what earlier work left dirty, so that the next measurement does not pay for it.
/// Give it a real directory: FUSE does not pass this call on.
pub fn flush(dir: &Path) -> Result<()> {
    Ok(rustix::fs::syncfs(std::fs::File::open(dir)?)?)
}
