//! An etcd in memory, which hosts can be cut off from, and which can be wiped.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};

use crate::cluster::connection::{Connection, Event, Expect, Item, Outcome, Watch, Write};
use crate::policy::ClusterSettings;
use crate::sys::clock;

#[derive(Default)]
pub struct Etcd {
    pub cut_off: BTreeSet<usize>,
    /// The next write is made, and its writer never hears of it.
    pub loses_reply: bool,
    /// A wipe ends every connection.
    wipes: u32,
    last_session: i64,
    data: Data,
}

#[derive(Default)]
struct Data {
    revision: i64,
    /// Each with the session that it goes with.
    keys: BTreeMap<String, (Item, Option<i64>)>,
    history: Vec<(i64, String, Option<String>)>,
    /// How long each lasts, and when it was renewed.
    sessions: BTreeMap<i64, (Duration, Instant)>,
}

impl Etcd {
    pub fn wipe(&mut self) {
        (self.data, self.wipes) = (Data::default(), self.wipes + 1);
    }

    pub fn expire_sessions(&mut self) {
        let sessions = self.data.sessions.clone().into_iter();
        let expired = sessions.filter(|&(_, (ttl, renewed))| clock::since(renewed) > ttl);
        expired.for_each(|(id, _)| self.data.end_session(id));
    }

    pub fn connect(etcd: &Arc<Mutex<Self>>, host: usize) -> Outcome<Arc<dyn Connection>> {
        let client = Client { etcd: etcd.clone(), host, wipes: etcd.lock().wipes };
        client.data().map(drop)?;
        Ok(Arc::new(client))
    }
}

impl Data {
    fn set(&mut self, key: String, value: Option<String>, session: Option<i64>) {
        let was = match value.clone() {
            Some(value) => {
                self.keys.insert(key.clone(), (Item { value, revision: self.revision }, session))
            }
            None => self.keys.remove(&key),
        };
        if was.is_some() || value.is_some() {
            self.history.push((self.revision, key, value));
        }
    }

    fn end_session(&mut self, id: i64) {
        self.sessions.remove(&id);
        self.revision += 1;
        let keys = self.keys.clone().into_iter().filter(|(_, (_, it))| *it == Some(id));
        keys.for_each(|(key, _)| self.set(key, None, None));
    }

    fn item(&self, key: &str) -> Option<Item> {
        self.keys.get(key).map(|(item, _)| item.clone())
    }

    fn is_as(&self, expected: &Expect) -> bool {
        let revision = |key| self.item(key).map_or(0, |item| item.revision);
        match expected {
            Expect::Revision(key, it) => revision(key) == *it,
            Expect::UnchangedSince(key, it) => revision(key) <= *it,
            Expect::Present(key) => self.keys.contains_key(key),
            Expect::Value(key, it) => self.item(key).is_some_and(|item| item.value == *it),
        }
    }
}

struct Client {
    etcd: Arc<Mutex<Etcd>>,
    host: usize,
    wipes: u32,
}

impl Client {
    fn data(&self) -> Outcome<MappedMutexGuard<'_, Data>> {
        let etcd = self.etcd.lock();
        if etcd.cut_off.contains(&self.host) || etcd.wipes != self.wipes {
            return Err("etcd cannot be reached".into());
        }
        Ok(MutexGuard::map(etcd, |etcd| &mut etcd.data))
    }
}

impl Connection for Client {
    fn address(&self) -> &str {
        "the simulator"
    }

    fn cluster_id(&self) -> u64 {
        1
    }

    fn is_made_from(&self, _: &ClusterSettings) -> bool {
        true
    }

    fn get(&self, keys: [&str; 2]) -> Outcome<[Option<Item>; 2]> {
        self.data().map(|data| keys.map(|key| data.item(key)))
    }

    fn get_all(&self) -> Outcome<(i64, BTreeMap<String, Item>)> {
        let data = self.data()?;
        let items = data.keys.iter().map(|(key, (item, _))| (key.clone(), item.clone()));
        Ok((data.revision, items.collect()))
    }

    fn write(&self, expected: Vec<Expect>, writes: Vec<Write>) -> Outcome<Option<i64>> {
        let mut data = self.data()?;
        let has_ended = |write: &Write| matches!(write, Write::PutFor(id, ..) if !data.sessions.contains_key(id));
        if writes.iter().any(has_ended) {
            return Err("the session has ended".into());
        }
        if !expected.iter().all(|it| data.is_as(it)) {
            return Ok(None);
        }
        data.revision += 1;
        for write in writes {
            match write {
                Write::Put(key, value) => data.set(key, Some(value), None),
                Write::PutFor(session, key, value) => data.set(key, Some(value), Some(session)),
                Write::Delete(key) => data.set(key, None, None),
            }
        }
        let revision = data.revision;
        drop(data);
        match std::mem::take(&mut self.etcd.lock().loses_reply) {
            true => Err("etcd has not answered".into()),
            false => Ok(Some(revision)),
        }
    }

    fn open_session(&self, ttl: Duration) -> Outcome<i64> {
        self.etcd.lock().last_session += 1;
        let id = self.etcd.lock().last_session;
        self.data()?.sessions.insert(id, (ttl, clock::instant()));
        Ok(id)
    }

    fn renew_session(&self, id: i64) -> Outcome<()> {
        self.data()?.sessions.get_mut(&id).ok_or("the session has ended")?.1 = clock::instant();
        Ok(())
    }

    fn close_session(&self, id: i64) -> Outcome<()> {
        self.data().map(|mut data| data.end_session(id))
    }

    fn watch_after(self: Arc<Self>, mut seen: i64) -> Outcome<Watch> {
        Ok(Box::new(move |_| {
            let data = self.data()?;
            let news = &data.history[data.history.partition_point(|it| it.0 <= seen)..];
            seen = data.revision;
            let event = |(revision, key, value)| Event { key, value, revision };
            Ok(news.iter().cloned().map(event).collect())
        }))
    }
}
