//! Opening a file to write it in place. The writes bypass the guard, so the open is the last chance.

use std::io;

use rustix::fs::OFlags;

use super::loss::{Keep, Loss, OpContext};
use super::reclaim::Reclaim;
use super::{Volume, transaction};
use crate::backing::{Caller, NodeId};
use crate::engine::DestructiveOp;
use crate::policy::{Op, Rule};
use crate::sys::{self, Stat};

/// Saves a copy if a rule asks for one. A daemon opens its own files to read or append too.
pub fn before_open(
    volume: &Volume,
    caller: &Caller,
    node: NodeId,
    flags: OFlags,
) -> io::Result<()> {
    let rules = volume.rules();
    let is_blind = flags & (OFlags::ACCMODE | OFlags::APPEND) == OFlags::WRONLY;
    if !(is_blind && rules.watches.overwrites) {
        return Ok(());
    }
    let Ok(path) = volume.backing.path(node) else { return Ok(()) };
    let covers = |rule: &Rule| rule.judges_overwrites() && rule.captures(&path, false).is_some();
    if !rules.policy.rules.iter().any(covers) {
        return Ok(());
    }
    let (file, context) = (volume.backing.pin_for_change(node)?, OpContext::new(volume, caller));
    let request = DestructiveOp::new(Op::Overwrite, path, Stat::of(&file)?, Some(context.actor));
    if request.stat.size == 0 {
        return Ok(());
    }
    transaction::run(volume, |tx| {
        let Some(decision) = tx.engine.decide_overwrite(request.clone()) else { return Ok(()) };
        let parent = volume.backing.root.subdir(sys::split(&request.path).0).ok();
        let mut loss = Loss::new(tx, context, decision)?;
        loss.keep(tx, Keep::Copy(&file, parent.as_ref()))?;
        tx.commit(Reclaim::Nothing, || Ok(()))?;
        loss.report(tx);
        Ok(())
    })
}
