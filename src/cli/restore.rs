use std::path::PathBuf;
use std::process::ExitCode;

use super::outcomes::{self, Verb};
use super::output::Output;
use super::select::Select;
use crate::daemon::client::Target;
use crate::error::Result;
use crate::guard::commands::Command;

/// Put entries back where they were
///
/// Each comes back as the same inode, with its owner, mode, times and parent directories. Nothing
/// is ever overwritten. Of several versions of one path, the first from the latest incident is
/// chosen, unsafe ones before routine.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  walguard restore /srv/wal --unsafe --replace
  walguard restore /srv/wal --incident 2026-03-01T10-15-00Z-rm-4242-9f3c21
  walguard restore /srv/wal 'logs/*' --since 2h --to /var/tmp/rescued")]
pub struct Args {
    /// The guarded directory, mounted or not
    dir: PathBuf,
    /// Copy the entries into this directory instead, and leave them in quarantine
    #[arg(long, value_name = "DIR", conflicts_with = "replace")]
    to: Option<PathBuf>,
    /// Move a file that is in the way into quarantine; stop the daemon first
    #[arg(long)]
    replace: bool,
    /// Only say what would happen
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    select: Select,
}

impl Args {
    pub fn run(self, out: &mut Output) -> Result<ExitCode> {
        let Self { dir, to, replace, dry_run, select } = self;
        select.require("restore")?;
        let target = Target::new(&dir)?;
        let selection = select.selection(&target)?;
        let (verb, outcomes) = match to {
            Some(to) => (
                Verb { plain: "copy", past: "copied", dry_run },
                super::export::run(&target, selection, &to, dry_run)?,
            ),
            None => {
                let (outcomes, ()) =
                    outcomes::run(&target, Command::Restore { selection, replace, dry_run })?;
                (Verb { plain: "restore", past: "restored", dry_run }, outcomes)
            }
        };
        outcomes::report(out, &target, &select, &verb, &outcomes)
    }
}
