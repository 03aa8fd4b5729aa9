//! A connection to one member of etcd. Calls block, none for long, and keys are below one prefix.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc;
use std::time::Duration;

use etcd_client::{Client, Compare, CompareOp, DeleteOptions, EventType, GetOptions, KeyValue};
use etcd_client::{PutOptions, Txn, TxnOp, TxnOpResponse, WatchOptions, WatchStream};
use tokio::runtime::{self, Runtime};

use super::Credentials;
use super::failure::explain;
use crate::policy::ClusterSettings;

pub const PATIENCE: Duration = Duration::from_secs(3);
/// etcd allows 128 comparisons and as many operations in a transaction.
pub const BATCH: usize = 60;
const PAGE: i64 = 2000;
const MAX_MESSAGE_BYTES: usize = 256 << 20;

/// How many this process has sent.
pub static REQUESTS: AtomicU64 = AtomicU64::new(0);

/// The error is a sentence for the operator.
pub type Outcome<T> = Result<T, String>;

#[derive(Clone, PartialEq)]
pub struct Item {
    pub value: String,
    /// Of its last change.
    pub revision: i64,
}

pub struct Event {
    pub key: String,
    /// `None` if it was deleted.
    pub value: Option<String>,
    pub revision: i64,
}

pub enum Write {
    Put(String, String),
    /// It goes when this session does.
    PutFor(i64, String, String),
    Delete(String),
}

impl Write {
    pub fn set(key: String, value: Option<String>) -> Self {
        match value {
            Some(value) => Self::Put(key, value),
            None => Self::Delete(key),
        }
    }
}

pub enum Expect {
    /// Zero for a key that is absent.
    Revision(String, i64),
    UnchangedSince(String, i64),
    Present(String),
    Value(String, String),
}

/// What a member says of itself.
pub struct Health {
    pub version: String,
    pub bytes: u64,
    pub alarms: Vec<String>,
}

pub struct Etcd {
    pub address: String,
    /// The same on all members of one etcd.
    pub cluster_id: u64,
    settings: ClusterSettings,
    prefix: String,
    client: Client,
    runtime: Background,
}

/// Dropping a runtime would wait for a name lookup that hangs.
struct Background(Option<Runtime>, runtime::Handle);

impl Drop for Background {
    fn drop(&mut self) {
        if let Some(runtime) = self.0.take() {
            runtime.shutdown_background();
        }
    }
}

impl Background {
    fn start() -> std::io::Result<Self> {
        let mut builder = runtime::Builder::new_multi_thread();
        let runtime = builder.worker_threads(1).thread_name("etcd-io").enable_all().build()?;
        let handle = runtime.handle().clone();
        Ok(Self(Some(runtime), handle))
    }

    /// `None` if the time is up.
    fn run<T>(&self, patience: Duration, work: impl Future<Output = T>) -> Option<T> {
        self.1.block_on(async { tokio::time::timeout(patience, work).await.ok() })
    }
}

impl Etcd {
    /// Tries all the members at once. Each is given as soon as it has answered a read, or failed.
    pub fn connect_each(
        settings: &ClusterSettings,
        id: &str,
    ) -> Outcome<impl Iterator<Item = Outcome<Self>> + use<>> {
        let (credentials, (sender, outcomes)) = (Credentials::read(settings)?, mpsc::channel());
        for address in settings.etcd.clone() {
            let (settings, credentials) = (settings.clone(), credentials.clone());
            let (sender, prefix) = (sender.clone(), format!("/walguard/{id}/"));
            let connect =
                move || drop(sender.send(Self::open(address, settings, credentials, prefix)));
            let spawned = std::thread::Builder::new().name("etcd-connect".into()).spawn(connect);
            spawned.map_err(|error| format!("cannot start a thread: {error}"))?;
        }
        Ok(outcomes.into_iter())
    }

    /// To the member that answers first.
    pub fn connect(settings: &ClusterSettings, id: &str) -> Outcome<Self> {
        let mut failures = Vec::new();
        let mut outcomes = Self::connect_each(settings, id)?;
        let first = outcomes.find_map(|it| it.map_err(|why| failures.push(why)).ok());
        failures.sort_unstable();
        first.ok_or_else(|| failures.join("; "))
    }

    fn open(
        address: String,
        settings: ClusterSettings,
        credentials: Credentials,
        prefix: String,
    ) -> Outcome<Self> {
        let runtime =
            Background::start().map_err(|error| format!("cannot start a thread: {error}"))?;
        let options = credentials.options(&address).with_require_leader(true);
        let connect = async {
            let mut client = Client::connect([&address], Some(options)).await?;
            let answer = client.get(&*prefix, None).await?;
            Ok((client, answer.header().map_or(0, |header| header.cluster_id())))
        };
        let (client, cluster_id) = settle(runtime.run(PATIENCE, connect), &address, &settings)?;
        Ok(Self { address, cluster_id, settings, prefix, client, runtime })
    }

    pub fn is_made_from(&self, settings: &ClusterSettings) -> bool {
        self.settings == *settings
    }

    fn call<T>(&self, request: impl Future<Output = Result<T, etcd_client::Error>>) -> Outcome<T> {
        REQUESTS.fetch_add(1, Relaxed);
        settle(self.runtime.run(PATIENCE, request), &self.address, &self.settings)
    }

    fn key(&self, key: &str) -> String {
        format!("{}{key}", self.prefix)
    }

    fn item(&self, pair: &KeyValue) -> (String, Item) {
        let key = String::from_utf8_lossy(pair.key().get(self.prefix.len()..).unwrap_or_default());
        let value = String::from_utf8_lossy(pair.value()).into();
        (key.into(), Item { value, revision: pair.mod_revision() })
    }

