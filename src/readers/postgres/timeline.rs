//! A `.history` file: a line for each earlier timeline, with the position at which it was left.

#[derive(Debug, PartialEq)]
pub struct History {
    pub timeline: u32,
    /// Oldest first.
    ends: Vec<(u32, u64)>,
}

impl History {
    /// The first timeline has no file.
    pub const FIRST: Self = Self { timeline: 1, ends: Vec::new() };

    /// Each line is `1<tab>0/3000000<tab>a reason`. Without its reason, it may have been cut short.
    pub fn parse(timeline: u32, text: &[u8]) -> Option<Self> {
        let text = String::from_utf8_lossy(text);
        let lines = text.lines().filter(|line| !(line.trim().is_empty() || line.starts_with('#')));
        let end = |line: &str| {
            let [parent, position, _reason] = line.splitn(3, '\t').collect::<Vec<_>>()[..] else {
                return None;
            };
            let half = |digits| u32::from_str_radix(digits, 16).ok().map(u64::from);
            let (high, low) = position.split_once('/')?;
            Some((parent.parse().ok()?, half(high)? << 32 | half(low)?))
        };
        let ends: Vec<(u32, u64)> = lines.map(end).collect::<Option<_>>()?;
        let is_in_order = ends.is_sorted_by(|older, newer| older.0 < newer.0 && older.1 <= newer.1);
        (is_in_order && ends.last()?.0 < timeline).then_some(Self { timeline, ends })
    }

    /// Where this timeline's past leaves an earlier one. `None` if that is no part of it.
    pub fn end_of(&self, earlier: u32) -> Option<u64> {
        self.ends.iter().find(|(timeline, _)| *timeline == earlier).map(|(_, end)| *end)
    }
}
