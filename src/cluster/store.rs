//! Leases kept in etcd.

use std::io;
use std::sync::Arc;

use super::connection::{BATCH, Expect, Write};
use super::link::Link;
use super::replica::{Replica, Stamp, Update};
use super::{Cluster, keys};
use crate::lease::{Change, Lease, LeaseStore, LeaseTable};

pub struct EtcdLeases {
    link: Arc<Link>,
    replica: Arc<Replica>,
    /// What the table was as of, before the changes were planned.
    planned_at: Stamp,
}

/// One lease's change.
struct Step {
    id: String,
    becomes: Option<Lease>,
    is_new: bool,
}

impl EtcdLeases {
    pub fn new(cluster: &Cluster) -> Self {
        let (link, replica) = (cluster.link.clone(), cluster.replica.clone());
        Self { link, replica, planned_at: Stamp::default() }
    }

    fn write(&self, steps: &[Step]) -> io::Result<bool> {
        let Stamp(epoch, revision) = self.planned_at;
        let mut expected = vec![Expect::Value(keys::FORMED.into(), epoch.to_string())];
        let mut writes = Vec::new();
        for Step { id, becomes, is_new } in steps {
            let key = || format!("{}{id}", keys::LEASE);
            expected.push(Expect::UnchangedSince(key(), revision));
            // A deleted key has no revision, and a renewal must not bring it back.
            expected.extend((!is_new).then(|| Expect::Present(key())));
            writes.push(match becomes {
                Some(lease) => Write::Put(key(), serde_json::to_string(lease)?),
                None => Write::Delete(key()),
            });
        }
        let Some(revision) = self.link.write(expected, writes)? else { return Ok(false) };
        let update = |Step { id, becomes, .. }: &Step| match becomes {
            Some(lease) => Update::Put(Stamp(epoch, revision), lease.clone().into()),
            None => Update::Remove(Stamp(epoch, revision), id.clone()),
        };
        self.replica.announce(&Vec::from_iter(steps.iter().map(update))).map(|()| true)
    }
}

impl LeaseStore for EtcdLeases {
    fn refresh(&mut self) -> io::Result<()> {
        self.link.sync_patiently()?;
        self.planned_at = self.link.look(|state| Stamp(state.epoch(), state.seen));
        Ok(())
    }

    /// The watch makes the changes in the table.
    fn apply(&mut self, changes: Vec<Change>, table: &LeaseTable) -> io::Result<bool> {
        let mut steps = Vec::new();
        for change in changes {
            let step = |id, becomes, is_new| Step { id, becomes, is_new };
            match change {
                Change::Put(lease) => steps.push(step(lease.id.clone(), Some(lease), true)),
                Change::Amend { lease, dropped } => {
                    let Some(old) = table.get(&lease.id) else { return Ok(false) };
                    steps.push(step(old.id.clone(), Some(old.amended(&lease, &dropped)), false));
                }
                Change::Remove(ids) => {
                    steps.extend(ids.into_iter().map(|id| step(id, None, false)))
                }
            }
        }
        steps.chunks(BATCH).try_fold(true, |so_far, batch| Ok(so_far && self.write(batch)?))
    }
}
