//! What an entry is to the guard. The name of its folder says so, and only
//! [`super::Quarantine::change`] makes it another.

use serde::{Deserialize, Serialize};

use crate::policy::Verdict;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Tier {
    Unsafe,
    Routine,
}

impl Tier {
    pub const ALL: [Self; 2] = [Self::Unsafe, Self::Routine];

    pub const fn folder(self) -> &'static str {
        match self {
            Self::Unsafe => "unsafe",
            Self::Routine => "routine",
        }
    }

    pub fn verdict(self) -> Verdict {
        match self {
            Self::Unsafe => Verdict::Unsafe,
            Self::Routine => Verdict::Routine,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    /// A lease covered it.
    Alarmed,
    /// Likewise, and a heal had put it back before.
    DeletedAgain,
    /// It was alarmed and restored, and that has been undone.
    Undone,
    #[default]
    Routine,
    /// It was deleted under `walguard allow`.
    Meant,
    /// A lease covered it, and expected its deleter.
    Expected,
    /// Evidence has ended its alarm.
    Settled,
    /// An operator has ended its alarm.
    Dismissed,
    /// A restore or an undo keeps it, so that it can be reversed.
    Held,
}

impl State {
    pub(super) const ALL: [Self; 9] = [
        Self::Alarmed,
        Self::DeletedAgain,
        Self::Undone,
        Self::Routine,
        Self::Meant,
        Self::Expected,
        Self::Settled,
        Self::Dismissed,
        Self::Held,
    ];

    pub fn tier(self) -> Tier {
        match self {
            Self::Alarmed | Self::DeletedAgain | Self::Undone => Tier::Unsafe,
            _ => Tier::Routine,
        }
    }

    /// That of an entry which an undo puts back into this tier.
    pub fn held_in(tier: Tier) -> Self {
        if tier == Tier::Unsafe { Self::Undone } else { Self::Held }
    }

    pub fn is_for_undo(self) -> bool {
        matches!(self, Self::Undone | Self::Held)
    }

    pub fn has_ended_alarm(self) -> bool {
        matches!(self, Self::Settled | Self::Dismissed)
    }

    /// Whether nobody has said or shown that its delete was right.
    pub fn is_unexplained(self) -> bool {
        self == Self::Routine || self.tier() == Tier::Unsafe
    }

    /// The field `settled` of the public JSON.
    pub fn is_settled(self) -> bool {
        matches!(self, Self::Expected | Self::Settled)
    }

    /// The end of its folder's name, where the tier and `+held` do not tell it.
    pub(super) fn suffix(self) -> &'static str {
        match self {
            Self::DeletedAgain => "+again",
            Self::Meant => "+meant",
            Self::Expected => "+expected",
            Self::Settled => "+settled",
            Self::Dismissed => "+dismissed",
            Self::Alarmed | Self::Undone | Self::Routine | Self::Held => "",
        }
    }
}
