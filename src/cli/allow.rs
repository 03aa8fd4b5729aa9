use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use super::lease::{hold_for, parse_ttl, take};
use super::output::Output;
use crate::daemon::client::Target;
use crate::error::Result;
use crate::lease::Lease;

/// Rest the rules for a wipe that is meant
///
/// Meanwhile deletes are routine and nothing is put back on lookup. Taken leases stay in force.
/// With --ttl it prints an id, with which `walguard lease release` ends it early.
#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("how_long").required(true), after_help = "Examples:
  walguard allow /srv/replica --reason 'rebuilding the replica' -- ./rebuild.sh
  walguard allow /srv/replica --reason 'reinit by Patroni' --ttl 10m")]
pub struct Args {
    /// The guarded directory
    dir: PathBuf,
    /// Why, for the journal
    #[arg(long, value_name = "TEXT")]
    reason: String,
    /// For this long
    #[arg(long, value_name = "DURATION", value_parser = parse_ttl, group = "how_long")]
    ttl: Option<Duration>,
    /// For the life of this command
    #[arg(last = true, group = "how_long")]
    command: Vec<OsString>,
}

impl Args {
    pub fn run(self, out: &mut Output) -> Result<ExitCode> {
        let (target, lease) =
            (Target::new(&self.dir)?, Lease { allow: Some(self.reason), ..Lease::default() });
        match self.ttl {
            Some(ttl) => {
                out.show(&take(&target, lease, Some(ttl))?, |out, lease| out.line(&lease.id))
            }
            None => hold_for(&target, lease, &self.command),
        }
    }
}
