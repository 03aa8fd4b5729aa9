//! What the tests share: a scratch directory with a guard on it, commands with a timeout, and waits.

mod bed;
mod process;

use std::time::{Duration, Instant};

pub use bed::Bed;
pub use process::{Background, Holder, Run, as_user, run, run_within, signal};

pub const WALGUARD: &str = env!("CARGO_BIN_EXE_walguard");

/// Generous, because it is only ever reached by a failing test.
pub const PATIENCE: Duration = Duration::from_secs(60);

#[track_caller]
pub fn wait_for(what: &str, done: impl FnMut() -> bool) {
    wait_within(PATIENCE, what, done);
}

#[track_caller]
pub fn wait_within(patience: Duration, what: &str, mut done: impl FnMut() -> bool) {
    let started = Instant::now();
    while !done() {
        assert!(started.elapsed() < patience, "gave up waiting for {what}");
        std::thread::sleep(
            (started.elapsed() / 10).clamp(Duration::from_millis(2), Duration::from_millis(200)),
        );
    }
}

/// `short` by default, and `long` under `scripts/test --long`.
pub fn scale<T>(short: T, long: T) -> T {
    if std::env::var_os("WALGUARD_LONG").is_some() { long } else { short }
}

/// A loopback port that nothing was listening on a moment ago.
pub fn free_port() -> u16 {
    std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}
