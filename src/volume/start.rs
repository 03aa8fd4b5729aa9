//! `[start]`: a gate that the daemon passes as it starts, with no hook.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use rustc_hash::FxHashSet;

use super::{Volume, heal, rebuilds};
use crate::backing::{Caller, Handle};
use crate::evidence::{self, Actor};
use crate::policy::{Otherwise, Policy};
use crate::quarantine::{Event, Record, Tier, Who};
use crate::sys::{Errno, Stat};
use crate::text::{self, escaped, shell_word};

/// Past this many, they are all forgotten. That costs each another look.
const MAX_ACTORS: usize = 10_000;

/// For an open, or the lookup of an absent name. Returns whether anything may have come back.
pub fn reach(
    volume: &Volume,
    caller: &Caller,
    path: impl FnOnce() -> io::Result<PathBuf>,
) -> io::Result<bool> {
    let (Volume { gate, quarantine, .. }, rules) = (volume, volume.rules());
    let policy = &rules.policy;
    // DIR itself has no name for a pattern to match, and only the daemon's own listing is a sign.
    let is_sign = |path: PathBuf| match path.as_os_str().is_empty() {
        true => !policy.start.by.is_empty(),
        false => policy.signals_start(&path),
    };
    if !(rules.watches.starts && path().is_ok_and(is_sign)) {
        return Ok(false);
    }
    let actor = volume.observed.actors.of(caller.thread);
    let (observed, by) = (&volume.observed, &policy.start.by);
    let is_daemon = || {
        observed.actors.program(actor.id).is_some_and(|it| volume.engine().is_daemon(it.as_ref()))
    };
    if !by.is_empty() && (observed.history.is_running(actor.id) || !is_daemon()) {
        return Ok(false);
    }
    volume.catch_up();
    let passed = gate.passed.get(&actor.id).map(|time| *time);
    let is_quiet = quarantine.scanned.is_over_by(Instant::now())
        && (!quarantine.has_unsafe()
            || passed.is_some_and(|passed| !quarantine.has_unsafe_since(passed)))
        && (policy.start.move_back.is_empty() || observed.history.moved_aside.is_empty())
        && !gate.turn.is_locked();
    let is_starting =
        !is_quiet && (gate.refused.contains(&actor.id) || is_starting(volume, policy, actor));
    if is_starting {
        admit(volume, policy, caller, actor)?;
        observed.history.note_start(volume.now());
    }
    if !by.is_empty() {
        observed.history.note_running(actor.id, volume.now());
    } else if actor.id != 0 && is_starting {
        if gate.passed.len() >= MAX_ACTORS {
            gate.passed.clear();
        }
        gate.passed.insert(actor.id, volume.now());
    }
    Ok(is_starting)
}

/// For any call that would change something: it fails for an actor whose start was refused.
pub fn require_admitted(volume: &Volume, caller: &Caller) -> io::Result<()> {
    let gate = &volume.gate;
    if !gate.has_refused.load(Relaxed) {
        return Ok(());
    }
    if !(volume.quarantine.has_unsafe()
        && volume.rules().policy.start.otherwise == Otherwise::Refuse)
    {
        gate.has_refused.store(false, Relaxed);
        gate.refused.clear();
    }
    match gate.refused.contains(&volume.observed.actors.of(caller.thread).id) {
        true => Err(Errno::PERM.into()),
        false => Ok(()),
    }
}

fn is_starting(volume: &Volume, policy: &Policy, actor: Actor) -> bool {
    let Volume { backing, observed, incidents, .. } = volume;
    // The kernel reports a close some time after it has happened.
    let is_open = |handle: &Arc<Handle>| {
        handle.info.opener.tag == actor.id
            && !backing.path(handle.info.node).is_ok_and(|path| policy.disregards(&path))
            && (handle.file().and_then(Stat::of))
                .is_ok_and(|stat| observed.holders.is_open(backing, handle, stat.ino))
    };
    !volume.engine().rests_for(Some(actor))
        // A deleter that checks its work must not undo it.
        && incidents.ongoing(actor, volume.now()).is_none()
        && !backing.handles.all().iter().any(is_open)
}

fn admit(volume: &Volume, policy: &Policy, caller: &Caller, actor: Actor) -> io::Result<()> {
    let (Volume { gate, quarantine, .. }, who) = (volume, evidence::describe(caller, actor));
    let mut alarmed = gate.turn.lock();
    if quarantine.scanned.wait(Tier::Unsafe).is_err() {
        return Ok(());
    }
    // What cannot be settled now stays unsafe, and is dealt with below.
    let _ = rebuilds::review(volume);
    volume.confirm();
    let is_first = !gate.refused.contains(&actor.id);
    if policy.start.heal
        && is_first
        && let Err(error) = heal::all(volume, caller.user.uid, &who)
    {
        log::error!("cannot heal for `{}`: {error}", escaped(&who.command));
    }
    if is_first && quarantine.has_unsafe() {
        rebuilds::give_up(volume);
        report(volume, policy.start.otherwise, who, &mut alarmed);
    }
    if policy.start.otherwise == Otherwise::Alarm || !quarantine.has_unsafe() {
        return Ok(());
    }
    if gate.refused.len() >= MAX_ACTORS {
        gate.refused.clear();
    }
    // Zero stands for every caller that cannot be seen.
    if actor.id != 0 {
        gate.refused.insert(actor.id);
    }
    gate.has_refused.store(true, Relaxed);
    Err(Errno::PERM.into())
}

/// Says that unsafe entries remain, if any do. A daemon that restarts in a loop pages only once.
fn report(volume: &Volume, otherwise: Otherwise, who: Who, alarmed: &mut FxHashSet<Arc<str>>) {
    let quarantine = &volume.quarantine;
    let (first, incidents) = quarantine.unsafe_sample(1);
    let Some(entry) = first.first() else { return };
    let count = text::count(quarantine.totals().r#unsafe, "unsafe entry", "unsafe entries");
    let note = match otherwise {
        Otherwise::Alarm => format!("is starting with {count} in quarantine"),
        Otherwise::Refuse => format!("is refused its start, with {count} in quarantine"),
    };
    let (command, dir) = (escaped(&who.command).to_string(), shell_word(&volume.site.dir));
    log::warn!("`{command}` (pid {}) {note}; run `walguard check {dir}`", who.pid);
    let before = std::mem::replace(alarmed, incidents.into_iter().collect());
    if !alarmed.is_subset(&before) {
        let record = Record {
            note: format!("the daemon {note}"),
            who: Some(who),
            ..Record::about(Event::Start, entry)
        };
        quarantine.journal.add(&record);
        volume.hooks.get().inspect(|hooks| (hooks.alarm)(&record));
    }
}
