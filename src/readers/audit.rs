//! What is missing from an archive. The field names are the public JSON.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Audit {
    /// The first few.
    pub gaps: Vec<Gap>,
    /// How many segments all the gaps lack.
    pub missing_segments: u64,
    /// Whether any gap is in DIR, and not in an archive that DIR's daemon writes to.
    pub has_own_gaps: bool,
    /// Why an archive could not be examined, as escaped text.
    pub unreadable: Vec<String>,
}

/// A run of segments that a restore from the oldest backup would stop at.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Gap {
    pub archive: String,
    pub first: String,
    pub last: String,
    pub segments: u64,
}

impl Audit {
    const GAPS_KEPT: usize = 20;

    pub fn add(&mut self, gap: Gap, is_own: bool) {
        self.missing_segments = self.missing_segments.saturating_add(gap.segments);
        self.has_own_gaps |= is_own;
        if self.gaps.len() < Self::GAPS_KEPT {
            self.gaps.push(gap);
        }
    }
}
