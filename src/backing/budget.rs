//! Each open file costs the worker a descriptor. This shares them out, so that nobody has them all.

use std::io;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use dashmap::DashMap;
use rustc_hash::FxBuildHasher;
use rustix::process::{Resource, getrlimit};

use crate::sys::Errno;

/// For the guard's own work: a few for each request thread.
const RESERVE: usize = 2048;

pub struct Budget {
    limit: usize,
    total: AtomicUsize,
    by_user: DashMap<u32, usize, FxBuildHasher>,
}

impl Default for Budget {
    fn default() -> Self {
        let all = getrlimit(Resource::Nofile).current.map_or(usize::MAX / 8, |all| all as usize);
        Self { limit: all - RESERVE.min(all / 4), total: 0.into(), by_user: DashMap::default() }
    }
}

impl Budget {
    /// Whatever one user has, some are left for the next. `is_owner` is whether this one owns the
    /// file or DIR, as a daemon does. It is asked only when descriptors are scarce.
    pub fn admit(&self, uid: u32, is_owner: impl FnOnce() -> bool) -> io::Result<()> {
        let left = self.limit.saturating_sub(self.total.load(Relaxed));
        let own = self.by_user.get(&uid).map_or(0, |own| *own);
        // One user can have many uids, so strangers also stop together, well before the end.
        let is_plenty = 3 * own < left && 10 * left > self.limit;
        match is_plenty || (own < 7 * left && (uid == 0 || is_owner())) {
            true => Ok(()),
            false => Err(Errno::MFILE.into()),
        }
    }

    pub(super) fn take(&self, uid: u32) {
        self.total.fetch_add(1, Relaxed);
        *self.by_user.entry(uid).or_default() += 1;
    }

    pub(super) fn give_back(&self, uid: u32) {
        self.total.fetch_sub(1, Relaxed);
        self.by_user.remove_if_mut(&uid, |_, own| {
            *own -= 1;
            *own == 0
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn exhaust(budget: &Budget, uid: u32, is_owner: bool) -> usize {
        std::iter::from_fn(|| budget.admit(uid, || is_owner).ok().map(|()| budget.take(uid)))
            .count()
    }

    #[test]
    fn no_user_and_no_crowd_of_strangers_takes_them_all() {
        let budget = Budget { limit: 16_000, ..Budget::default() };
        assert_eq!(exhaust(&budget, 1, true), 14_000);
        assert!(exhaust(&budget, 0, false) > 1000);

        let budget = Budget { limit: 16_000, ..Budget::default() };
        assert_eq!(exhaust(&budget, 1, false), 4000);
        (2..10_000).for_each(|uid| _ = exhaust(&budget, uid, false));
        assert!(exhaust(&budget, 10_000, true) > 1000 && exhaust(&budget, 0, false) > 100);
    }
}