    /// One linearizable read.
    pub fn get<const N: usize>(&self, keys: [&str; N]) -> Outcome<[Option<Item>; N]> {
        let txn = Txn::new().and_then(keys.map(|key| TxnOp::get(self.key(key), None)));
        let mut answers = self.call(self.client.kv_client().txn(txn))?.op_responses().into_iter();
        Ok(keys.map(|_| match answers.next()? {
            TxnOpResponse::Get(answer) => Some(self.item(answer.kvs().first()?).1),
            _ => None,
        }))
    }

    /// Every key, and the revision that they are as of.
    pub fn get_all(&self) -> Outcome<(i64, BTreeMap<String, Item>)> {
        let mut client = self.client.kv_client().max_decoding_message_size(MAX_MESSAGE_BYTES);
        let (mut items, mut revision, mut next) = (BTreeMap::new(), 0, self.key("").into_bytes());
        // The byte after the prefix's last slash.
        let end = format!("{}0", self.prefix.trim_end_matches('/'));
        loop {
            let page = GetOptions::new().with_range(&*end).with_limit(PAGE).with_revision(revision);
            let answer = self.call(client.get(next, Some(page)))?;
            if revision == 0 {
                revision = answer.header().map_or(0, |header| header.revision());
            }
            items.extend(answer.kvs().iter().map(|pair| self.item(pair)));
            match answer.kvs().last().filter(|_| answer.more()) {
                Some(last) => next = [last.key(), b"\0"].concat(),
                None => return Ok((revision, items)),
            }
        }
    }

    /// All or nothing. Returns its revision, or `None` if something was not as expected.
    pub fn write(&self, expected: Vec<Expect>, writes: Vec<Write>) -> Outcome<Option<i64>> {
        let compare = |expect| match expect {
            Expect::Revision(key, it) => {
                Compare::mod_revision(self.key(&key), CompareOp::Equal, it)
            }
            Expect::UnchangedSince(key, it) => {
                Compare::mod_revision(self.key(&key), CompareOp::Less, it + 1)
            }
            Expect::Value(key, it) => Compare::value(self.key(&key), CompareOp::Equal, it),
            Expect::Present(key) => Compare::version(self.key(&key), CompareOp::Greater, 0),
        };
        let operation = |write| match write {
            Write::Put(key, value) => TxnOp::put(self.key(&key), value, None),
            Write::PutFor(session, key, value) => {
                TxnOp::put(self.key(&key), value, Some(PutOptions::new().with_lease(session)))
            }
            Write::Delete(key) => TxnOp::delete(self.key(&key), None),
        };
        let txn = Txn::new().when(Vec::from_iter(expected.into_iter().map(compare)));
        let txn = txn.and_then(Vec::from_iter(writes.into_iter().map(operation)));
        let answer = self.call(self.client.kv_client().txn(txn))?;
        Ok(answer.header().filter(|_| answer.succeeded()).map(|header| header.revision()))
    }

    pub fn delete_all(&self) -> Outcome<()> {
        let everything = DeleteOptions::new().with_prefix();
        self.call(self.client.kv_client().delete(self.key(""), Some(everything))).map(drop)
    }

    /// A session is what etcd calls a lease.
    pub fn open_session(&self, ttl: Duration) -> Outcome<i64> {
        Ok(self.call(self.client.lease_client().grant(ttl.as_secs() as i64, None))?.id())
    }

    pub fn renew_session(&self, session: i64) -> Outcome<()> {
        self.call(self.client.lease_client().keep_alive(session)).map(drop)
    }

    pub fn close_session(&self, session: i64) -> Outcome<()> {
        self.call(self.client.lease_client().revoke(session)).map(drop)
    }

    pub fn health(&self) -> Outcome<Health> {
        let status = self.call(self.client.maintenance_client().status())?;
        let (version, alarms) = (status.version().into(), status.errors().into());
        Ok(Health { version, bytes: status.db_size() as u64, alarms })
    }

    pub fn watch_after(&self, revision: i64) -> Outcome<Watch<'_>> {
        let mut client = self.client.watch_client().max_decoding_message_size(MAX_MESSAGE_BYTES);
        let options = WatchOptions::new().with_prefix().with_start_revision(revision + 1);
        Ok(Watch(self, self.call(client.watch(self.key(""), Some(options)))?))
    }
}

pub struct Watch<'a>(&'a Etcd, WatchStream);

impl Watch<'_> {
    /// Whole revisions, in order. There are none if the time is up first.
    pub fn next(&mut self, patience: Duration) -> Outcome<Vec<Event>> {
        let Self(etcd, stream) = self;
        let Some(message) = etcd.runtime.run(patience, stream.message()) else {
            return Ok(Vec::new());
        };
        let message = settle(Some(message), &etcd.address, &etcd.settings)?;
        let ended = |why: &str| Err(format!("etcd at {} has ended the watch{why}", etcd.address));
        let message = match message {
            Some(it) if it.compact_revision() > 0 => {
                return ended(", which fell behind a compaction");
            }
            Some(it) if it.canceled() => return ended(&format!(": {}", it.cancel_reason())),
            Some(message) => message,
            None => return ended(""),
        };
        let event = |event: &etcd_client::Event| {
            let (key, Item { value, revision }) = etcd.item(event.kv()?);
            Some(Event {
                key,
                value: (event.event_type() == EventType::Put).then_some(value),
                revision,
            })
        };
        Ok(message.events().iter().filter_map(event).collect())
    }
}

fn settle<T>(
    answer: Option<Result<T, etcd_client::Error>>,
    address: &str,
    settings: &ClusterSettings,
) -> Outcome<T> {
    let silent = || format!("etcd at {address} has not answered in {} seconds", PATIENCE.as_secs());
    answer.ok_or_else(silent)?.map_err(|error| explain(&error, address, settings))
}
