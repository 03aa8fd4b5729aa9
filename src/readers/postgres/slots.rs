//! What replication slots need: their segments, and their own files.
//!
//! A slot's file is written only at checkpoints, and lags behind what the server knows. So the
//! server's own removals are not held against it.

use std::path::Path;

use super::data_dir::DataDir;
use super::names::Segment;
use super::slot::Slot;
use crate::evidence::{Doubt, Evidence};
use crate::policy::{Finding, Op};
use crate::readers::Subject;
use crate::sys;
use crate::text::escaped;

pub const SLOTS: &str = "pg_replslot";

/// Says which slot still needs the segment, if one does.
pub fn holder(
    data_dir: &DataDir<'_>,
    segment: Segment,
    size: u32,
) -> Result<Option<Finding>, Doubt> {
    let end = segment.start(size).saturating_add(size.into());
    let mut doubt = None;
    for name in data_dir.names(SLOTS)?.iter().filter(|name| !name.ends_with(".tmp")) {
        let path = format!("{SLOTS}/{name}/state");
        let parse =
            |bytes: Vec<u8>| Slot::parse(&bytes).ok_or_else(|| data_dir.doubt(&path, "is damaged"));
        match data_dir.head(&path).and_then(|bytes| bytes.map(parse).transpose()) {
            Ok(Some(Slot { restart: Some(restart), .. })) if restart < end => {
                return Ok(Some(Finding::yes(format!(
                    "the slot {} still needs it",
                    escaped(name)
                ))));
            }
            Ok(_) => {}
            Err(why) => doubt = Some(why),
        }
    }
    doubt.map_or_else(|| data_dir.ensure_whole(SLOTS).map(|()| None), Err)
}

/// For `pg_replslot/NAME/state`, which begins with `head`.
pub fn state_need(
    evidence: &Evidence<'_>,
    subject: &Subject<'_>,
    head: &[u8],
) -> Result<Finding, Doubt> {
    let (path, dir) = (subject.call.path, sys::split(subject.call.path).0);
    let successor = dir.with_added_extension("tmp").join("state");
    let is_slot =
        |path: &Path| evidence.root.read(path, 512).is_ok_and(|it| Slot::parse(&it).is_some());
    if subject.entry.is_none() && is_slot(&successor) {
        return Ok(Finding::no("another copy of the slot is about to take its place"));
    }
    if let Some((entry, quarantine)) = subject.entry.zip(evidence.quarantine) {
        // To drop a slot, the server renames its directory and removes that.
        let dropped = quarantine.versions(&dir.with_added_extension("tmp"));
        if dropped.iter().any(|it| it.cause.time > entry.cause.time) {
            return Ok(Finding::no("the slot has been dropped since"));
        }
        if entry.cause.op == Op::Unlink && is_slot(path) {
            return Ok(Finding::no("the server has saved the slot again"));
        }
    }
    Ok(match Slot::parse(head).ok_or_else(|| Doubt::about(path, "is damaged"))? {
        Slot { is_persistent: true, .. } => Finding::yes("the slot has not been dropped"),
        _ => Finding::no("the slot is temporary"),
    })
}
