//! Sending facts to the other hosts, and asking for theirs.
//!
//! No call waits for its own facts to go out. A host that is about to act on what may be old news
//! asks instead, and each of the others answers once it has sent all that it knows.

use std::io;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::connection::{BATCH, Write};
use super::link::State;
use super::{Cluster, keys};
use crate::evidence::{Fact, Observations};

const ANSWER_PATIENCE: Duration = Duration::from_secs(2);

/// What other hosts are waiting to hear.
pub struct Asks {
    pub inodes: Vec<u64>,
    revision: i64,
}

fn answer_of(state: &State, host: &str) -> i64 {
    let answer = state.keys.get(&format!("{}{host}", keys::ANSWER));
    answer.and_then(|item| item.value.parse().ok()).unwrap_or(0)
}

impl Cluster {
    fn key_of(&self, fact: Fact) -> String {
        match fact {
            Fact::Open(ino) => format!("{}{}/{ino}", keys::OPEN, self.host),
            _ => format!("{}{}", keys::FACT, fact.name()),
        }
    }

    pub fn is_published(&self, fact: Fact) -> bool {
        self.link.look(|state| state.keys.contains_key(&self.key_of(fact)))
    }

    /// Sends the facts that have changed, each as `export` has it now. Returns whether any was news.
    pub fn publish(
        &self,
        observed: &Observations,
        export: impl Fn(Fact) -> Option<String>,
    ) -> io::Result<bool> {
        let (unshared, mut outcome) = (&observed.history.unshared, Ok(false));
        for marks in unshared.all().chunks(BATCH) {
            let (mut news, mut writes) = (Vec::new(), Vec::new());
            for &mark in marks {
                let (key, value) = (self.key_of(mark.0), export(mark.0));
                // Without etcd the keys are old, and only a fact that has come and gone is dropped.
                let is_known = |it: &State| {
                    it.keys.get(&key).map(|item| &item.value) == value.as_ref()
                        && (it.etcd.is_ok() || value.is_none())
                };
                if self.link.look(is_known) {
                    unshared.remove(mark);
                } else {
                    news.push(mark);
                    writes.push(Write::set(key, value));
                }
            }
            if !writes.is_empty() && outcome.is_ok() {
                outcome = self.link.write(Vec::new(), writes).map(|_| true);
                news.into_iter().filter(|_| outcome.is_ok()).for_each(|it| unshared.remove(it));
            }
        }
        outcome
    }

    pub fn await_connection(&self, patience: Duration) {
        self.link.wait_until(patience, |state| state.etcd.is_ok());
    }

    /// Returns once the other hosts' facts are current, above all those of this inode. It gives up
    /// on a host that is silent, and does nothing without etcd.
    pub(super) fn ask_others(&self, ino: u64) {
        let last_unanswered = self.unanswered.load(Relaxed);
        // One that is paused would otherwise hold up each call for as long as its session lasts.
        let others = |state: &State| {
            let hosts = state.below(keys::HOST).filter(|(host, _)| *host != self.host);
            let answers = hosts.map(|(host, _)| answer_of(state, host));
            answers.filter(|answer| *answer >= last_unanswered).min()
        };
        if self.link.look(others).is_none() {
            return;
        }
        let ask = Write::Put(format!("{}{}", keys::ASK, self.host), ino.to_string());
        let Ok(Some(revision)) = self.link.write(Vec::new(), vec![ask]) else { return };
        let is_answered =
            |it: &State| it.etcd.is_err() || others(it).is_none_or(|least| least >= revision);
        if !self.link.wait_until(ANSWER_PATIENCE, is_answered) {
            self.unanswered.fetch_max(revision, Relaxed);
        }
    }

    pub fn asks(&self) -> Option<Asks> {
        self.link.look(|state| self.asks_in(state))
    }

    fn asks_in(&self, state: &State) -> Option<Asks> {
        let answered = answer_of(state, &self.host);
        let asks = || {
            state
                .below(keys::ASK)
                .filter(|(host, ask)| *host != self.host && ask.revision > answered)
        };
        let inodes = asks().filter_map(|(_, ask)| ask.value.parse().ok()).collect();
        Some(Asks { inodes, revision: asks().map(|(_, ask)| ask.revision).max()? })
    }

    pub fn answer(&self, asks: &Asks) -> io::Result<()> {
        let answer =
            Write::Put(format!("{}{}", keys::ANSWER, self.host), asks.revision.to_string());
        self.link.write(Vec::new(), vec![answer]).map(drop)
    }

    /// Lets changes gather, unless another host asks.
    pub fn pause(&self, pause: Duration) {
        self.link.wait_until(pause, |state| state.etcd.is_ok() && self.asks_in(state).is_some());
    }
}
