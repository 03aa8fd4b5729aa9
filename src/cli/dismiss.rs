use std::path::PathBuf;
use std::process::ExitCode;

use serde_json::json;

use super::outcomes::{self, Verb};
use super::output::Output;
use super::select::{Select, relative};
use crate::admin::Command;
use crate::daemon::client::Target;
use crate::error::Result;
use crate::text::count;

/// Say that unsafe deletes were meant
///
/// Their entries become routine: they stop failing `check`, are never put back unasked, and
/// expire after keep_routine.
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  walguard dismiss /srv/wal --incident 2026-03-01T10-15-00Z-rm-4242-9f3c21"
)]
pub struct Args {
    /// The guarded directory, mounted or not
    dir: PathBuf,
    /// In place of entries: this directory was moved here on purpose, so its files may go
    #[arg(long, value_name = "PATH", conflicts_with = "Select")]
    moved: Option<PathBuf>,
    /// In place of entries: end the reports of damage to the guard's own files
    #[arg(long, conflicts_with_all = ["Select", "moved"])]
    damage: bool,
    #[command(flatten)]
    select: Select,
}

impl Args {
    pub fn run(self, out: &mut Output) -> Result<ExitCode> {
        if self.damage {
            let reports: u64 = Target::new(&self.dir)?.ask(Command::DismissDamage)?;
            return out.show(&json!({ "reports": reports }), |out, _| {
                out.line(format_args!(
                    "dismissed {} of damage",
                    count(reports, "report", "reports")
                ))
            });
        }
        if let Some(path) = &self.moved {
            let target = Target::new(&self.dir)?;
            let files: u64 = target.ask(Command::DismissMove(relative(&target, path)?.into()))?;
            return out.show(&json!({ "files": files }), |out, _| {
                out.line(format_args!("dismissed the move of {}", count(files, "file", "files")))
            });
        }
        self.select.require("dismiss")?;
        let target = Target::new(&self.dir)?;
        let (outcomes, ()) =
            outcomes::run(&target, Command::Dismiss(self.select.selection(&target)?))?;
        outcomes::report(
            out,
            &target,
            &self.select,
            &Verb { plain: "dismiss", past: "dismissed", dry_run: false },
            &outcomes,
        )
    }
}
