//! Finding the gaps in a list of segments.

use std::collections::{BTreeMap, BTreeSet};

use super::super::names::Segment;

/// The first and last of a run of missing segments, and how many they are.
pub type Gap = (Segment, Segment, u64);

/// The gaps that a replay from `start` would meet. The log is known to go on up to `tip`.
pub fn find(segments: &BTreeSet<Segment>, start: Segment, tip: Option<Segment>) -> Vec<Gap> {
    // The segments' size is not known. This is never too many, so it invents no gap.
    let highest = segments.iter().chain([&start]).chain(&tip).map(|it| u64::from(it.place.1)).max();
    let per_4_gib = (highest.unwrap_or(0) + 1).next_power_of_two();
    let number = |it: &Segment| u64::from(it.place.0) * per_4_gib + u64::from(it.place.1);
    let gap = |timeline, from: u64, to: u64| {
        let at = |number| Segment {
            timeline,
            place: ((number / per_4_gib) as u32, (number % per_4_gib) as u32),
        };
        (from < to).then(|| (at(from), at(to - 1), to - from))
    };

    let mut timelines = BTreeMap::<u32, Vec<u64>>::from([(start.timeline, Vec::new())]);
    for segment in segments.iter().filter(|segment| segment.follows(start)) {
        timelines.entry(segment.timeline).or_default().push(number(segment));
    }
    // One past the tip stands as a segment that is there.
    if let Some(tip) = tip.filter(|tip| tip.follows(start)) {
        let numbers = timelines.entry(tip.timeline).or_default();
        if numbers.last() < Some(&number(&tip)) {
            numbers.push(number(&tip).saturating_add(1));
        }
    }
    let (mut gaps, mut reached) = (Vec::new(), number(&start));
    for (timeline, numbers) in timelines {
        // A timeline may branch off anywhere that an earlier one has reached.
        let mut next = numbers.first().map_or(reached, |first| reached.min(*first));
        for number in numbers {
            gaps.extend(gap(timeline, next, number));
            next = number.saturating_add(1);
        }
        reached = reached.max(next);
    }
    gaps
}
