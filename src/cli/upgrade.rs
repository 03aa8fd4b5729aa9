use std::path::PathBuf;
use std::process::ExitCode;

use super::output::Output;
use crate::daemon::client::Target;
use crate::daemon::{Request, Upgraded};
use crate::error::{Cannot, Result};
use crate::text::escaped;

/// Hand a live mount to the installed binary
///
/// Both of the guard's processes are replaced. The daemon keeps running, and its calls wait for a few milliseconds. If the new binary fails
/// its check or fails to start, the running one goes on.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  walguard upgrade /srv/wal")]
pub struct Args {
    /// The guarded directory
    dir: PathBuf,
    /// Use this binary [default: the one now at the path that the guard was started from]
    #[arg(long, value_name = "FILE")]
    binary: Option<PathBuf>,
}

impl Args {
    pub fn run(self, out: &mut Output) -> Result<ExitCode> {
        let binary = self.binary.map(std::path::absolute).transpose().cannot("find the binary")?;
        out.show(&Target::new(&self.dir)?.ask(Request::Upgrade(binary))?, |out, new: &Upgraded| {
            out.line(format_args!(
                "now served by {} {}, worker {}",
                escaped(&new.binary),
                escaped(&new.version),
                new.worker_pid
            ));
            if !new.supervisor {
                out.line("the supervisor stays at its version until it is next started");
            }
        })
    }
}
