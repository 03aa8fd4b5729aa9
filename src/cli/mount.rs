use std::io::{BufRead, BufReader, Write};
use std::net::{SocketAddr, ToSocketAddrs};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, ExitCode, Stdio};

use super::output::Output;
use crate::daemon::client::Target;
use crate::daemon::{MountOptions, Request, Status, supervisor};
use crate::error::{Cannot, Result, fail};
use crate::text::inert;

/// Tells the copy of this command that runs in the background what it is.
const DETACHED: &str = "WALGUARD_DETACHED";

/// Guard a directory, in place
///
/// Returns once the mount is serving. Mount before the daemon starts: a process that already has
/// a file or its working directory inside would go round the guard.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  walguard mount /var/lib/postgresql/15/main/pg_wal --profile postgres
  walguard mount /srv/wal --policy /etc/walguard/wal.toml --foreground")]
pub struct Args {
    /// The directory to guard
    dir: PathBuf,
    /// The policy file, which `reload` reads again
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
    /// The built-in rules to start from, in place of the policy file's [default: generic]
    #[arg(long, value_name = "NAME")]
    profile: Option<String>,
    /// Keep the real files in this directory, and only show them at DIR
    #[arg(long, value_name = "DIR")]
    backing: Option<PathBuf>,
    /// Stay in the foreground and log to standard error
    #[arg(long)]
    foreground: bool,
    /// Log to this file [default in the background: a file under /var/log/walguard]
    #[arg(long, value_name = "FILE")]
    log: Option<PathBuf>,
    /// Serve Prometheus metrics at this address, such as 127.0.0.1:9477
    #[arg(long, value_name = "ADDR", value_parser = parse_address)]
    metrics: Option<SocketAddr>,
    /// Mount even though processes are already inside DIR
    #[arg(long)]
    force: bool,
    /// Serve reads and writes in the worker, even where the kernel could take them over
    #[arg(long)]
    no_passthrough: bool,
    /// Never spend idle CPU on waiting for the next request; back-to-back commits get slower
    #[arg(long)]
    no_spin: bool,
}

impl Args {
    pub fn run(self, out: &mut Output) -> Result<ExitCode> {
        let detached = !self.foreground
            && std::env::var_os(DETACHED)
                .is_some_and(|pid| pid == *std::os::unix::process::parent_id().to_string());
        let options = MountOptions {
            dir: self.dir,
            backing: self.backing,
            policy: self.policy,
            profile: self.profile,
            force: self.force,
            no_passthrough: self.no_passthrough,
            no_spin: self.no_spin,
            log: self.log,
            metrics: self.metrics,
            detached,
        };
        if self.foreground {
            supervisor::run(&options, || {})?;
        } else if detached {
            supervise_in_background(&options);
        } else {
            launch()?;
            return out.show(&Target::new(&options.dir)?.ask(Request::Status)?, describe);
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn parse_address(text: &str) -> std::result::Result<SocketAddr, &'static str> {
    let address = text.to_socket_addrs().ok().and_then(|mut found| found.next());
    address.ok_or("write an address and a port, such as 127.0.0.1:9477 or [::1]:9477")
}

/// Runs this same command line again, and waits for it to say how the mount went.
fn launch() -> Result<()> {
    let program = std::env::current_exe().cannot("find the walguard binary")?;
    let mut command = Command::new(program);
    command
        .arg0("walguard")
        .args(std::env::args_os().skip(1))
        .env(DETACHED, std::process::id().to_string());
    let mut guard = command.stdout(Stdio::piped()).spawn().cannot("start the guard")?;
    let line = guard.stdout.take().and_then(|pipe| BufReader::new(pipe).lines().next()?.ok());
    match line.and_then(|line| serde_json::from_str::<Result<()>>(&line).ok()) {
        Some(Ok(())) => Ok(()),
        Some(Err(error)) => guard.wait().cannot("wait for the guard").and(Err(error)),
        None => fail!(
            "the guard ended before it had mounted; run the command with --foreground to see why"
        ),
    }
}

fn supervise_in_background(options: &MountOptions) {
    let tell = |outcome: Result<()>| {
        let _ = serde_json::to_string(&outcome).map(|line| writeln!(std::io::stdout(), "{line}"));
        if let Ok(null) = std::fs::File::options().read(true).write(true).open("/dev/null") {
            let _ = rustix::stdio::dup2_stdin(&null).and(rustix::stdio::dup2_stdout(&null));
        }
    };
    let _ = rustix::process::setsid();
    let mut served = false;
    let outcome = supervisor::run(options, || {
        served = true;
        tell(Ok(()));
    });
    match outcome {
        Err(error) if served => log::error!("{error}"),
        outcome => tell(outcome),
    }
}

fn describe(out: &mut Output, status: &Status) {
    let state = &status.state;
    out.line(format_args!(
        "guarding {} with profile {} in {} mode",
        inert(&state.dir),
        state.profile,
        state.mode
    ));
    if let Some(why) = &status.passthrough_note {
        out.line(format_args!("reads and writes are slower without kernel passthrough: {why}"));
    }
    if state.quarantine.totals.r#unsafe > 0 {
        out.line(
            "the quarantine has unsafe entries: run `walguard check` before the daemon starts",
        );
    }
    if let Some(address) = status.metrics {
        out.line(format_args!("the metrics are at http://{address}/metrics"));
    }
    if let Some(log) = &status.log {
        out.line(format_args!("the log is {}", inert(log)));
    }
}
