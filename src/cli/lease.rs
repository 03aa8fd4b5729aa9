use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use jiff::Timestamp;
use rustix::process::{Pid, Signal, kill_process};
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM};
use signal_hook::iterator::Signals;

use super::output::{self, Output};
use super::select::relative;
use crate::admin::{Command, LeaseView};
use crate::daemon::client::Target;
use crate::error::{Cannot, Error, Result};
use crate::lease::{Lease, Process};
use crate::policy::Kind;
use crate::policy::units::{age, parse_duration};
use crate::sys::creds;
use crate::text::{self, escaped};

/// Take, renew, release and list leases
#[derive(clap::Subcommand)]
pub enum Args {
    /// Take a lease for a time, and print its id
    #[command(
        after_help = "Example:\n  id=$(walguard lease take /srv/wal '*.log' --kind archive --ttl 6h --holder shipper)"
    )]
    Take {
        #[command(flatten)]
        terms: LeaseArgs,
        /// How long it lasts, unless it is renewed or released
        #[arg(long, value_name = "DURATION", value_parser = parse_ttl)]
        ttl: Duration,
    },
    /// Hold a lease for the life of a command, and exit as it does
    #[command(
        after_help = "Example:\n  walguard lease run /srv/wal '**' --kind archive --quiet -- ./backup.sh"
    )]
    Run {
        #[command(flatten)]
        terms: LeaseArgs,
        /// The command to run
        #[arg(last = true, required = true)]
        command: Vec<OsString>,
    },
    /// Make a lease last for a new time, counted from now
    #[command(after_help = "Example:\n  walguard lease renew /srv/wal \"$id\" --ttl 6h")]
    Renew {
        /// The guarded directory
        dir: PathBuf,
        /// The lease's id
        id: String,
        /// How long it lasts from now
        #[arg(long, value_name = "DURATION", value_parser = parse_ttl)]
        ttl: Duration,
    },
    /// End a lease
    #[command(after_help = "Example:\n  walguard lease release /srv/wal \"$id\"")]
    Release {
        /// The guarded directory
        dir: PathBuf,
        /// The lease's id
        id: String,
    },
    /// Show the taken leases; `walguard why` shows those that rules infer
    #[command(after_help = "Example:\n  walguard lease list /srv/wal")]
    List {
        /// The guarded directory
        dir: PathBuf,
    },
}

#[derive(clap::Args)]
pub struct LeaseArgs {
    /// The guarded directory
    dir: PathBuf,
    /// The files to cover, relative to DIR; a directory that matches is covered with all that is in it
    glob: PathBuf,
    /// What they are needed for
    #[arg(long, value_parser = kind_parser())]
    kind: Kind,
    /// Who needs them [default: your user name]
    #[arg(long, value_name = "NAME")]
    holder: Option<String>,
    /// Keep deleted files without an alarm, as for a backup; they become routine afterwards
    #[arg(long)]
    quiet: bool,
}

impl Args {
    pub fn run(self, out: &mut Output) -> Result<ExitCode> {
        match self {
            Self::Take { terms, ttl } => {
                let (target, lease) = terms.open()?;
                out.show(&take(&target, lease, Some(ttl))?, |out, lease| out.line(&lease.id))
            }
            Self::Run { terms, command } => {
                terms.open().and_then(|(target, lease)| hold_for(&target, lease, &command))
            }
            Self::Renew { dir, id, ttl } => {
                let renewed = Target::new(&dir)?.ask(Command::RenewLease {
                    id,
                    ttl: Some(ttl),
                    process: None,
                })?;
                out.show(&renewed, |out, lease: &LeaseView| {
                    out.line(format_args!("lease {} lasts {} more", lease.id, text::duration(ttl)))
                })
            }
            Self::Release { dir, id } => {
                let released = Target::new(&dir)?.ask(Command::ReleaseLease(id))?;
                out.show(&released, |out, lease: &LeaseView| {
                    out.line(format_args!("released lease {}", lease.id))
                })
            }
            Self::List { dir } => {
                out.show(&Target::new(&dir)?.collect(Command::ListLeases)?, |out, leases| {
                    if leases.is_empty() { out.line("no taken leases") } else { print(out, leases) }
                })
            }
        }
    }
}

