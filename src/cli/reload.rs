use std::path::PathBuf;
use std::process::ExitCode;

use super::output::Output;
use crate::daemon::client::Target;
use crate::daemon::{Reloaded, Request};
use crate::error::Result;
use crate::text::count;

/// Read the policy file again, as SIGHUP does
///
/// If the file is bad, the old policy stays in force.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  walguard reload /srv/wal")]
pub struct Args {
    /// The guarded directory
    dir: PathBuf,
}

impl Args {
    pub fn run(self, out: &mut Output) -> Result<ExitCode> {
        out.show(
            &Target::new(&self.dir)?.ask(Request::Reload)?,
            |out, Reloaded { mode, profile, rules }| {
                out.line(format_args!(
                    "reloaded: profile {profile}, {}, {mode} mode",
                    count(*rules as u64, "rule", "rules")
                ));
            },
        )
    }
}
