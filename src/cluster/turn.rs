//! Who may destroy an entry: the one host that sweeps, or an operator on any.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::connection::{Expect, Write};
use super::link::outage;
use super::{Cluster, keys};
use crate::quarantine::Permit;
use crate::sys::clock;

/// One read of etcd serves for this long. It is the permit that keeps it true meanwhile.
const CLEARANCE: Duration = Duration::from_millis(200);

#[derive(Clone, Copy, PartialEq)]
pub enum Authority {
    Sweeper,
    Operator,
    /// An operator who cannot wait for etcd. The permit still vouches for the leases.
    WithoutEtcd,
}

impl Cluster {
    /// As far as the watch has shown.
    pub(super) fn has_turn(&self) -> bool {
        let is_ours = |revision| revision == self.turn.load(Relaxed);
        self.link.look(|it| {
            it.etcd.is_ok() && it.keys.get(keys::SWEEPER).is_some_and(|key| is_ours(key.revision))
        })
    }

    /// Becomes the sweeper if there is none, or if that was this host's last worker.
    pub fn seek_turn(&self) -> io::Result<()> {
        let (holder, session) =
            self.link.look(|it| (it.keys.get(keys::SWEEPER).cloned(), it.session));
        let is_free = holder.as_ref().is_none_or(|holder| holder.value == self.host);
        let Some(session) = session.filter(|_| is_free && self.is_connected() && !self.has_turn())
        else {
            return Ok(());
        };
        let expected = Expect::Revision(keys::SWEEPER.into(), holder.map_or(0, |it| it.revision));
        let claim = Write::PutFor(session, keys::SWEEPER.into(), self.host.clone());
        if let Some(revision) = self.link.write(vec![expected], vec![claim])? {
            self.quarantine.revoke_permits()?;
            self.turn.store(revision, Relaxed);
            log::info!("this host now sweeps the quarantine");
        }
        Ok(())
    }

    /// A permit to destroy under, with a linearizable read of etcd since it was made.
    pub(super) fn clear(&self, authority: Authority) -> io::Result<Arc<Permit>> {
        let permit = self.quarantine.spending_reserve(|| self.replica.permit());
        let (permit, started) = (permit?, clock::instant());
        if authority == Authority::WithoutEtcd {
            return Ok(permit);
        }
        let last = self.clearances.lock()[authority as usize].clone();
        if last.is_some_and(|(last, then)| {
            Arc::ptr_eq(&last, &permit) && clock::since(then) < CLEARANCE
        }) {
            return Ok(permit);
        }
        let sweeper = self.link.sync()?.map(|key| key.revision);
        if authority == Authority::Sweeper && sweeper != Some(self.turn.load(Relaxed)) {
            return Err(outage("another host sweeps now"));
        }
        self.clearances.lock()[authority as usize] = Some((permit.clone(), started));
        Ok(permit)
    }
}
