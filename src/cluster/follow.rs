//! Keeping a guard connected: read all of etcd, watch it, and after any failure start over.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::connection::{BATCH, Connection, Event, Expect, Item, Outcome, PATIENCE, Watch, Write};
use super::replica::{Stamp, Update};
use super::{Cluster, Etcd, HostState, keys};
use crate::evidence::{Fact, Observations};
use crate::lease::Lease;
use crate::sys::clock;

const BEAT: Duration = Duration::from_secs(1);
/// How long a host's turn as the sweeper outlasts it.
const LONGEST_SESSION: Duration = Duration::from_secs(10);
const RETRY: (Duration, Duration) = (Duration::from_millis(50), Duration::from_secs(2));

/// Returns at the unmount. `connected` is called for each new connection.
pub fn run(cluster: &Cluster, observed: &Observations, connected: impl Fn()) {
    let mut pause = RETRY.0;
    while !cluster.is_stopping.load(Relaxed) {
        let (follower, started) = (Follower { cluster, observed }, clock::instant());
        let follow = || -> Outcome<Infallible> {
            let etcd = Etcd::connect(&cluster.settings(), &cluster.membership.id)?;
            let mut following = follower.start(Arc::new(etcd))?;
            connected();
            loop {
                follower.advance(&mut following)?;
            }
        };
        let Err(why) = follow();
        follower.give_up(&why);
        pause = if clock::since(started) > 2 * PATIENCE { RETRY.0 } else { RETRY.1.min(2 * pause) };
        clock::sleep(pause);
    }
}

pub struct Follower<'a> {
    pub cluster: &'a Cluster,
    pub observed: &'a Observations,
}

/// A connection that has been caught up with.
pub struct Following {
    etcd: Arc<dyn Connection>,
    watch: Watch,
    session: i64,
    epoch: i64,
    next_beat: Instant,
    /// A revision that the watch should have reached, and since when.
    last_head: (i64, Instant),
}

impl Follower<'_> {
    pub fn start(&self, etcd: Arc<dyn Connection>) -> Outcome<Following> {
        let session = self.open_session(&*etcd)?;
        let (epoch, revision, mut items) = self.read_or_fill(&*etcd)?;
        let _ = crate::fault::step("etcd.watch");
        let watch = etcd.clone().watch_after(revision)?;
        self.take_in_all(Stamp(epoch, last_change(&items)), &mut items);
        self.cluster.link.connect(etcd.clone(), session, revision, items);
        let (next_beat, last_head) = (clock::instant() + BEAT, (0, clock::instant()));
        Ok(Following { etcd, watch, session, epoch, next_beat, last_head })
    }

    /// Waits for the next changes and takes them in. It keeps the session alive meanwhile.
    pub fn advance(&self, following: &mut Following) -> Outcome<()> {
        let Following { etcd, watch, session, epoch, next_beat, last_head } = following;
        let link = &self.cluster.link;
        if !link.is_on(etcd) {
            return Err(link.look(|state| state.etcd.as_ref().err().cloned()).unwrap_or_default());
        }
        self.take_in(*epoch, watch(next_beat.saturating_duration_since(clock::instant()))?)?;
        if clock::instant() < *next_beat {
            return Ok(());
        }
        if !etcd.is_made_from(&self.cluster.settings()) {
            return Err("the settings under [cluster] have changed".into());
        }
        // A member that is cut off from the others goes on with a watch that brings nothing.
        etcd.renew_session(*session)?;
        let [head, _] = etcd.get([keys::HEAD, keys::SWEEPER])?;
        if link.look(|state| state.seen) >= last_head.0 {
            *last_head = (head.map_or(0, |head| head.revision), clock::instant());
        } else if clock::since(last_head.1) > 2 * PATIENCE {
            return Err(format!("the watch on etcd at {} has fallen behind", etcd.address()));
        }
        *next_beat = clock::instant() + BEAT;
        Ok(())
    }

    pub fn give_up(&self, why: &str) {
        if !self.cluster.is_stopping.load(Relaxed) {
            self.cluster.link.disconnect(None, why);
        }
    }

    /// The old one if it has lasted, so that a change of member does not cost the turn.
    fn open_session(&self, etcd: &dyn Connection) -> Outcome<i64> {
        let ttl = self.cluster.settings().lost_after.min(LONGEST_SESSION);
        let old = self.cluster.link.look(|state| state.session);
        let old = old.filter(|&session| etcd.renew_session(session).is_ok());
        let session = old.map_or_else(|| etcd.open_session(ttl), Ok)?;
        let key = format!("{}{}", keys::HOST, self.cluster.host);
        etcd.write(Vec::new(), vec![Write::PutFor(session, key, String::new())]).map(|_| session)
    }

    /// An etcd that is new, wiped or put back from a backup is first filled from the quarantine.
    fn read_or_fill(&self, etcd: &dyn Connection) -> Outcome<(i64, i64, BTreeMap<String, Item>)> {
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
    fn fill(
        &self,
        etcd: &dyn Connection,
        latest: Stamp,
        items: &BTreeMap<String, Item>,
    ) -> Outcome<bool> {
        let (cluster, hosts) = (self.cluster, self.cluster.survey().unwrap_or_default());
        let mut others = hosts
            .iter()
            .filter(|(name, host)| **name != cluster.host && host.state == HostState::Up);
        if let Some((name, _)) =
            others.find(|(_, it)| it.card.etcd.is_some_and(|id| id != etcd.cluster_id()))
        {
            return Err(format!(
                "etcd at {} is not the one that the host {name} uses",
                etcd.address()
            ));
        }
        let leases = cluster.replica.table.all();
        let put = |lease: &Lease| {
            (format!("{}{}", keys::LEASE, lease.id), serde_json::to_string(lease).ok())
        };
        let stale =
            items.keys().filter(|key| key.starts_with(keys::LEASE)).map(|key| (key.clone(), None));
        let values: BTreeMap<_, _> = stale.chain(leases.iter().map(put)).collect();
        let epoch = clock::now().as_microsecond().max(latest.0 + 1);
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
