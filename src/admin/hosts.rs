//! `cluster forget`.

use crate::cluster::HostState;
use crate::error::{Cannot, Result, fail};
use crate::quarantine::{Event, Record};
use crate::text::escaped;
use crate::volume::Volume;
use crate::volume::settings::{change_leases, journal_end_with_host};

/// Returns how many leases have ended with it.
pub fn forget(volume: &Volume, name: &str) -> Result<usize> {
    let shown = escaped(name);
    let Some(cluster) = volume.hosts.cluster() else {
        fail!("{} does not belong to a cluster", escaped(&volume.site.dir))
    };
    let hosts = cluster.hosts_afresh().cannot("list the hosts")?;
    let Some((name, state)) = hosts.iter().find(|(host, _)| host.eq_ignore_ascii_case(name)) else {
        let names: Vec<_> = hosts.iter().map(|(host, _)| &**host).collect();
        fail!("there is no host {shown}; the hosts are {}", escaped(&names.join(", ")))
    };
    if matches!(state, HostState::Up | HostState::CutOff) {
        fail!(
            "the guard on {shown} has been heard within `lost_after`; unmount it there, or wait until it is lost"
        );
    }
    let cannot = format!("forget {shown}");
    let mut leases = change_leases(volume, |leases| leases.release_host(name)).cannot(&cannot)?;
    leases.retain(|lease| !lease.lapsed);
    leases.iter().for_each(|lease| journal_end_with_host(volume, lease));
    cluster.forget(name).cannot(&cannot)?;
    volume.quarantine.journal.add(&Record::note(Event::Policy, format!("forgot the host {shown}")));
    Ok(leases.len())
}
