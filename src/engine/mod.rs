//! A request in, a decision out. The engine reads evidence, and changes no file.

mod advice;
mod decide;
mod entries;
mod facts;
mod moved;
mod obstacle;
mod plan;
mod planner;
mod rebuilds;
mod request;
mod rules;
mod settle;
mod snapshot;
mod undo;
mod wipe;

pub use advice::Advice;
pub use entries::outlived_key;
pub use obstacle::{Obstacle, occupant};
pub use plan::{Fate, Plan, Summary, best_version};
pub use planner::{Planner, Wish};
pub use rebuilds::Outlook;
pub use request::{Decision, DestructiveOp};
pub use rules::Rules;
pub use snapshot::{Engine, Sources};
pub use wipe::Wipes;
