use std::path::PathBuf;
use std::process::ExitCode;

use super::outcomes::{self, Verb};
use super::output::Output;
use super::select::Select;
use crate::daemon::client::Target;
use crate::error::Result;
use crate::guard::commands::Command;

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
    #[command(flatten)]
    select: Select,
}

impl Args {
    pub fn run(self, out: &mut Output) -> Result<ExitCode> {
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
