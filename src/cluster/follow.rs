//! Keeping a guard connected: read all of etcd, watch it, and after any failure start over.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use jiff::Timestamp;

use super::etcd::{BATCH, Etcd, Event, Expect, Item, Outcome, PATIENCE, Write};
use super::replica::{Stamp, Update};
use super::{Cluster, HostState, keys};
use crate::evidence::{Fact, Observations};
use crate::lease::Lease;

const BEAT: Duration = Duration::from_secs(1);
/// How long a host's turn as the sweeper outlasts it.
const LONGEST_SESSION: Duration = Duration::from_secs(10);
const RETRY: (Duration, Duration) = (Duration::from_millis(50), Duration::from_secs(2));

struct Follower<'a> {
    cluster: &'a Cluster,
    observed: &'a Observations,
    session: Option<i64>,
}

/// Returns at the unmount. `connected` is called for each new connection.
pub fn run(cluster: &Cluster, observed: &Observations, connected: impl Fn()) {
    let (mut follower, mut pause) = (Follower { cluster, observed, session: None }, RETRY.0);
    while !cluster.is_stopping.load(Relaxed) {
        let started = Instant::now();
        let Err(why) = follower.connect_and_watch(&connected);
        if !cluster.is_stopping.load(Relaxed) {
            cluster.link.disconnect(None, &why);
        }
        pause = if started.elapsed() > 2 * PATIENCE { RETRY.0 } else { RETRY.1.min(2 * pause) };
        std::thread::sleep(pause);
    }
}

