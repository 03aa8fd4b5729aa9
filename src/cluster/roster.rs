//! Which hosts there are, and which of them live.

use std::collections::BTreeMap;
use std::io;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use jiff::SignedDuration;

use super::card::Card;
use super::connection::{BATCH, Write};
use super::etcd::REQUESTS;
use super::link::{CONNECTING, State};
use super::member::Seen;
use super::{Cluster, ClusterState, HostState, HostView, keys};
use crate::evidence::Observations;
use crate::policy::units::age;
use crate::quarantine::Quarantine;
use crate::sys::clock;

/// A host that has itself been kept from the filesystem gives the others this long to be heard again.
const SETTLING: Duration = Duration::from_millis(2500);

impl Cluster {
    /// Writes this host's card, and reads the others'. `policy` is the hash of the one in force.
    pub fn beat(
        &self,
        policy: &str,
        quarantine: &Quarantine,
        observed: &Observations,
    ) -> io::Result<()> {
        let losses = quarantine.outbox.missed.load(Relaxed);
        let mut roster = self.roster.lock();
        let card = Card {
            policy: policy.into(),
            written: clock::now(),
            etcd: self.link.look(|state| Some(state.etcd.as_ref().ok()?.cluster_id())),
            notices: roster.first_notices + losses,
            active: observed.history.last_activity_here(),
            ..roster.own.clone()
        };
        roster.own = card.clone();
        card.write(self.quarantine.own())?;
        let (before, mut hosts) = (self.hosts.lock().clone(), self.survey()?);
        if clock::since(std::mem::replace(&mut roster.last_beat, clock::instant())) > SETTLING {
            roster.steady_since = clock::instant();
        }
        for (name, host) in hosts.iter_mut().filter(|(name, _)| **name != self.host) {
            let was = before.get(name);
            if clock::since(roster.steady_since) < SETTLING && !was.is_some_and(|it| it.is_gone) {
                host.is_gone = false;
            }
            let has_died =
                host.is_gone && !host.card.is_stopped && !was.is_some_and(|it| it.is_gone);
            let has_lost_notices =
                roster.notices.insert(name.clone(), host.card.notices) != Some(host.card.notices);
            quarantine.inbox.needs_rescan.fetch_or(has_died || has_lost_notices, Relaxed);
            host.card.active.inspect(|then| observed.history.note_activity_elsewhere(*then));
            if has_died {
                log::warn!(
                    "the host {name} is lost: its open files count as crashed, and its `lease run`s have ended"
                );
            }
        }
        let is_closed = |host: &&Seen| host.is_gone || host.card.is_stopped;
        let gone = hosts.iter().filter(|(_, host)| is_closed(host));
        let died = |host: &Seen| (!host.card.is_stopped).then_some(host.card.written);
        observed
            .holders
            .elsewhere
            .set_gone(gone.map(|(name, host)| (name.clone(), died(host))).collect());
        *self.hosts.lock() = hosts;
        Ok(())
    }

    /// Ages go by the files' times, so that they do not depend on the hosts' clocks.
    pub(super) fn survey(&self) -> io::Result<BTreeMap<String, Seen>> {
        let mut cards = BTreeMap::new();
        for name in self.quarantine.host_names()? {
            let last = || self.hosts.lock().get(&name).map(|host| host.card.clone());
            let card = Card::read(&self.quarantine.home_of(&name)?).unwrap_or_else(|_| last());
            cards.extend(card.map(|card| (name, card)));
        }
        let offset = cards.get(&self.host).map_or(SignedDuration::ZERO, Card::clock_offset);
        let sessions = self.link.look(|state| {
            let names = state.below(keys::HOST).map(|(name, _)| name.to_owned());
            state.etcd.is_ok().then(|| names.collect::<Vec<_>>())
        });
        let (now, lost_after) = (clock::now(), self.settings().lost_after);
        let see = |(name, card): (String, Card)| {
            let heard = card.modified.checked_add(offset).unwrap_or(now).min(now);
            let has_session = sessions.as_ref().map(|names| names.contains(&name));
            let is_silent = age(now, heard) >= lost_after && has_session != Some(true);
            let state = match has_session.unwrap_or(card.etcd.is_some()) {
                _ if card.is_stopped && has_session != Some(true) => HostState::Stopped,
                _ if is_silent => HostState::Lost,
                true => HostState::Up,
                false => HostState::CutOff,
            };
            (name, Seen { card, heard, state, is_gone: is_silent })
        };
        Ok(cards.into_iter().map(see).collect())
    }

