//! Whether spinning would pay. Pure: times and counts go in, and advice comes out.
//!
//! A core that has gone idle takes longer to wake than most requests take to serve. Spinning
//! avoids that, and is worth its CPU only if the wait is short and nothing else wants the core.

use std::time::{Duration, Instant};

/// Long enough for a caller to wake on another core and make its next call.
pub const SHORT_GAP: Duration = Duration::from_micros(200);
/// Counting the machine's tasks takes a system call, so it is not done for every request.
const CENSUS_EVERY: Duration = Duration::from_micros(500);

#[derive(Default)]
pub struct Tempo {
    last_reply: Option<Instant>,
    last_census: Option<Instant>,
    short_gaps: Habit,
    spare_cores: Habit,
}

impl Tempo {
    pub fn note_request(&mut self, now: Instant) {
        self.short_gaps.note(self.last_reply.is_some_and(|then| now - then < SHORT_GAP));
    }

    /// `has_spare_core` is asked only now and then, and only if the answer matters.
    pub fn note_reply(&mut self, now: Instant, has_spare_core: impl FnOnce() -> bool) {
        self.last_reply = Some(now);
        if self.short_gaps.holds() && self.last_census.is_none_or(|then| now - then >= CENSUS_EVERY)
        {
            self.last_census = Some(now);
            self.spare_cores.note(has_spare_core());
        }
    }

    pub fn favours_polling(&self) -> bool {
        self.short_gaps.holds() && self.spare_cores.holds()
    }
}

/// Whether something has lately been so more than two times in three.
#[derive(Default)]
struct Habit(u8);

impl Habit {
    const FULL: u8 = 16;

    fn note(&mut self, is_so: bool) {
        self.0 = if is_so { (self.0 + 1).min(Self::FULL) } else { self.0.saturating_sub(2) };
    }

    fn holds(&self) -> bool {
        self.0 >= Self::FULL / 2
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A writer that syncs again and again, on a made-up clock.
    struct Writer {
        tempo: Tempo,
        now: Instant,
    }

    impl Writer {
        fn new() -> Self {
            Self { tempo: Tempo::default(), now: Instant::now() }
        }

        /// Returns whether the tempo then favours polling.
        fn commit(&mut self, times: u32, gap_us: u64, spare: bool) -> bool {
            for _ in 0..times {
                let asked = self.now + Duration::from_micros(gap_us);
                self.now = asked + CENSUS_EVERY;
                self.tempo.note_request(asked);
                self.tempo.note_reply(self.now, || spare);
            }
            self.tempo.favours_polling()
        }
    }

    #[test]
    fn only_a_run_of_short_waits_on_a_spare_core_is_spun_through() {
        assert!(Writer::new().commit(100, 20, true));
        assert!(!Writer::new().commit(5, 20, true), "a short burst");
        assert!(!Writer::new().commit(100, 5000, true), "a trickle");
        assert!(!Writer::new().commit(100, 20, false), "a busy machine");
    }

    #[test]
    fn spinning_outlasts_a_hiccup_and_not_a_change() {
        for (gap, spare) in [(5000, true), (20, false)] {
            let mut writer = Writer::new();
            writer.commit(1000, 20, true);
            assert!(writer.commit(2, gap, spare));
            assert!(!writer.commit(3, gap, spare));
        }
    }
}