impl Follower<'_> {
    fn connect_and_watch(&mut self, connected: impl Fn()) -> Outcome<Infallible> {
        let (cluster, link) = (self.cluster, &self.cluster.link);
        let etcd = Arc::new(Etcd::connect(&cluster.settings(), &cluster.membership.id)?);
        let session = self.open_session(&etcd)?;
        let (epoch, revision, mut items) = self.read_or_fill(&etcd)?;
        let _ = crate::fault::step("etcd.watch");
        let mut watch = etcd.watch_after(revision)?;
        self.take_in_all(Stamp(epoch, last_change(&items)), &mut items);
        link.connect(etcd.clone(), session, revision, items);
        connected();
        let (mut next_beat, mut last_head) = (Instant::now() + BEAT, (0, Instant::now()));
        while link.is_on(&etcd) {
            let events = watch.next(next_beat.saturating_duration_since(Instant::now()))?;
            self.take_in(epoch, events)?;
            if Instant::now() < next_beat {
                continue;
            }
            if !etcd.is_made_from(&cluster.settings()) {
                return Err("the settings under [cluster] have changed".into());
            }
            // A member that is cut off from the others goes on with a watch that brings nothing.
            let [head] = etcd.renew_session(session).and_then(|()| etcd.get([keys::HEAD]))?;
            if link.look(|state| state.seen) >= last_head.0 {
                last_head = (head.map_or(0, |head| head.revision), Instant::now());
            } else if last_head.1.elapsed() > 2 * PATIENCE {
                return Err(format!("the watch on etcd at {} has fallen behind", etcd.address));
            }
            next_beat = Instant::now() + BEAT;
        }
        Err(link.look(|state| state.etcd.as_ref().err().cloned()).unwrap_or_default())
    }

    /// The old one if it has lasted, so that a change of member does not cost the turn.
    fn open_session(&mut self, etcd: &Etcd) -> Outcome<i64> {
        let ttl = self.cluster.settings().lost_after.min(LONGEST_SESSION);
        let old = self.session.filter(|&session| etcd.renew_session(session).is_ok());
        let session = *self.session.insert(old.map_or_else(|| etcd.open_session(ttl), Ok)?);
        let key = format!("{}{}", keys::HOST, self.cluster.host);
        etcd.write(Vec::new(), vec![Write::PutFor(session, key, String::new())]).map(|_| session)
    }

    /// An etcd that is new, wiped or put back from a backup is first filled from the quarantine.
    fn read_or_fill(&self, etcd: &Etcd) -> Outcome<(i64, i64, BTreeMap<String, Item>)> {
        let (replica, mut has_filled) = (&self.cluster.replica, false);
        loop {
            replica
                .read_logs()
                .map_err(|error| format!("cannot read the leases in the quarantine: {error}"))?;
            let (latest, (revision, items)) = (replica.latest(), etcd.get_all()?);
            let epoch = items.get(keys::FORMED).and_then(|item| item.value.parse().ok());
            let Some(epoch) = epoch.filter(|&epoch| Stamp(epoch, last_change(&items)) >= latest)
            else {
                has_filled = self.fill(etcd, latest, &items)?;
                continue;
            };
            if has_filled || ![0, epoch].contains(&self.cluster.link.look(|state| state.epoch())) {
                self.observed.history.share_all();
            }
            return Ok((epoch, revision, items));
        }
    }

    /// Returns false if another host was first.
    fn fill(&self, etcd: &Etcd, latest: Stamp, items: &BTreeMap<String, Item>) -> Outcome<bool> {
        let (cluster, hosts) = (self.cluster, self.cluster.survey().unwrap_or_default());
        let mut others = hosts
            .iter()
            .filter(|(name, host)| **name != cluster.host && host.state == HostState::Up);
        if let Some((name, _)) =
            others.find(|(_, it)| it.card.etcd.is_some_and(|id| id != etcd.cluster_id))
        {
            return Err(format!(
                "etcd at {} is not the one that the host {name} uses",
                etcd.address
            ));
        }
        let leases = cluster.replica.table.all();
        let put = |lease: &Lease| {
            (format!("{}{}", keys::LEASE, lease.id), serde_json::to_string(lease).ok())
        };
        let stale =
            items.keys().filter(|key| key.starts_with(keys::LEASE)).map(|key| (key.clone(), None));
        let values: BTreeMap<_, _> = stale.chain(leases.iter().map(put)).collect();
        let epoch = Timestamp::now().as_microsecond().max(latest.0 + 1);
        let values: Vec<_> =
            values.into_iter().chain([(keys::FORMED.into(), Some(epoch.to_string()))]).collect();
        let (formed, mut revision) = (items.get(keys::FORMED).map_or(0, |item| item.revision), 0);
        for batch in values.chunks(BATCH) {
            let writes = batch.iter().cloned().map(|(key, value)| Write::set(key, value)).collect();
            match etcd.write(vec![Expect::Revision(keys::FORMED.into(), formed)], writes)? {
                Some(written) => revision = written,
                None => return Ok(false),
            }
        }
        log::info!(
            "etcd did not have this cluster, and has been given its {} leases",
            leases.len()
        );
        cluster.replica.apply(Update::All(Stamp(epoch, revision), leases));
        let _ = cluster.replica.log_all();
        Ok(true)
    }

    /// Takes the leases out of `items`.
    fn take_in_all(&self, stamp: Stamp, items: &mut BTreeMap<String, Item>) {
        let leases = items.extract_if(.., |key, _| key.starts_with(keys::LEASE));
        let leases = leases.filter_map(|(key, item)| parse_lease(&key, &item.value)).collect();
        self.cluster.replica.apply(Update::All(stamp, leases));
        let before = self.cluster.link.look(|state| state.keys.clone());
        let known = self
            .observed
            .history
            .inode_facts()
            .into_iter()
            .map(|it| format!("{}{}", keys::FACT, it.name()));
        for key in before.keys().cloned().chain(known).filter(|key| !items.contains_key(key)) {
            self.take_in_fact(&key, None);
        }
        for (key, item) in items.iter().filter(|(key, item)| before.get(*key) != Some(item)) {
            self.take_in_fact(key, Some(&item.value));
        }
    }

    fn take_in(&self, epoch: i64, events: Vec<Event>) -> Outcome<()> {
        if events.is_empty() {
            return Ok(());
        }
        // Otherwise a wipe of etcd would release every lease.
        if events.iter().any(|event| event.key == keys::FORMED) {
            return Err("this cluster's keys in etcd have been deleted or made anew".into());
        }
        let (replica, has_ask) =
            (&self.cluster.replica, events.iter().any(|it| it.key.starts_with(keys::ASK)));
        for Event { key, value, revision } in &events {
            let stamp = Stamp(epoch, *revision);
            match (key.strip_prefix(keys::LEASE), value) {
                (Some(id), None) => replica.apply(Update::Remove(stamp, id.into())),
                (Some(_), Some(value)) => {
                    if let Some(lease) = parse_lease(key, value) {
                        replica.apply(Update::Put(stamp, lease.into()));
                    }
                }
                (None, value) => self.take_in_fact(key, value.as_deref()),
            }
        }
        if let Some(head) = events.iter().rfind(|event| event.key == keys::HEAD) {
            replica.reach(Stamp(epoch, head.revision));
        }
        self.cluster.link.advance(events);
        if has_ask {
            self.observed.history.unshared.wake();
        }
        Ok(())
    }

    /// What a later release has written may mean nothing to this one.
    fn take_in_fact(&self, key: &str, value: Option<&str>) {
        let open = key.strip_prefix(keys::OPEN).and_then(|rest| rest.split_once('/'));
        if let Some(fact) = key.strip_prefix(keys::FACT).and_then(Fact::parse) {
            let _ = self.observed.import(fact, value);
        } else if let Some((host, Ok(ino))) = open.map(|(host, ino)| (host, ino.parse())) {
            let file = value.and_then(|json| serde_json::from_str(json).ok());
            match host == self.cluster.host {
                // It may be from an earlier worker, so this one looks again.
                true => self.observed.history.unshared.add(Fact::Open(ino)),
                false => self.observed.holders.elsewhere.set(host, ino, file),
            }
        }
    }
}

/// etcd's own revision would not show that it was put back, since any other user advances that.
fn last_change(items: &BTreeMap<String, Item>) -> i64 {
    let revision = |key| items.get(key).map_or(0, |item| item.revision);
    revision(keys::HEAD).max(revision(keys::FORMED))
}

fn parse_lease(key: &str, json: &str) -> Option<Lease> {
    serde_json::from_str(json)
        .inspect_err(|error| log::error!("{key} in etcd is no lease: {error}"))
        .ok()
}
