use std::path::PathBuf;
use std::process::ExitCode;

use super::outcomes::{self, Verb};
use super::output::Output;
use super::select::Select;
use crate::admin::{Command, Purge, Purged};
use crate::daemon::client::Target;
use crate::error::{Result, fail};
use crate::policy::units::parse_size;
use crate::text::size;

/// Delete entries for good, safest first
#[derive(clap::Args)]
#[command(after_help = "Examples:
  walguard purge /srv/wal --free 5GiB
  walguard purge /srv/wal --all --dry-run")]
pub struct Args {
    /// The guarded directory, mounted or not
    dir: PathBuf,
    /// Stop once this much has been freed
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    free: Option<u64>,
    /// Also delete entries that are unsafe, leased, or held by a restore
    #[arg(long)]
    force: bool,
    /// In a cluster that has lost etcd, go by the leases in the quarantine
    #[arg(long, conflicts_with = "force")]
    without_etcd: bool,
    /// Only say what would happen
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    select: Select,
}

impl Args {
    pub fn run(self, out: &mut Output) -> Result<ExitCode> {
        let Self { dir, free, force, without_etcd, dry_run, select } = self;
        if free.is_none() {
            select.require("purge")?;
        }
        let target = Target::new(&dir)?;
        let selection = select.selection(&target)?;
        let command = Command::Purge(Purge { selection, free, force, without_etcd, dry_run });
        let (outcomes, Purged { freed }) = outcomes::run(&target, command)?;
        let status = outcomes::report(
            out,
            &target,
            &select,
            &Verb { plain: "purge", past: "purged", dry_run },
            &outcomes,
        )?;
        if let Some(wanted) = free.filter(|&wanted| freed < wanted) {
            let rest = if force { "" } else { "; unsafe and leased entries go only with --force" };
            fail!(
                "that frees only {} of {}{rest}; a file that is still open frees nothing until it is closed",
                size(freed),
                size(wanted)
            );
        }
        Ok(status)
    }
}
