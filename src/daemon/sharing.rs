//! The worker's background loops in a cluster. Each waits for something else, and none for another.

use std::io;
use std::sync::Arc;
use std::thread::sleep;
use std::time::Duration;

use super::spawn;
use super::sweeper::Failure;
use crate::cluster::{Cluster, follow, is_outage};
use crate::volume::{Volume, sharing};

const TICK: Duration = Duration::from_millis(100);
const BEAT: Duration = Duration::from_secs(1);
/// Between two sendings of facts, so that a busy host makes few requests.
const GATHER: Duration = Duration::from_millis(50);
const STAGING_EVERY: u64 = 3600;

pub fn start(volume: &Arc<Volume>) -> io::Result<()> {
    let start = |name, work: fn(&Volume, &Cluster)| {
        let volume = volume.clone();
        spawn(name, move || volume.hosts.cluster().into_iter().for_each(|it| work(&volume, it)))
    };
    if volume.hosts.cluster().is_none() {
        return Ok(());
    }
    start("etcd", |volume, cluster| {
        follow::run(cluster, &volume.observed, || sharing::offer_open_files(volume));
    })?;
    start("publish", publish)?;
    start("card", beat)?;
    start("cluster", do_chores)?;
    start("catch-up", catch_up)
}

fn publish(volume: &Volume, cluster: &Cluster) {
    loop {
        volume.observed.history.unshared.wait(BEAT);
        // What cannot be sent stays on the list, and the connection has said why.
        match sharing::publish(volume, cluster) {
            Ok(false) => cluster.pause(GATHER / 10),
            Ok(true) => cluster.pause(GATHER),
            Err(_) => cluster.await_connection(BEAT),
        }
    }
}

fn beat(volume: &Volume, cluster: &Cluster) {
    let mut failure = Failure::default();
    loop {
        failure.note("show the other hosts that this one lives", sharing::beat(volume, cluster));
        cluster.await_change_of_hosts(BEAT);
    }
}

fn do_chores(volume: &Volume, cluster: &Cluster) {
    let mut failure = Failure::default();
    for round in 0.. {
        let done = sharing::do_chores(volume, cluster, round % 5 == 0);
        failure.note(
            "do its part in the cluster",
            done.or_else(|it| if is_outage(&it) { Ok(()) } else { Err(it) }),
        );
        sleep(TICK);
    }
}

fn catch_up(volume: &Volume, _: &Cluster) {
    let (sources, mut failure) = (volume.sources(), Failure::default());
    let (quarantine, mut revision) = (sources.quarantine, 0);
    let _ = quarantine.scanned.wait_for_all();
    for round in 0.. {
        volume.catch_up();
        // Another host may have released a lease that kept entries.
        if std::mem::replace(&mut revision, sources.leases.revision()) != revision {
            quarantine.reconsider();
        }
        let cleared =
            if round % STAGING_EVERY == 0 { sharing::clear_staging(volume) } else { Ok(()) };
        failure.note("read the quarantine again", quarantine.rescan_if_needed().and(cleared));
        sleep(BEAT);
    }
}
