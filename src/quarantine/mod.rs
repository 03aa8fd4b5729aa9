//! Where saved files wait: `TIER/FOLDER/original/path`, as plain files.
//!
//! Every change is one rename, link or unlink, so at any instant a file is in its place or here.

mod catch_up;
mod change;
mod copies;
mod damage;
mod destroy;
mod dir;
mod entry;
mod evict;
mod feed;
mod folders;
mod hosts;
mod inbox;
mod index;
mod journal;
mod lines;
pub mod margin;
mod mend;
mod mender;
mod notes;
mod notices;
mod own_files;
mod path;
mod permit;
mod pointer;
mod progress;
mod reserve;
mod restores;
mod scan;
pub mod staging;
mod state;
mod store;
mod unsynced;

pub use change::{Change, NewEntry, Transfer};
pub use copies::{HISTORY_FILE, LEASES_FILE};
pub use damage::Damage;
pub use dir::{NAME, QuarantineDir};
pub use entry::{Cause, Contents, Entry, EntryId, Folder, Incident, RestoreId, Who};
pub use evict::{Candidate, Pressure, Shortfall};
pub use feed::{Feed, Tail};
pub use folders::Model;
pub use index::Totals;
pub use journal::{Event, Journal, Position, Record};
pub use lines::LineFile;
pub use notes::Note;
pub use permit::Permit;
pub use pointer::Pointer;
pub use restores::{Move, Origin, Receipt};
pub use staging::Staged;
pub use state::{State, Tier};
pub use store::Quarantine;
