//! Telling the other hosts of a cluster where this one changes the quarantine.
//!
//! A notice comes before its change, so that whoever sees a file gone can find its entry. It only
//! says where to look: the folders stay the truth. A host makes one change at a time, so only its
//! last notice can be of a change that is yet to come.

use std::io;
use std::path::PathBuf;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::feed::Feed;
use super::{Cause, Entry, QuarantineDir, Tier, Who};
use crate::text::exact;

pub(super) const FEED: &str = "changes";
const MAX_FILE_BYTES: u64 = 8 << 20;

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Notice {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub arrives: Option<Arrival>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub leaves: Option<Place>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Arrival {
    pub place: Place,
    pub cause: Cause,
    pub who: Who,
    pub since: i64,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Place {
    pub tier: Tier,
    pub folder: String,
    #[serde(with = "exact")]
    pub path: PathBuf,
}

impl Place {
    pub fn of(entry: &Entry) -> Self {
        Self { tier: entry.tier(), folder: entry.folder.name(), path: entry.path().into() }
    }
}

impl Notice {
    pub fn arrival(entry: &Entry) -> Self {
        let (cause, who) = (entry.cause.clone(), entry.incident().who.clone());
        let arrival = Arrival { place: Place::of(entry), cause, who, since: entry.since };
        Self { arrives: Some(arrival), leaves: None }
    }

    pub fn departure(entry: &Entry) -> Self {
        Self { arrives: None, leaves: Some(Place::of(entry)) }
    }
}

pub struct Outbox {
    /// `None` on a single host.
    home: Option<QuarantineDir>,
    /// Opened by the first notice, so that a read-only command writes nothing.
    feed: Mutex<Option<Feed>>,
    is_unflushed: AtomicBool,
    /// A lookup on another host may want a routine entry back, so those cannot wait either.
    pub is_eager: AtomicBool,
    /// How many notices could not be written. The others then read all the folders again.
    pub missed: AtomicU64,
}

impl Outbox {
    pub(super) fn new(quarantine: &QuarantineDir) -> Self {
        let (feed, is_unflushed, is_eager, missed) = Default::default();
        let home = quarantine.host.as_ref().map(|host| host.home.clone());
        Self { home, feed, is_unflushed, is_eager, missed }
    }

    /// Call this with the folders' lock, and make the change before giving that up. It never fails.
    pub(super) fn post(&self, notice: impl FnOnce() -> Notice) {
        let Some(home) = &self.home else { return };
        let notice = notice();
        if let Err(error) = self.append(home, &notice)
            && self.missed.fetch_add(1, Relaxed) == 0
        {
            log::warn!("cannot tell the other hosts of a change, so they see it late: {error}");
        }
        let is_unsafe = notice.arrives.is_some_and(|it| it.place.tier == Tier::Unsafe);
        self.is_unflushed.store(true, Relaxed);
        if is_unsafe || self.is_eager.load(Relaxed) {
            self.flush();
        }
    }

    fn append(&self, home: &QuarantineDir, notice: &Notice) -> io::Result<()> {
        let mut slot = self.feed.lock();
        let mut feed = slot.take().map_or_else(|| Feed::open(home, FEED), Ok)?;
        if feed.lines.length() >= MAX_FILE_BYTES {
            feed.rotate("")?;
        }
        slot.insert(feed).lines.append(serde_json::to_string(notice)?, |_| Ok(()))
    }

    pub fn flush(&self) {
        if self.is_unflushed.swap(false, Relaxed) {
            self.feed.lock().as_ref().inspect(|feed| feed.flush());
        }
    }
}
