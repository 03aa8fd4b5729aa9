//! The worker's two background loops. They are apart so that no chore delays making room.

use std::thread::sleep;
use std::time::{Duration, Instant};

use crate::guard::{Guard, Writing};

/// Passthrough writes are invisible, so a filling disk is noticed only by looking.
const TICK: Duration = Duration::from_millis(100);
/// A long sweep stops this often, to look at the free space again.
const ROUND: Duration = Duration::from_millis(200);
const CHORES_EVERY: Duration = Duration::from_millis(500);
const WRITERS_EVERY: u64 = 10;
const PRUNE_EVERY: u64 = 600;

pub fn make_room(guard: &Guard) {
    let mut failure = Failure::default();
    loop {
        let started = Instant::now();
        let swept = guard.sweep(|space_is_short| {
            if !space_is_short {
                // A commit that wakes on this core must not wait out a whole time slice.
                std::thread::yield_now();
            }
            started.elapsed() < ROUND
        });
        failure.note("expire and evict", swept);
        sleep(TICK.saturating_sub(started.elapsed()));
    }
}

pub fn keep_house(guard: &Guard) {
    let (mut writing, mut failure) = (Writing::new(), Failure::default());
    let mut next_save = Instant::now();
    for round in 1.. {
        let mut done = guard
            .store
            .sync()
            .and(guard.store.journal.sync())
            .and(guard.store.home.refill_reserve());
        sleep(CHORES_EVERY);
        guard.tidy();
        if round % PRUNE_EVERY == 0 {
            guard.prune_history();
        }
        let now = if round % WRITERS_EVERY == 0 || guard.history_has_changed() {
            guard.writing()
        } else {
            writing.clone()
        };
        if (guard.history_has_changed() || now != writing) && Instant::now() >= next_save {
            let started = Instant::now();
            writing = now;
            done = done.and(guard.save_history(writing.clone()));
            // A large history is saved less often, and never takes over 1% of the time.
            next_save = started + 100 * started.elapsed();
        }
        failure.note("keep the quarantine's own files up to date", done);
    }
}

/// After the unmount, when nothing is open any more.
pub fn finish(guard: &Guard) {
    Failure::default()
        .note("save the history", guard.close_history().and(guard.store.journal.sync()));
}

/// Says so once, and not on every round.
#[derive(Default)]
struct Failure(bool);

impl Failure {
    fn note(&mut self, action: &str, result: std::io::Result<()>) {
        if let (false, Err(error)) = (std::mem::replace(&mut self.0, result.is_err()), result) {
            log::warn!("cannot {action}: {error}");
        }
    }
}
