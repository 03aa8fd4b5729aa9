//! What a guard needs of the store that orders a cluster's leases. That is etcd, or the simulator's.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use crate::policy::ClusterSettings;

pub const PATIENCE: Duration = Duration::from_secs(3);
/// etcd allows 128 comparisons and as many operations in a transaction.
pub const BATCH: usize = 60;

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

/// Gives whole revisions, in order. There are none if the time is up first.
pub type Watch = Box<dyn FnMut(Duration) -> Outcome<Vec<Event>>>;

/// To one member. Calls block, none for long.
pub trait Connection: Send + Sync {
    fn address(&self) -> &str;

    /// The same on all members of one etcd.
    fn cluster_id(&self) -> u64;

    fn is_made_from(&self, settings: &ClusterSettings) -> bool;

    /// One linearizable read.
    fn get(&self, keys: [&str; 2]) -> Outcome<[Option<Item>; 2]>;

    /// Every key, and the revision that they are as of.
    fn get_all(&self) -> Outcome<(i64, BTreeMap<String, Item>)>;

    /// All or nothing. Returns its revision, or `None` if something was not as expected.
    fn write(&self, expected: Vec<Expect>, writes: Vec<Write>) -> Outcome<Option<i64>>;

    /// A session is what etcd calls a lease.
    fn open_session(&self, ttl: Duration) -> Outcome<i64>;

    fn renew_session(&self, id: i64) -> Outcome<()>;

    fn close_session(&self, id: i64) -> Outcome<()>;

    fn watch_after(self: Arc<Self>, revision: i64) -> Outcome<Watch>;
}
