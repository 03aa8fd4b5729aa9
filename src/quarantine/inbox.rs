//! How far this host has read the other hosts' notices.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64};

use parking_lot::Mutex;

use super::Incident;
use super::feed::Tail;
use super::notices::Notice;

#[derive(Default)]
pub struct Inbox {
    /// By host. It comes before the quarantine's other locks.
    pub(super) readers: Mutex<BTreeMap<String, Reader>>,
    /// Grows with each change that is seen.
    pub changes: AtomicU64,
    pub needs_rescan: AtomicBool,
}

pub(super) struct Reader {
    pub tail: Tail,
    /// The host's last notice, if its change was not seen.
    pub last: Option<Notice>,
    pub incident: Option<Arc<Incident>>,
}
