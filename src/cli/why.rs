use std::path::{Path, PathBuf};
use std::process::ExitCode;

use super::output::{self, BAD, GOOD, Output};
use crate::daemon::client::Target;
use crate::daemon::mountpoint::Guarded;
use crate::error::{Cannot, Result, fail};
use crate::guard::commands::{Command, Explanation};
use crate::policy::{Mode, Verdict};
use crate::sys::mounts;
use crate::text::{inert, shell_word};

/// Say what deleting a path would do, or who deleted it
///
/// Shows each rule that covers the path, with the evidence for each of its conditions. Exits 1 if
/// the path does not exist and nothing is known of it.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  walguard why /srv/wal/000042.log")]
pub struct Args {
    /// A path in a guarded directory
    path: PathBuf,
}

impl Args {
    pub fn run(self, out: &mut Output) -> Result<ExitCode> {
        let (target, path) = locate(&self.path)?;
        let why: Explanation = target.ask(Command::Why(path.clone()))?;
        out.show(&why, |out, why| {
            let shown = inert(&path);
            match (why.verdict, &why.last_delete) {
                (Some(verdict), _) => explain(out, &path, verdict, why),
                (None, Some(record)) => {
                    let who = record.who.as_ref().map_or("someone".to_owned(), output::who);
                    out.line(format_args!(
                        "{shown} was deleted {} by {who}, and is not in quarantine",
                        output::ago(record.time)
                    ));
                }
                (None, None) if why.entries.is_empty() => out
                    .line(format_args!("{shown} does not exist, and no delete of it is on record")),
                (None, None) => out.line(format_args!("{shown} was deleted")),
            }
            if let Some(latest) = why.entries.last() {
                out.line("\nIn quarantine:");
                super::list::print(out, &why.entries);
                let replace = if why.exists { " --replace" } else { "" };
                out.line(format_args!(
                    "To put the latest back: walguard restore {} --id {}{replace}",
                    shell_word(&target.dir),
                    latest.id
                ));
            }
        })?;
        Ok(super::status_for(why.exists || why.last_delete.is_some() || !why.entries.is_empty()))
    }
}

/// The guarded directory above a path, and the rest. Nothing in the mount is looked up, since a
/// lookup can start a lease or put a file back.
fn locate(path: &Path) -> Result<(Target, PathBuf)> {
    let absolute = std::path::absolute(path).cannot("find the working directory")?;
    let (mut walked, mut rest) = (PathBuf::new(), absolute.components());
    let mut unmounted = None;
    while let Some(component) = rest.next().filter(|_| !rest.as_path().as_os_str().is_empty()) {
        let Ok(dir) = mounts::resolve(&walked.join(component)) else { break };
        if let Some(mount) = Guarded::around(&dir)? {
            let inside = dir.strip_prefix(&mount.dir).unwrap_or(&dir).join(rest.as_path());
            let target = Target::new(&mount.dir)?;
            return super::select::relative(&target, &inside).map(|inside| (target, inside.into()));
        }
        let target = Target::new(&dir)?;
        if target.has_quarantine().unwrap_or(false) {
            unmounted = Some((target, rest.as_path().to_owned()));
        }
        walked = dir;
    }
    match unmounted {
        Some(found) => Ok(found),
        None => fail!("{} is not inside a directory that walguard guards", inert(&absolute)),
    }
}

fn explain(out: &mut Output, path: &Path, verdict: Verdict, why: &Explanation) {
    let (style, consequence) = match verdict {
        Verdict::Unsafe => (BAD, "it would go to quarantine and raise an alarm"),
        Verdict::Denied => (BAD, "the call would fail"),
        Verdict::Routine => (GOOD, "it would go to quarantine quietly"),
        Verdict::Passed => (GOOD, "it would really be deleted"),
    };
    out.line(format_args!(
        "deleting {} would be {}: {consequence}",
        inert(path),
        out.paint(style, verdict)
    ));
    if why.mode == Mode::Observe {
        out.line("but the guard is only observing, so it would really be deleted");
    }
    if let Some(reason) = &why.allow {
        out.line(format_args!("the rules are resting: {}", inert(reason)));
    }
    for rule in &why.rules {
        out.line(format_args!(
            "\nrule {} ({}): {}",
            rule.name,
            rule.kind,
            if rule.live { "live" } else { "not live" }
        ));
        let rows = rule.conditions.iter().map(|each| {
            [
                each.finding.holds.to_string(),
                each.condition.clone(),
                each.finding.evidence.to_string(),
            ]
        });
        out.table(2, None, rows);
    }
    if !why.taken.is_empty() {
        out.line("\nTaken leases:");
        super::lease::print(out, &why.taken);
    }
    if why.rules.is_empty() && why.taken.is_empty() {
        out.line("no rule or lease covers it");
    }
}
