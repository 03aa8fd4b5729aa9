use std::path::PathBuf;
use std::process::ExitCode;

use serde::Serialize;

use super::output::{self, BAD, GOOD, Output};
use crate::daemon::client::Target;
use crate::error::Result;
use crate::guard::commands::{Alarms, Command};
use crate::text::{self, inert, shell_word};

/// With more incidents than this, the command selects by verdict instead of naming each.
const INCIDENTS_NAMED: usize = 200;

/// The start gate: exit 1 while there is an unsafe entry
///
/// Run it before a daemon starts. Several daemons start without complaint when a log is missing,
/// and putting it back afterwards is too late.
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  walguard check /var/lib/etcd --require-mounted && systemctl start etcd"
)]
pub struct Args {
    /// The guarded directory, mounted or not
    dir: PathBuf,
    /// Also exit 1 if no guard is serving DIR
    #[arg(long)]
    require_mounted: bool,
}

#[derive(Serialize)]
struct Report {
    ok: bool,
    mounted: bool,
    #[serde(flatten)]
    alarms: Alarms,
    /// The command that puts everything back.
    restore: Option<String>,
}

impl Args {
    pub fn run(self, out: &mut Output) -> Result<ExitCode> {
        let target = Target::new(&self.dir)?;
        let alarms: Alarms =
            if target.has_quarantine()? { target.ask(Command::Check)? } else { Alarms::default() };
        let (mounted, dir) = (target.mount.is_some(), shell_word(&target.dir));
        let selection = selection(&alarms);
        let replace = if alarms.needs_replace { " --replace" } else { "" };
        let restore =
            (alarms.r#unsafe > 0).then(|| format!("walguard restore {dir} {selection}{replace}"));
        let ok = restore.is_none() && (mounted || !self.require_mounted);
        out.show(
            &Report { ok, mounted, alarms, restore },
            |out, Report { alarms, restore, .. }| {
                if self.require_mounted && !mounted {
                    out.line(format_args!(
                        "{} is {}; start its guard with `walguard mount {dir}`",
                        inert(&target.dir),
                        out.paint(BAD, "not mounted")
                    ));
                }
                let Some(restore) = restore else {
                    return out.line(out.paint(GOOD, "no unsafe entries"));
                };
                super::list::print(out, &alarms.entries);
                let found = format!(
                    "{} ({})",
                    text::count(alarms.r#unsafe, "unsafe entry", "unsafe entries"),
                    text::size(alarms.bytes)
                );
                out.line(format_args!(
                    "{}: deleted while still needed. With the daemon stopped, put it all back:",
                    out.paint(BAD, found)
                ));
                out.line(format_args!("  {restore}"));
                out.line(format_args!(
                    "Or, if it was meant:\n  walguard dismiss {dir} {selection}"
                ));
                if alarms.r#unsafe > alarms.entries.len() as u64 {
                    out.line(format_args!(
                        "Only the first {} are shown above.",
                        output::entries(alarms.entries.len() as u64)
                    ));
                }
            },
        )?;
        Ok(super::status_for(ok))
    }
}

/// Whole incidents, since a daemon needs the routine files that went with the unsafe ones.
fn selection(alarms: &Alarms) -> String {
    if alarms.incidents.len() > INCIDENTS_NAMED {
        return "--unsafe".into();
    }
    alarms.incidents.iter().map(|id| format!("--incident {id}")).collect::<Vec<_>>().join(" ")
}
