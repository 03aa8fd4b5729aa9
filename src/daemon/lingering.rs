//! Every new mount namespace gets a copy of the mount, which would keep the guard running after
//! its unmount. So it ends by itself once no such copy is in use.

use std::io;
use std::time::{Duration, Instant};

use super::namespaces;
use crate::sys::mounts;

/// How often a mount that lives on only elsewhere is looked at again.
const TICK: Duration = Duration::from_secs(2);

pub enum Presence {
    Here,
    /// With the end of a sentence that says by what.
    UsedElsewhere(String),
    Unused,
}

impl Presence {
    pub fn of(device: u64) -> Self {
        if mounts::all().map_or(true, |all| all.iter().any(|it| it.dev == device)) {
            return Self::Here;
        }
        namespaces::why_lingering(device).map_or(Self::Unused, Self::UsedElsewhere)
    }
}

pub struct Lingering {
    device: u64,
    mounts: mounts::Watch,
    next_look: Option<Instant>,
}

impl Lingering {
    pub fn new(device: u64) -> io::Result<Self> {
        Ok(Self { device, mounts: mounts::Watch::open()?, next_look: Some(Instant::now()) })
    }

    /// `None` if it is not yet time to look again.
    pub fn look(&mut self) -> Option<Presence> {
        let is_due = self.next_look.is_some_and(|then| then <= Instant::now());
        let presence = (self.mounts.has_changed() || is_due).then(|| Presence::of(self.device))?;
        self.next_look = (!matches!(presence, Presence::Here)).then(|| Instant::now() + TICK);
        Some(presence)
    }
}
