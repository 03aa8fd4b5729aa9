//! What must be so before a daemon is stopped, and after it has started.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use super::discover;
use crate::admin::{Alarms, Command, EntryView, LeaseView, Selection};
use crate::cli::doctor;
use crate::daemon::client::Target;
use crate::daemon::{Request, Status, processes_inside};
use crate::error::{Cannot, Result, fail};
use crate::policy::Verdict;
use crate::readers::Level;
use crate::text::{escaped, shell_word};

pub fn require_no_alarm(target: &Target) -> Result<()> {
    let alarms: Alarms =
        if target.has_quarantine()? { target.ask(Command::Check)? } else { Alarms::default() };
    if alarms.r#unsafe > 0 || !alarms.moved_aside.is_empty() {
        fail!(
            "files that are still needed have been deleted or moved in {}; restore or dismiss them first, as `walguard check {}` says",
            escaped(&target.dir),
            shell_word(&target.dir)
        );
    }
    Ok(())
}

/// Nothing is inside but the processes of the units that are about to be stopped.
pub fn require_no_other_user(target: &Target, units: &[String]) -> Result<()> {
    if let Some(other) = discover::units_in(&target.dir).iter().find(|it| !units.contains(it)) {
        fail!(
            "{} works in {}, and would not be stopped; stop it first, or if it is the daemon, give its name to `walguard protect`",
            escaped(other),
            escaped(&target.dir)
        );
    }
    let device = match &target.mount {
        Some(mount) => mount.device_number,
        None => std::fs::metadata(&target.dir).cannot("examine the directory")?.dev(),
    };
    let ours = [discover::pids_of(units), vec![std::process::id()]].concat();
    match &processes_inside(&target.dir, device, &ours)[..] {
        [] => Ok(()),
        others => fail!(
            "these are inside {} too:\n  {}\nstop them (a shell can `cd` out), and run this again",
            escaped(&target.dir),
            others.join("\n  ")
        ),
    }
}

pub fn require_guarded(dir: &Path) -> Result<()> {
    let target = Target::new(dir)?;
    require_no_alarm(&target)?;
    let status: Status = target.ask(Request::Status)?;
    match doctor::processes(&target, Some(&status)) {
        _ if !status.mounted => fail!("{} is not mounted", escaped(dir)),
        finding if finding.level == Level::Problem => fail!("{}", finding.found),
        _ => Ok(()),
    }
}

/// How many entries there are, if they are all plainly routine and no lease is taken.
pub fn disposable_entries(target: &Target) -> Result<Option<u64>> {
    let entries: Vec<EntryView> = target.collect(Command::List(Selection::default()))?;
    let is_plain = |it: &EntryView| {
        it.verdict == Verdict::Routine && !it.held && !it.settled && it.leases.is_empty()
    };
    let leases: Vec<LeaseView> = target.collect(Command::ListLeases)?;
    Ok((target.saved_cluster().is_none() && leases.is_empty() && entries.iter().all(is_plain))
        .then_some(entries.len() as u64))
}

/// Leaves one that has come to hold anything of worth.
pub fn discard_quarantine(dir: &Path) -> Result<()> {
    let target = Target::new(dir)?;
    if target.mount.is_some() {
        fail!("{} is still mounted; see `walguard doctor {}`", escaped(dir), shell_word(dir));
    }
    disposable_entries(&target)?.map_or(Ok(()), |_| target.discard_quarantine())
}
