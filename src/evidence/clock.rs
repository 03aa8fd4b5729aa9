//! Telling time that has passed from a clock that was set ahead.
//!
//! Times are kept by the clock, since they are compared with those of files. A step back only makes
//! things look younger, and so last longer. A step ahead would end them all at once.

use std::io;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::RwLock;
use serde::{Deserialize, Serialize};

use crate::policy::units::age;
use crate::quarantine::QuarantineDir;
use crate::sys::clock;

const FILE: &str = "clock.json";
/// More than a time service steps a clock that it keeps in order.
pub const LEAST_STEP: Duration = Duration::from_secs(5);
const MAX_STEPS: usize = 16;

#[derive(Default)]
pub struct Clock {
    known: RwLock<Known>,
    is_unsaved: AtomicBool,
}

#[derive(Default, Serialize, Deserialize)]
struct Known {
    boot: u64,
    /// When the machine started, by the clock as it is now set. Only a step changes it.
    booted: Option<Timestamp>,
    /// The latest time that it has been set back from.
    latest: Option<Timestamp>,
    /// What happened up to each of these times is younger than it looks, by so much.
    ahead: Vec<(Timestamp, Duration)>,
}

impl Known {
    fn note_step(&mut self, from: Timestamp, to: Timestamp) {
        self.ahead.iter_mut().for_each(|(until, length)| *length = age(to, *until).min(*length));
        // The clock may only be going back to where it was.
        let latest = self.latest.map_or(from, |latest| latest.max(from));
        self.ahead.splice(..0, [(latest, age(to, latest)), (from, age(to.min(latest), from))]);
        self.ahead.retain(|(_, length)| *length >= LEAST_STEP);
        self.ahead.truncate(MAX_STEPS);
        self.latest = Some(latest).filter(|latest| *latest > to);
    }
}

impl Clock {
    /// A step since the last save is noticed too, unless the machine has been started again.
    pub fn load(&self, home: &QuarantineDir) {
        let saved = home.own().read(FILE).ok().flatten();
        let mut known: Known =
            saved.and_then(|it| serde_json::from_slice(&it).ok()).unwrap_or_default();
        known.booted.take_if(|_| known.boot != clock::boot_id());
        *self.known.write() = known;
    }

    pub fn save(&self, home: &QuarantineDir) -> io::Result<()> {
        if !self.is_unsaved.swap(false, Relaxed) {
            return Ok(());
        }
        let text = serde_json::to_vec(&*self.known.read())?;
        home.own().write(FILE, &text, 0o600).inspect_err(|_| self.is_unsaved.store(true, Relaxed))
    }

    /// The time of day. Any step that leads to it is known by then.
    pub fn now(&self) -> Timestamp {
        let (now, uptime) = (clock::now(), clock::uptime());
        let booted = now.checked_sub(uptime).unwrap_or(now);
        let is_same = |it: Timestamp| it.duration_since(booted).unsigned_abs() < LEAST_STEP;
        if self.known.read().booted.is_some_and(is_same) {
            return now;
        }
        // This thread may have been stopped between its two readings, so it takes them again.
        let mut known = self.known.write();
        let (uptime, now) = (clock::uptime(), clock::now());
        let booted = now.checked_sub(uptime).unwrap_or(now);
        if let Some(before) =
            known.booted.replace(booted).and_then(|it| it.checked_add(uptime).ok())
        {
            known.note_step(before, now);
        }
        known.boot = clock::boot_id();
        self.is_unsaved.store(true, Relaxed);
        now
    }

    /// The most by which anything is younger than it looks.
    pub fn skipped(&self) -> Duration {
        self.known.read().ahead.iter().map(|(_, length)| *length).sum()
    }

    /// How much time has really passed between the two, or less.
    pub fn age(&self, now: Timestamp, then: Timestamp) -> Duration {
        let known = self.known.read();
        let skipped = known.ahead.iter().filter(|(from, _)| then <= *from);
        skipped.fold(age(now, then), |age, (_, length)| age.saturating_sub(*length))
    }
}
