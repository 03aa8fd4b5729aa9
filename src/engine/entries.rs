//! Deciding about files that are in quarantine already.

use std::path::Path;
use std::sync::Arc;

use super::facts::FileFacts;
use super::{Engine, Sources};
use crate::evidence::Actor;
use crate::hash;
use crate::policy::{Condition, Effect, Facts, LeaseMatch, Op, Rule, Truth};
use crate::quarantine::{Entry, Tier};
use crate::sys::{self, Stat};

impl Engine<'_> {
    /// Taken leases cover an entry by its original path.
    pub fn is_taken(&self, entry: &Entry) -> bool {
        !self.taken(entry.path(), entry.is_dir).is_empty()
    }

    pub fn is_leased(&self, entry: &Entry) -> bool {
        self.is_taken(entry)
            || self.rules.policy.rules.iter().any(|rule| self.rule_on(rule, entry).is_live())
    }

    /// What a reader has to say for keeping it, as escaped text.
    pub fn why_needed(&self, entry: &Entry) -> Option<String> {
        let reader =
            entry.cause.leases.iter().find_map(|name| self.rules.policy.rule(name)?.reader())?;
        let finding = FileFacts::of_entry(self, entry).needed_by(reader);
        finding.holds.is_live().then(|| finding.evidence.into())
    }

    /// Whether its bytes are promised.
    pub fn must_keep(&self, entry: &Entry) -> bool {
        entry.tier == Tier::Unsafe || entry.is_held() || self.is_leased(entry)
    }

    /// Whether it was only another link, as in a snapshot, to a file that is leased in its place.
    pub fn is_spare_entry(&self, entry: &Entry, stat: &Stat) -> bool {
        let Sources { backing, quarantine, observed, .. } = self.sources;
        let links = || observed.links.of(&backing.root, quarantine, stat, None).unwrap_or_default();
        entry.cause.leases.is_empty()
            && entry.tier == Tier::Routine
            && !entry.is_held()
            && links().iter().any(|link| !self.taken(&link.path, false).is_empty())
    }

    /// Whether a rule's lease covers an entry. A routine one takes a lease that starts late, or
    /// a rule that expected its delete and is sure.
    fn rule_on(&self, rule: &Rule, entry: &Entry) -> Truth {
        let facts = FileFacts::of_entry(self, entry);
        let judge = || rule.judge(&facts.case, &facts);
        if entry.tier == Tier::Unsafe || (rule.starts_late() && !entry.cause.meant) {
            return judge();
        }
        let was_expected = entry.cause.settled && rule.expects(&facts);
        if was_expected && judge() == Truth::Yes { Truth::Yes } else { Truth::No }
    }

    /// Whether an operator has had it back and taken it away again, as with a corrupt log.
    pub fn was_rejected(&self, entry: &Entry) -> bool {
        let Sources { quarantine, observed, .. } = self.sources;
        let is_same_file = |healed| {
            let born = quarantine.home.dir.stat(entry.stored()).ok().and_then(|stat| stat.born());
            entry.cause.op.is_in_place() || entry.cause.op == Op::Rename || born <= Some(healed)
        };
        // A daemon that repeats its own mistake has expressed no wish.
        let is_daemons = self.rules.policy.start.by.contains(&entry.incident().who.program);
        let healed = observed.history.healed(entry.path()).filter(|_| !is_daemons);
        entry.folder.held_for.is_some()
            || healed.is_some_and(|healed| healed <= entry.cause.time && is_same_file(healed))
    }

    /// `restore_on_lookup`: the entries to put back because an absent `path` was looked up, each
    /// with its rule. The kernel asks only for the first missing name, so that may be a directory.
    ///
    /// This is never general, since a revived marker or manifest can itself destroy data.
    pub fn wanted_back(&self, path: &Path, seeker: impl Fn() -> Actor) -> Vec<(Arc<Entry>, &Rule)> {
        let quarantine = self.sources.quarantine;
        let rules: Vec<&Rule> = self.healing_rules(path).collect();
        if rules.is_empty() || self.rests_for(None) {
            return Vec::new();
        }
        let is_late = rules.iter().any(|rule| rule.starts_late());
        let tiers = if is_late { &Tier::ALL[..] } else { &[Tier::Unsafe] };
        let scanned = tiers.iter().filter(|&&tier| quarantine.scanned.wait(tier).is_ok());
        let is_covered = |it: &Arc<Entry>| {
            rules.iter().any(|rule| rule.captures(it.path(), it.is_dir).is_some())
        };
        let below = scanned.flat_map(|&tier| quarantine.below(tier, path));
        let mut candidates: Vec<_> = below.filter(is_covered).collect();
        candidates.extend(quarantine.versions(path).pop());
        candidates.into_iter().filter_map(|entry| self.wanted_by(&rules, entry, seeker())).collect()
    }

    /// Those that could put something back at or below `path`.
    pub fn healing_rules(&self, path: &Path) -> impl Iterator<Item = &Rule> {
        self.rules.policy.rules.iter().filter(|rule| {
            rule.restore_on_lookup
                && (rule.captures(path, rule.for_dirs).is_some() || rule.may_cover_below(path))
        })
    }

    /// The rules that would have made a routine entry unsafe, had its host known in time of an
    /// open or a crash on another.
    pub fn missed_leases(&self, entry: &Entry) -> Vec<LeaseMatch> {
        let facts = FileFacts::of_entry(self, entry);
        let is_shared = |it: &Condition| matches!(it, Condition::Open | Condition::AfterCrash(_));
        let was_missed = |rule: &&Rule| {
            rule.conditions.iter().any(is_shared)
                && (entry.cause.op != Op::Replace || rule.replaced_from.is_empty())
                && rule.judge(&facts.case, &facts) == Truth::Yes
        };
        let rules = self.rules.policy.rules.iter().filter(was_missed);
        rules.map(|rule| rule.as_match(&facts)).filter(|it| it.effect > Effect::Quiet).collect()
    }

    /// Like [`Self::wanted_back`], for the files that `program` has unsafely deleted from `dir`.
    pub fn wanted_in(&self, dir: &Path, seeker: Actor, program: &str) -> Vec<(Arc<Entry>, &Rule)> {
        let rules = self.rules.policy.rules.iter().filter(|rule| rule.restore_on_lookup);
        let rules: Vec<&Rule> = rules.filter(|it| it.may_cover_below(dir)).collect();
        if rules.is_empty() || self.rests_for(None) {
            return Vec::new();
        }
        let is_own = |entry: &Arc<Entry>| {
            entry.incident().who.program == program
                && sys::split(entry.path()).0 == dir
                && self.sources.backing.root.find(entry.path()).is_ok_and(|live| live.is_none())
        };
        let own = self.sources.quarantine.below(Tier::Unsafe, dir).filter(is_own);
        own.filter_map(|entry| self.wanted_by(&rules, entry, seeker)).collect()
    }

    fn wanted_by<'r>(
        &self,
        rules: &[&'r Rule],
        entry: Arc<Entry>,
        seeker: Actor,
    ) -> Option<(Arc<Entry>, &'r Rule)> {
        let Sources { quarantine, observed, .. } = self.sources;
        // An older version was followed by a file that has had its own life and end.
        let is_last = quarantine.versions(entry.path()).last()?.id == entry.id
            && observed.history.sighted(outlived_key(entry.path())) <= Some(entry.cause.time);
        if !is_last || self.was_rejected(&entry) {
            return None;
        }
        let facts = FileFacts::of_lookup(self, &entry, seeker);
        let serves = |rule: &Rule| {
            rule.captures(entry.path(), entry.is_dir)?;
            self.rules.readers.serves(rule.reader()?, &self.evidence(), &facts.subject())
        };
        let wants = |rule: &&&Rule| {
            serves(rule).unwrap_or_else(|| self.rule_on(rule, &entry) == Truth::Yes)
        };
        let rule = rules.iter().find(wants)?;
        Some((entry, rule))
    }
}

/// The key of the event that a later file of this name has gone too.
pub fn outlived_key(path: &Path) -> u64 {
    hash::key([b"outlived", path.as_os_str().as_encoded_bytes()])
}
