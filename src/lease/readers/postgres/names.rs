//! The names that PostgreSQL gives to WAL files.

use std::fmt;

/// A segment's name: three numbers of eight hexadecimal digits each.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Segment {
    timeline: u32,
    /// Which 4 GiB of the log, and which segment within them.
    place: (u32, u32),
}

impl Segment {
    /// The segment that holds a position in the log. `size` is not zero.
    pub fn holding(position: u64, timeline: u32, size: u32) -> Self {
        Self { timeline, place: ((position >> 32) as u32, position as u32 / size) }
    }

    pub fn parse(name: &str) -> Option<Self> {
        let (timeline, place) = name.split_at_checked(8)?;
        let (high, low) = place.split_at_checked(8)?;
        Some(Self { timeline: number(timeline)?, place: (number(high)?, number(low)?) })
    }

    /// Whether a replay from `start` can reach this. It only ever moves to higher timelines.
    pub fn follows(self, start: Self) -> bool {
        self.timeline >= start.timeline && self.place >= start.place
    }
}

impl fmt::Display for Segment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:08X}{:08X}{:08X}", self.timeline, self.place.0, self.place.1)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum WalFile {
    Segment(Segment),
    /// The last segment of a timeline that a promotion ended.
    Partial,
    /// Where a timeline branched off.
    History,
    /// The record of a base backup, named after the segment in which the backup starts.
    Backup(Segment),
}

impl WalFile {
    pub fn parse(name: &str) -> Option<Self> {
        match name.split('.').collect::<Vec<_>>()[..] {
            [segment] => Segment::parse(segment).map(Self::Segment),
            [segment, "partial"] => Segment::parse(segment).map(|_| Self::Partial),
            [timeline, "history"] => number(timeline).map(|_| Self::History),
            [segment, offset, "backup"] => {
                number(offset).and(Segment::parse(segment)).map(Self::Backup)
            }
            _ => None,
        }
    }
}

fn number(digits: &str) -> Option<u32> {
    let is_digit = |byte| matches!(byte, b'0'..=b'9' | b'A'..=b'F');
    u32::from_str_radix(digits, 16)
        .ok()
        .filter(|_| digits.len() == 8 && digits.bytes().all(is_digit))
}
