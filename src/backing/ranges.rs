//! The bytes of a file that one owner has locked, split and merged as the kernel does it.

use serde::{Deserialize, Serialize};

use crate::sys::lock::{Mode, Range};

/// In order, and none overlaps another.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct LockedRanges(Vec<(Range, Mode)>);

impl LockedRanges {
    pub fn iter(&self) -> impl Iterator<Item = (Range, Mode)> {
        self.0.iter().copied()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The first that keeps another owner from taking this lock.
    pub fn conflict(&self, range: Range, mode: Mode) -> Option<(Range, Mode)> {
        self.iter().find(|it| it.0.overlaps(range) && [it.1, mode].contains(&Mode::Exclusive))
    }

    /// `None` unlocks.
    pub fn set(&mut self, range: Range, mode: Option<Mode>) {
        let before = self.iter().filter(|(it, _)| it.first < range.first);
        let before =
            before.map(|(it, mode)| (Range { last: it.last.min(range.first - 1), ..it }, mode));
        let after = self.iter().filter(|(it, _)| it.last > range.last);
        let after =
            after.map(|(it, mode)| (Range { first: it.first.max(range.last + 1), ..it }, mode));
        self.0 = before.chain(mode.map(|mode| (range, mode))).chain(after).collect();
        self.0.dedup_by(|(next, next_mode), (kept, mode)| {
            let joins = kept.last + 1 == next.first && mode == next_mode;
            if joins {
                kept.last = next.last;
            }
            joins
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sys::{self, lock};

    #[test]
    fn conflicts_are_those_that_the_kernel_finds() {
        let holder = tempfile::tempfile().unwrap();
        let other = sys::reopen(&holder, rustix::fs::OFlags::RDWR).unwrap();
        let (mut ranges, mut random) = (LockedRanges::default(), fastrand::Rng::with_seed(1));
        let modes = [Some(Mode::Shared), Some(Mode::Exclusive), None];
        for _ in 0..2000 {
            let [changed, asked] = [(); 2].map(|()| {
                let first = random.u64(..30);
                let last = first + random.u64(..6);
                Range { first, last: if last < 30 { last } else { Range::WHOLE.last } }
            });
            let mode = modes[random.usize(..3)];
            lock::set_range(&holder, changed, mode).unwrap();
            ranges.set(changed, mode);
            for mode in modes.into_iter().flatten() {
                let found = lock::test_range(&other, asked, mode).unwrap();
                assert_eq!(ranges.conflict(asked, mode), found.map(|it| (it.range, it.mode)));
            }
        }
    }
}
