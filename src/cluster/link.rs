//! The present connection to etcd, and a copy of its keys that a watch keeps current.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use parking_lot::{Condvar, Mutex};

use super::connection::{Connection, Event, Expect, Item, PATIENCE, Write};
use super::keys;
use crate::sys::clock;

/// How long after losing etcd a caller still waits for it, which covers the election of a leader.
const GRACE: Duration = Duration::from_secs(5);

pub const CONNECTING: &str = "the guard is still connecting to etcd";

pub fn is_outage(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::NotConnected
}

pub fn outage(why: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::NotConnected, why.into())
}

pub struct Link {
    state: Mutex<State>,
    changed: Condvar,
}

pub struct State {
    pub etcd: Result<Arc<dyn Connection>, String>,
    /// When it last came or went.
    pub since: Timestamp,
    grace_ends: Instant,
    pub session: Option<i64>,
    /// The revision up to which the copy, the leases and the facts have every change.
    pub seen: i64,
    /// All but the leases.
    pub keys: BTreeMap<String, Item>,
}

impl State {
    /// The keys that begin with `prefix`, without it.
    pub fn below<'a>(&'a self, prefix: &'a str) -> impl Iterator<Item = (&'a str, &'a Item)> {
        let keys = self.keys.range(prefix.to_owned()..);
        keys.map_while(move |(key, item)| Some((key.strip_prefix(prefix)?, item)))
    }

    /// Zero before the first connection.
    pub fn epoch(&self) -> i64 {
        self.keys.get(keys::FORMED).and_then(|item| item.value.parse().ok()).unwrap_or(0)
    }

    fn is_on(&self, etcd: &Arc<dyn Connection>) -> bool {
        self.etcd.as_ref().is_ok_and(|current| Arc::ptr_eq(current, etcd))
    }
}

impl Link {
    /// Only a guard ever connects.
    pub fn new(is_guard: bool) -> Self {
        let (why, grace) = match is_guard {
            true => (CONNECTING, GRACE),
            false => ("only a guard talks to etcd, and none is mounted here", Duration::ZERO),
        };
        let (etcd, since, grace_ends) = (Err(why.into()), clock::now(), clock::instant() + grace);
        let state =
            State { etcd, since, grace_ends, session: None, seen: 0, keys: BTreeMap::new() };
        Self { state: Mutex::new(state), changed: Condvar::new() }
    }

    pub fn look<T>(&self, look: impl FnOnce(&State) -> T) -> T {
        look(&self.state.lock())
    }

    pub fn is_connected(&self) -> bool {
        self.look(|state| state.etcd.is_ok())
    }

    /// Returns whether `is_done` has come true in time.
    pub fn wait_until(&self, patience: Duration, is_done: impl Fn(&State) -> bool) -> bool {
        clock::wait_until(&self.changed, &mut self.state.lock(), patience, is_done)
    }

    pub fn connect(
        &self,
        etcd: Arc<dyn Connection>,
        session: i64,
        seen: i64,
        keys: BTreeMap<String, Item>,
    ) {
        log::info!("connected to etcd at {}", etcd.address());
        let (since, grace_ends) = (clock::now(), clock::instant());
        *self.state.lock() =
            State { etcd: Ok(etcd), since, grace_ends, session: Some(session), seen, keys };
        self.changed.notify_all();
    }

    /// With `etcd`, only if that is still the connection.
    pub fn disconnect(&self, etcd: Option<&Arc<dyn Connection>>, why: &str) {
        let mut state = self.state.lock();
        if etcd.is_some_and(|etcd| !state.is_on(etcd)) {
            return;
        }
        let before = std::mem::replace(&mut state.etcd, Err(why.into()));
        if before.is_ok() {
            (state.since, state.grace_ends) = (clock::now(), clock::instant() + GRACE);
        }
        drop(state);
        self.changed.notify_all();
        // The details in brackets vary from one attempt to the next.
        if before.err().is_none_or(|before| before.split(" (").next() != why.split(" (").next()) {
            log::warn!("{why}; deletes go on, and nothing is destroyed until etcd is back");
        }
    }

    pub fn is_on(&self, etcd: &Arc<dyn Connection>) -> bool {
        self.look(|state| state.is_on(etcd))
    }

    /// Call this once all else has taken the events in.
    pub fn advance(&self, events: Vec<Event>) {
        let mut state = self.state.lock();
        for Event { key, value, revision } in events {
            state.seen = revision;
            match value.filter(|_| !key.starts_with(keys::LEASE)) {
                Some(value) => state.keys.insert(key, Item { value, revision }),
                None => state.keys.remove(&key),
            };
        }
        self.changed.notify_all();
    }

    fn current(&self) -> io::Result<Arc<dyn Connection>> {
        self.look(|state| state.etcd.clone()).map_err(outage)
    }

    /// Afterwards this host has every change that etcd had before. Returns the sweeper's key.
    pub fn sync(&self) -> io::Result<Option<Item>> {
        let etcd = self.current()?;
        let [head, sweeper] = self.or_disconnect(&etcd, etcd.get([keys::HEAD, keys::SWEEPER]))?;
        self.await_revision(&etcd, head.map_or(0, |head| head.revision)).map(|()| sweeper)
    }

    /// Like [`Self::sync`], and waits for a connection that has only just been lost.
    pub fn sync_patiently(&self) -> io::Result<()> {
        let deadline = clock::instant() + GRACE;
        loop {
            let left = |it: &State| {
                it.grace_ends.min(deadline).saturating_duration_since(clock::instant())
            };
            self.wait_until(self.look(left), |state| state.etcd.is_ok());
            match self.sync() {
                Err(_) if !self.look(left).is_zero() => {}
                synced => return synced.map(drop),
            }
        }
    }

    /// Like [`Etcd::write`], and returns once the watch has brought the change back.
    pub fn write(&self, expected: Vec<Expect>, mut writes: Vec<Write>) -> io::Result<Option<i64>> {
        let etcd = self.current()?;
        writes.push(Write::Put(keys::HEAD.into(), String::new()));
        let revision = self.or_disconnect(&etcd, etcd.write(expected, writes))?;
        self.await_revision(&etcd, revision.unwrap_or(0)).map(|()| revision)
    }

    fn await_revision(&self, etcd: &Arc<dyn Connection>, revision: i64) -> io::Result<()> {
        self.wait_until(PATIENCE, |state| state.seen >= revision || !state.is_on(etcd));
        let is_there = self.look(|state| state.seen >= revision && state.is_on(etcd));
        let behind = || format!("the watch on etcd at {} has fallen behind", etcd.address());
        self.or_disconnect(etcd, is_there.then_some(()).ok_or_else(behind))
    }

    fn or_disconnect<T>(
        &self,
        etcd: &Arc<dyn Connection>,
        outcome: Result<T, String>,
    ) -> io::Result<T> {
        outcome.inspect_err(|why| self.disconnect(Some(etcd), why)).map_err(outage)
    }
}