impl LeaseArgs {
    fn open(self) -> Result<(Target, Lease)> {
        let target = Target::new(&self.dir)?;
        let (glob, holder) = (relative(&target, &self.glob)?, self.holder.unwrap_or_default());
        Ok((target, Lease { glob, kind: self.kind, holder, quiet: self.quiet, ..Lease::default() }))
    }
}

fn kind_parser() -> impl TypedValueParser<Value = Kind> {
    PossibleValuesParser::new(["recovery", "archive"])
        .map(|name| if name == "archive" { Kind::Archive } else { Kind::Recovery })
}

pub fn parse_ttl(text: &str) -> std::result::Result<Duration, String> {
    Some(parse_duration(text)?)
        .filter(|ttl| !ttl.is_zero())
        .ok_or_else(|| "it must be longer than zero".into())
}

pub fn take_quietly(target: &Target, mut lease: Lease, ttl: Option<Duration>) -> Result<LeaseView> {
    lease.id = format!("{:016x}", fastrand::u64(..));
    if lease.holder.is_empty() {
        lease.holder = output::user(creds::me().uid);
    }
    target.ask(Command::TakeLease { lease, ttl })
}

pub fn take(target: &Target, lease: Lease, ttl: Option<Duration>) -> Result<LeaseView> {
    let granted = take_quietly(target, lease, ttl)?;
    granted.warnings.iter().for_each(output::complain);
    if target.mount.is_none() {
        output::complain(format_args!(
            "{} is not mounted, so this has no effect on deletes until it is",
            escaped(&target.dir)
        ));
    }
    Ok(granted)
}

/// The lease lasts while this process or the command lives, so that killing us does not end it.
pub fn hold_for(target: &Target, mut lease: Lease, command: &[OsString]) -> Result<ExitCode> {
    let [program, arguments @ ..] = command else {
        return Err(Error::Invalid("give a command after --".into()));
    };
    let mut signals =
        Signals::new([SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM]).cannot("handle signals")?;
    lease.processes = vec![
        Process::of(std::process::id())
            .ok_or("it is not in /proc")
            .cannot("identify this process")?,
    ];
    let id = take(target, lease, None)?.id;
    let ran = std::process::Command::new(program).args(arguments).spawn().and_then(|mut child| {
        let _ = target.ask::<LeaseView>(Command::RenewLease {
            id: id.clone(),
            ttl: None,
            process: Process::of(child.id()),
        });
        loop {
            if let Some(status) = child.try_wait()? {
                break Ok(status);
            }
            // A terminal sends its interrupts to the command as well, so those are not passed on.
            let on_terminal = |signal| {
                matches!(signal, SIGINT | SIGQUIT)
                    && std::io::IsTerminal::is_terminal(&std::io::stdin())
            };
            for signal in signals
                .wait()
                .filter(|&signal| signal != SIGCHLD && !on_terminal(signal))
                .filter_map(Signal::from_named_raw)
            {
                let _ = kill_process(Pid::from_child(&child), signal);
            }
        }
    });
    // The mount may have come or gone meanwhile. If this fails, the lease ends with this process.
    let _ = Target::new(&target.dir)
        .and_then(|target| target.ask::<LeaseView>(Command::ReleaseLease(id)));
    let status = ran.cannot(format_args!("run {}", escaped(program)))?;
    Ok(ExitCode::from(
        status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8
    ))
}

pub fn print(out: &mut Output, leases: &[LeaseView]) {
    let row = |lease: &LeaseView| {
        let ends = match (lease.expires, lease.pids.last()) {
            (Some(expires), _) => format!("in {}", text::duration(age(expires, Timestamp::now()))),
            (None, pid) => format!("with pid {}", pid.unwrap_or(&0)),
        };
        let (kind, covers) = match &lease.allow {
            Some(reason) => {
                let whom =
                    lease.pids.last().filter(|_| lease.only).map(|it| format!(" for pid {it}"));
                let rest = format!("(rules rest{}: {})", whom.unwrap_or_default(), escaped(reason));
                ("allow".to_owned(), rest)
            }
            None => (
                format!("{}{}", lease.kind, if lease.quiet { ", quiet" } else { "" }),
                escaped(&lease.glob).to_string(),
            ),
        };
        [
            lease.id.clone(),
            kind,
            format!("{}{}", escaped(&lease.holder), output::on(&lease.host)),
            output::ago(lease.taken),
            ends,
            covers,
        ]
    };
    out.table(0, Some(["ID", "KIND", "HOLDER", "TAKEN", "ENDS", "COVERS"]), leases.iter().map(row));
}
