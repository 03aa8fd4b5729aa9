//! One mount. It carries out each call, has the engine decide those that would destroy something,
//! and notes the opens, lookups and crashes that rules infer from.

mod absence;
pub mod audit;
mod awaiting;
mod calls;
mod clock;
mod counts;
mod execute;
mod gate;
pub mod heal;
mod hold;
mod incidents;
mod loss;
mod move_back;
mod namespace;
mod observe;
mod open;
mod overwrite;
mod parts;
mod passthrough;
pub mod rebuilds;
pub mod reclaim;
mod remove;
mod rename;
mod report;
mod restore;
pub mod settings;
mod settler;
pub mod sharing;
mod start;
mod transaction;
mod truncate;
pub mod upkeep;

pub use absence::ABSENCE_TIME;
pub use counts::{Counter, VerdictCount};
pub use execute::Job;
pub use open::{Location, Purpose, open};
pub use parts::{Hooks, Volume};
pub use settler::Settler;