    /// The hosts whose processes have ended, as far as anyone can tell.
    pub fn gone_hosts(&self) -> Vec<String> {
        let sessions = |name: &str| {
            self.link.look(|it| it.keys.contains_key(&format!("{}{name}", keys::HOST)))
        };
        let hosts = self.hosts.lock().clone().into_iter();
        hosts
            .filter(|(name, host)| host.is_gone && *name != self.host && !sessions(name))
            .map(|it| it.0)
            .collect()
    }

    /// Returns early if this host or another gets etcd or loses it.
    pub fn await_change_of_hosts(&self, patience: Duration) {
        let hosts = |state: &State| (state.etcd.is_ok(), state.below(keys::HOST).count());
        let before = self.link.look(hosts);
        self.link.wait_until(patience, |state| hosts(state) != before);
    }

    /// What such a host has open is not known.
    pub(super) fn has_cut_off_host(&self) -> bool {
        // Its session lasts for some seconds after it has noticed.
        let has_noticed = |it: &Seen| it.state == HostState::Up && it.card.etcd.is_none();
        // This host may have been the one that was away.
        let may_be_heard = |it: &Seen| it.state == HostState::Lost && !it.is_gone;
        let is_cut_off =
            |it: &Seen| it.state == HostState::CutOff || has_noticed(it) || may_be_heard(it);
        self.hosts.lock().values().any(is_cut_off)
    }

    /// After the unmount.
    pub fn stop(&self) -> io::Result<()> {
        let mut roster = self.roster.lock();
        roster.own =
            Card { is_stopped: true, etcd: None, written: clock::now(), ..roster.own.clone() };
        self.is_stopping.store(true, Relaxed);
        if let Some((etcd, session)) = self.link.look(|it| it.etcd.clone().ok().zip(it.session)) {
            let _ = etcd.close_session(session);
        }
        roster.own.write(self.quarantine.own())
    }

    /// Takes a host off the list. Its journal and its entries stay.
    pub fn forget(&self, host: &str) -> io::Result<()> {
        let prefixes =
            [keys::OPEN, keys::ASK, keys::ANSWER].map(|prefix| format!("{prefix}{host}"));
        let is_its = |key: &&String| {
            prefixes.iter().any(|it| **key == *it || key.starts_with(&format!("{it}/")))
        };
        let own: Vec<String> =
            self.link.look(|state| state.keys.keys().filter(is_its).cloned().collect());
        for keys in own.chunks(BATCH) {
            self.link.write(Vec::new(), keys.iter().cloned().map(Write::Delete).collect())?;
        }
        // No beat is under way, which would put it on the list again.
        let _roster = self.roster.lock();
        self.hosts.lock().remove(host);
        Card::remove(&self.quarantine.home_of(host)?)
    }

    /// As they are now, and not as of the last beat.
    pub fn hosts_afresh(&self) -> io::Result<Vec<(String, HostState)>> {
        Ok(self.survey()?.into_iter().map(|(name, host)| (name, host.state)).collect())
    }

    pub(super) fn view(&self) -> ClusterState {
        // A guard answers from memory, even while the filesystem does not.
        let hosts = Some(self.hosts.lock().clone()).filter(|hosts| !hosts.is_empty());
        let hosts = hosts.unwrap_or_else(|| self.survey().unwrap_or_default());
        let own = hosts.get(&self.host).map(|host| host.card.policy.clone()).unwrap_or_default();
        let differs =
            |it: &Seen| it.state != HostState::Stopped && !own.is_empty() && it.card.policy != own;
        let policies_differ = hosts.values().any(differs);
        let view = |(name, Seen { card, heard, state, .. })| HostView {
            name,
            state,
            last_heard: heard,
            clock_offset_seconds: Card::clock_offset(&card).as_secs_f64(),
            version: card.version,
            policy: card.policy,
        };
        self.link.look(|state| ClusterState {
            id: self.membership.id.clone(),
            host: self.host.clone(),
            etcd: state.etcd.as_ref().ok().map(|etcd| etcd.address().into()),
            etcd_error: state.etcd.as_ref().err().cloned(),
            is_connecting: state.etcd.as_ref().is_err_and(|why| why == CONNECTING),
            etcd_since: state.since,
            etcd_requests: REQUESTS.load(Relaxed),
            sweeper: state
                .keys
                .get(keys::SWEEPER)
                .filter(|_| state.etcd.is_ok())
                .map(|it| it.value.clone()),
            policies_differ,
            hosts: hosts.into_iter().map(view).collect(),
        })
    }
}
