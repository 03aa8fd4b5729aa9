//! The names that PostgreSQL gives to WAL files.

use std::fmt;

/// What `archive_command` and its kin add to a name.
pub const COMPRESSIONS: [&str; 6] = ["", ".gz", ".bz2", ".xz", ".lz4", ".zst"];

/// A segment's name: three numbers of eight hexadecimal digits each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Segment {
    pub timeline: u32,
    /// Which 4 GiB of the log, and which segment within them.
    pub place: (u32, u32),
}

impl Segment {
    /// The segment that holds a position in the log. `size` is not zero.
    pub fn holding(position: u64, timeline: u32, size: u32) -> Self {
        Self { timeline, place: ((position >> 32) as u32, position as u32 / size) }
    }

    /// The position of its first byte.
    pub fn start(self, size: u32) -> u64 {
        let (high, low) = (u64::from(self.place.0), u64::from(self.place.1));
        (high << 32).saturating_add(low * u64::from(size))
    }

    pub fn parse(name: &str) -> Option<Self> {
        let (timeline, place) = name.split_at_checked(8)?;
        let (high, low) = place.split_at_checked(8)?;
        Some(Self { timeline: number(timeline)?, place: (number(high)?, number(low)?) })
    }

    /// The directory that pgBackRest and Barman keep it in.
    pub fn folder(self) -> String {
        format!("{:08X}{:08X}", self.timeline, self.place.0)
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
    /// The last segment of a timeline that a promotion ended, or one that `pg_receivewal` is writing.
    Partial(Segment),
    /// Where the timeline of this number branched off.
    History(u32),
    /// The record of a base backup, named after the segment in which the backup starts.
    Backup(Segment),
}

impl WalFile {
    pub fn parse(name: &str) -> Option<Self> {
        match name.split('.').collect::<Vec<_>>()[..] {
            [segment] => Segment::parse(segment).map(Self::Segment),
            [segment, "partial"] => Segment::parse(segment).map(Self::Partial),
            [timeline, "history"] => number(timeline).map(Self::History),
            [segment, offset, "backup"] => {
                number(offset).and(Segment::parse(segment)).map(Self::Backup)
            }
            _ => None,
        }
    }

    /// For a file in an archive, which may be compressed.
    pub fn parse_archived(name: &str) -> Option<Self> {
        Self::parse(&uncompressed(name))
    }
}

/// `pg_receivewal` puts `.partial` after the compression's extension, and others put it before.
pub fn uncompressed(name: &str) -> String {
    let (name, partial) =
        name.strip_suffix(".partial").map_or((name, ""), |name| (name, ".partial"));
    let plain = COMPRESSIONS.iter().rev().find_map(|extension| name.strip_suffix(extension));
    format!("{}{partial}", plain.unwrap_or(name))
}

fn number(digits: &str) -> Option<u32> {
    let is_digit = |byte| matches!(byte, b'0'..=b'9' | b'A'..=b'F');
    u32::from_str_radix(digits, 16)
        .ok()
        .filter(|_| digits.len() == 8 && digits.bytes().all(is_digit))
}
