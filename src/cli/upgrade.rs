use std::path::PathBuf;
use std::process::ExitCode;

use super::output::Output;
use crate::daemon::client::Target;
use crate::daemon::{Request, Upgraded, VERSION, pids};
use crate::error::{Cannot, Result, fail};
use crate::text::escaped;

/// Hand a live mount to this binary
///
/// Both of the guard's processes are replaced. The daemon keeps running, and its calls wait for a few milliseconds. If the new binary fails
/// its check or fails to start, the running one goes on.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  walguard upgrade /srv/wal")]
pub struct Args {
    /// The guarded directory
    dir: PathBuf,
    /// Use this binary [default: the one that you are running]
    #[arg(long, value_name = "FILE")]
    binary: Option<PathBuf>,
}

impl Args {
    pub fn run(self, out: &mut Output) -> Result<ExitCode> {
        let binary = self.binary.as_ref().map_or_else(std::env::current_exe, std::path::absolute);
        let binary = binary.cannot("find the binary")?;
        let target = Target::new(&self.dir)?;
        let mut new: Upgraded = target.ask(Request::Upgrade(binary))?;
        new.worker_pid = pids::from_guard(&target, new.worker_pid);
        if self.binary.is_none() && new.version != VERSION {
            fail!(
                "the guard is still version {}, which it finds at {}; if it runs in a container, install {VERSION} there and upgrade again",
                escaped(&new.version),
                escaped(&new.binary)
            );
        }
        out.show(&new, |out, new| {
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
