mod daemons;
mod guard;
mod machine;
mod postgres;
mod tree;

use std::path::PathBuf;
use std::process::ExitCode;

use serde::Serialize;

use super::output::{BAD, GOOD, Output, WARY};
use crate::daemon::client::Target;
use crate::daemon::{Request, Status};
use crate::error::{Error, Result};
use crate::text;
use tree::Tree;

/// Look for what would weaken a guard, and say how to fix it
///
/// Checks the kernel, privileges, processes and symlinks that go round the mount, the profile
/// against the daemon's files, PostgreSQL's way of syncing, and free space. It changes nothing.
/// Exits 1 if it finds a problem; a note does not count as one.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  walguard doctor /srv/wal")]
pub struct Args {
    /// The directory, before it is guarded or after
    dir: PathBuf,
}

/// The field names are the public JSON.
#[derive(Serialize)]
struct Report {
    ok: bool,
    findings: Vec<Finding>,
}

#[derive(Serialize)]
struct Finding {
    check: &'static str,
    level: Level,
    /// Inert, as is the fix. Further lines are a list.
    found: String,
    fix: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Level {
    Ok,
    Note,
    Problem,
}

/// A check's name, from which its findings are made.
#[derive(Clone, Copy)]
struct Check(&'static str);

impl Check {
    fn ok(self, found: impl Into<String>) -> Finding {
        Finding { check: self.0, level: Level::Ok, found: found.into(), fix: None }
    }

    fn note(self, found: impl Into<String>, fix: impl Into<String>) -> Finding {
        Finding { level: Level::Note, fix: Some(fix.into()), ..self.ok(found) }
    }

    fn problem(self, found: impl Into<String>, fix: impl Into<String>) -> Finding {
        Finding { level: Level::Problem, ..self.note(found, fix) }
    }

    /// Most errors end in advice of their own.
    fn problem_from(self, error: &Error, fix_otherwise: &str) -> Finding {
        let message = error.to_string();
        let (found, fix) = message.rsplit_once("; ").unwrap_or((&message, fix_otherwise));
        self.problem(found, fix)
    }
}

impl Args {
    pub fn run(self, out: &mut Output) -> Result<ExitCode> {
        let findings = examine(&Target::new(&self.dir)?)?;
        let ok = findings.iter().all(|finding| finding.level != Level::Problem);
        out.show(&Report { ok, findings }, print)?;
        Ok(super::status_for(ok))
    }
}

fn examine(target: &Target) -> Result<Vec<Finding>> {
    let asked = target.has_quarantine()?.then(|| target.ask::<Status>(Request::Status));
    let status = match asked.transpose() {
        Ok(status) => status,
        // Any other check would hang on this mount, or fail.
        Err(error) if target.mount.is_some() => return Ok(vec![guard::silent(target, &error)]),
        Err(error) => return Err(error),
    };
    let status = status.as_ref();
    let serving = status.filter(|status| status.mounted);
    let mut findings = guard::condition(target, status);
    findings.extend(match serving {
        Some(status) => machine::as_mounted(status),
        None => machine::before_mounting(target),
    });
    findings.push(guard::processes(target, serving));
    let tree = Tree::walk(target);
    findings.extend(tree.findings(target));
    findings.extend(daemons::profile(&tree, target, status));
    findings.extend(daemons::syncfs(&tree, target));
    findings.push(machine::space(target, status)?);
    Ok(findings)
}

/// A sentence with a list under it, of which only the first few are spelled out.
fn listing(sentence: &str, items: &[String]) -> String {
    const SHOWN: usize = 10;
    let more = (items.len() > SHOWN + 1).then(|| format!("and {} more", items.len() - SHOWN));
    let shown = items.iter().take(if more.is_some() { SHOWN } else { items.len() });
    shown.chain(&more).fold(sentence.to_owned(), |text, item| format!("{text}\n  {item}"))
}

fn print(out: &mut Output, report: &Report) {
    for finding in &report.findings {
        let (style, level) = match finding.level {
            Level::Ok => (GOOD, "ok"),
            Level::Note => (WARY, "note"),
            Level::Problem => (BAD, "problem"),
        };
        let mut margin =
            format!("{}  {:10}", out.paint(style, format!("{level:7}")), finding.check);
        let fix = finding.fix.as_ref().map(|fix| format!("fix: {fix}"));
        for line in finding.found.lines().chain(fix.as_deref()) {
            out.line(format_args!("{:19}  {line}", std::mem::take(&mut margin)));
        }
    }
    let problems = report.findings.iter().filter(|finding| finding.level == Level::Problem);
    out.line(match problems.count() as u64 {
        0 => out.paint(GOOD, "no problems"),
        count => out.paint(BAD, text::count(count, "problem", "problems")),
    });
}
