//! What the guard has done since the mount.

use std::io;
use std::sync::atomic::Ordering::Relaxed;

use serde::{Deserialize, Serialize};

use crate::memory::{self, Memory, Region, Table};
use crate::policy::{Hold, Verdict};
use crate::sys::mapping::Words;

/// Stands for every taken lease, whose names are too many to count by.
const TAKEN: &str = "(taken)";
const MAX_TALLIES: usize = 64;

#[derive(Clone, Copy)]
pub enum Tally {
    Expired,
    Evicted,
    Healed,
    Copies,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct VerdictCount {
    pub verdict: Verdict,
    /// Empty where no lease covered the file. A delete under two rules counts for each.
    pub rule: String,
    /// In observe mode.
    pub observed: bool,
    pub count: u64,
}

pub struct Counts {
    tallies: Words,
    verdicts: Table<VerdictCount>,
}

impl Counts {
    pub(super) fn open(memory: &Memory) -> io::Result<Self> {
        Ok(Self {
            tallies: memory.words(Region::EventCounts, MAX_TALLIES)?,
            verdicts: memory.table(Region::VerdictCounts)?,
        })
    }

    pub(super) fn add(&self, tally: Tally, count: usize) {
        self.tallies[tally as usize].fetch_add(count as u64, Relaxed);
    }

    pub fn get(&self, tally: Tally) -> u64 {
        self.tallies[tally as usize].load(Relaxed)
    }

    pub(super) fn add_verdict(&self, verdict: Verdict, holds: &[Hold], observed: bool) {
        let mut rules: Vec<&str> = holds
            .iter()
            .map(|hold| if hold.holder.is_some() { TAKEN } else { &hold.name })
            .collect();
        rules.dedup();
        for rule in rules.iter().chain(holds.is_empty().then_some(&"")) {
            let key = memory::key([&[verdict as u8, observed.into()][..], rule.as_bytes()]);
            let _ = self.verdicts.update(key, |slot| {
                slot.get_or_insert_with(|| VerdictCount {
                    verdict,
                    rule: (*rule).into(),
                    observed,
                    count: 0,
                })
                .count += 1;
            });
        }
    }

    pub fn verdicts(&self) -> Vec<VerdictCount> {
        let mut counts: Vec<_> =
            self.verdicts.entries().into_iter().map(|(_, count)| count).collect();
        counts.sort_by(|a, b| {
            (a.verdict, &a.rule, a.observed).cmp(&(b.verdict, &b.rule, b.observed))
        });
        counts
    }
}
