//! The calls by which a daemon shows its need: a lookup, a listing, and the first of a start.

use std::ffi::OsStr;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use rustix::fs::OFlags;

use super::{Healer, StartGate};
use crate::backing::{Caller, Handle, NodeAttr, NodeId, ROOT};
use crate::engine::Engine;
use crate::identity::{self, Role};
use crate::policy::Rule;
use crate::quarantine::{Entry, Tier};
use crate::sys::{self, Errno, ErrorExt};
use crate::text::escaped;
use crate::volume::Volume;

/// The kernel's lock on the directory does not keep other hosts from deleting or restoring.
const MAX_ROUNDS: usize = 5;

pub fn lookup(
    volume: &Volume,
    gate: &StartGate,
    caller: &Caller,
    (parent, name): (NodeId, &OsStr),
) -> io::Result<NodeAttr> {
    let (rules, changes) = (volume.rules(), &volume.quarantine.inbox.changes);
    let (mut seen, mut found) = (changes.load(Relaxed), volume.lookup(parent, name));
    let is_absent = |found: &io::Result<NodeAttr>| found.as_ref().is_err_and(ErrorExt::is_absent);
    if !(is_absent(&found) && (rules.watches.starts || rules.watches.heals)) {
        return found;
    }
    let Ok(path) = volume.backing.path(parent).map(|dir| dir.join(name)) else { return found };
    if gate.reach(volume, caller, &path)? {
        found = volume.lookup(parent, name);
    }
    let may_cover = |rule: &Rule| {
        rule.restore_on_lookup
            && (rule.captures(&path, rule.for_dirs).is_some() || rule.may_cover_below(&path))
    };
    let may_heal = rules.watches.heals && rules.policy.rules.iter().any(may_cover);
    for _ in (0..MAX_ROUNDS).take_while(|_| may_heal) {
        if !is_absent(&found) {
            break;
        }
        volume.catch_up();
        // SQLite looks for its journal in each transaction, and the last one's is an entry.
        if !rules.policy.quarantine.ignores(&path) && volume.quarantine.may_have_any_at(&path) {
            volume.confirm();
        }
        let is_healed = heal(volume, gate, caller, entries_at(&volume.engine(), &path));
        if !is_healed && std::mem::replace(&mut seen, changes.load(Relaxed)) == seen {
            break;
        }
        found = volume.lookup(parent, name);
    }
    found
}

pub fn open(
    volume: &Volume,
    gate: &StartGate,
    caller: &Caller,
    node: NodeId,
    flags: OFlags,
) -> io::Result<Arc<Handle>> {
    if node == ROOT {
        volume.observed.backups.note_visit(caller.thread, volume.now());
    }
    let watches = &volume.rules().watches;
    let may_heal = watches.heals && flags.contains(OFlags::DIRECTORY);
    if (watches.starts || may_heal)
        && let Ok(path) = volume.backing.path(node)
    {
        // The kernel then looks the name up again, and finds the file that has come back.
        if gate.reach(volume, caller, &path)? && !volume.backing.is_named(node) {
            return Err(Errno::STALE.into());
        }
        if may_heal && volume.quarantine.has_unsafe() {
            heal(volume, gate, caller, own_entries_in(&volume.engine(), &path));
        }
    }
    if flags.intersects(OFlags::WRONLY | OFlags::RDWR) {
        gate.require_admitted(volume, caller)?;
    }
    volume.open_file(caller, node, flags)
}

/// The kernel asks only for the first missing name, so that may be a directory.
fn entries_at(engine: &Engine<'_>, path: &Path) -> Vec<Arc<Entry>> {
    let (quarantine, rules) = (engine.sources.quarantine, &engine.rules.policy.rules);
    let is_late = rules.iter().any(|rule| rule.restore_on_lookup && rule.starts_late());
    let tiers = if is_late { &Tier::ALL[..] } else { &[Tier::Unsafe] };
    let scanned = tiers.iter().filter(|&&tier| quarantine.scanned.wait(tier).is_ok());
    let below: Vec<_> = scanned.flat_map(|&tier| quarantine.below(tier, path)).collect();
    below.into_iter().chain(quarantine.versions(path).pop()).collect()
}

/// A daemon finds some files only by listing, as PostgreSQL's archiver does its `.ready` markers.
/// So what it has itself deleted comes back when it lists their directory.
fn own_entries_in(engine: &Engine<'_>, dir: &Path) -> Vec<Arc<Entry>> {
    let is_own = |entry: &Arc<Entry>| {
        sys::split(entry.path()).0 == dir
            && engine.role_behind(entry.incident()) == Role::Daemon
            && engine.sources.backing.root.find(entry.path()).is_ok_and(|live| live.is_none())
    };
    engine.sources.quarantine.below(Tier::Unsafe, dir).filter(is_own).collect()
}

/// Heals those that the caller needs. Returns whether any came back.
fn heal(volume: &Volume, gate: &StartGate, caller: &Caller, mut entries: Vec<Arc<Entry>>) -> bool {
    if entries.is_empty() {
        return false;
    }
    let (engine, actor) = (volume.engine(), volume.observed.actors.of(caller.thread));
    // A deleter that checks its work must not undo it.
    let own = volume.incidents.ongoing(actor, engine.now).filter(|it| it.who.pid == actor.process);
    let is_own = |entry: &Entry| own.as_ref().is_some_and(|own| own.id == entry.incident().id);
    entries.retain(|entry| !is_own(entry) && engine.is_needed_by(entry, actor));
    if entries.is_empty() || engine.is_allowed_for(None) {
        return false;
    }
    let who = &identity::describe(caller, actor);
    let healer = Healer { volume, asker: caller.user.uid, who, may_act: true };
    let healed = healer.for_lookup(entries, actor, |incident| gate.is_news(incident));
    healed
        .inspect_err(|error| log::error!("cannot heal for `{}`: {error}", escaped(&who.command)))
        .unwrap_or(false)
}
