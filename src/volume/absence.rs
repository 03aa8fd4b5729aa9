//! Letting the kernel remember that a name is absent, for callers that ask again and again.

use std::ffi::OsStr;
use std::hash::BuildHasher;
use std::io;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustc_hash::FxBuildHasher;

use crate::backing::{NodeAttr, NodeId};
use crate::sys::{Errno, ErrorExt};

/// Short, because a restore has to wait it out. Telling the kernel of a name would take a lock there.
pub const ABSENCE_TIME: Duration = Duration::from_millis(100);
/// For the reply's way, and the kernel's coarse clock.
const MARGIN: Duration = Duration::from_millis(50);

pub struct Absences(Mutex<State>);

struct State {
    /// The hash of the last name that was not found.
    last_miss: u64,
    last_cached: Instant,
    /// How often [`Absences::outwait`] was called.
    waits: u64,
}

impl Default for Absences {
    fn default() -> Self {
        // The last worker may have just had one cached.
        Self(State { last_miss: 0, last_cached: Instant::now(), waits: 0 }.into())
    }
}

impl Absences {
    /// `None` is an absence that the kernel may keep for [`ABSENCE_TIME`].
    pub fn look_up(
        &self,
        at: (NodeId, &OsStr),
        is_allowed: impl FnOnce() -> bool,
        look: impl FnOnce() -> io::Result<NodeAttr>,
    ) -> io::Result<Option<NodeAttr>> {
        let waits = self.0.lock().waits;
        let error = match look() {
            Err(error) if error.is(Errno::NOENT) => error,
            found => return found.map(Some),
        };
        let (key, is_allowed) = (FxBuildHasher.hash_one(at), is_allowed());
        let mut state = self.0.lock();
        let is_repeated = std::mem::replace(&mut state.last_miss, key) == key;
        // A restore since the look began has not waited for this answer.
        if !(is_repeated && is_allowed && state.waits == waits) {
            return Err(error);
        }
        state.last_cached = Instant::now();
        Ok(None)
    }

    /// Waits until the absences from before this call have run out.
    pub fn outwait(&self) {
        let mut state = self.0.lock();
        state.waits += 1;
        let age = state.last_cached.elapsed();
        drop(state);
        std::thread::sleep((ABSENCE_TIME + MARGIN).saturating_sub(age));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::backing::ROOT;

    #[test]
    fn a_miss_that_a_restore_overtook_is_not_cached() {
        let absences = Absences::default();
        let is_cached = |meanwhile: &dyn Fn()| {
            let look = || {
                meanwhile();
                Err(Errno::NOENT.into())
            };
            absences.look_up((ROOT, "log".as_ref()), || true, look).is_ok()
        };
        assert!(!is_cached(&|| {}), "the first miss");
        assert!(is_cached(&|| {}));
        assert!(!is_cached(&|| absences.outwait()));
    }
}
