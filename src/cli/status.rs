use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use super::output::{self, BAD, GOOD, Output};
use crate::daemon::client::Target;
use crate::daemon::{Request, Status};
use crate::error::Result;
use crate::policy::Verdict;
use crate::text::{self, inert, shell_word, size};

/// Show how a guard is doing
///
/// Exits 1 if nothing is mounted there.
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  walguard status /srv/wal\n  walguard status /srv/wal --json | jq .quarantine.unsafe"
)]
pub struct Args {
    /// The guarded directory
    dir: PathBuf,
}

impl Args {
    pub fn run(self, out: &mut Output) -> Result<ExitCode> {
        let target = Target::new(&self.dir)?;
        let status: Status = target.ask(Request::Status)?;
        out.show(&status, |out, status| {
            let condition = if status.mounted {
                out.paint(GOOD, "guarded")
            } else {
                out.paint(BAD, "not mounted")
            };
            out.line(format_args!("{}: {condition}", inert(&target.dir)));
            let rows = stored_rows(status)
                .into_iter()
                .chain(mount_rows(status).into_iter().filter(|_| status.mounted));
            out.table(2, None, rows.filter_map(|(label, value)| Some([label.to_owned(), value?])));
            if status.state.quarantine.totals.r#unsafe > 0 {
                out.line(out.paint(
                    BAD,
                    format_args!(
                        "files that were still needed have been deleted: run `walguard check {}`",
                        shell_word(&target.dir)
                    ),
                ));
            }
        })?;
        Ok(super::status_for(status.mounted))
    }
}

fn stored_rows(status: &Status) -> [(&'static str, Option<String>); 6] {
    let (state, quarantine) = (&status.state, &status.state.quarantine);
    let (totals, seconds) =
        (quarantine.totals, |seconds| text::duration(Duration::from_secs(seconds)));
    let file = status
        .policy_file
        .as_ref()
        .map(|file| format!(", from {}", inert(file)))
        .unwrap_or_default();
    let so_far = if quarantine.indexing { " (still counting)" } else { "" };
    let leases = match state.leases.taken {
        0 => "none taken".to_owned(),
        taken => format!("{taken} taken, the oldest {} ago", seconds(state.leases.oldest_seconds)),
    };
    [
        ("policy", Some(format!("{} mode, profile {}{file}", state.mode, state.profile))),
        (
            "quarantine",
            Some(format!(
                "{}, {}; {} unsafe{so_far}",
                output::entries(totals.entries),
                size(totals.bytes),
                totals.r#unsafe
            )),
        ),
        (
            "keeps",
            Some(format!(
                "routine for {}, unsafe for {}",
                seconds(quarantine.keep_routine_seconds),
                seconds(quarantine.keep_unsafe_seconds)
            )),
        ),
        (
            "room",
            Some(format!(
                "{} before eviction; {} free on disk",
                size(quarantine.headroom),
                size(quarantine.free)
            )),
        ),
        ("leases", Some(leases)),
        ("rules rest", state.allow.as_ref().map(|reason| inert(reason).to_string())),
    ]
}

fn mount_rows(status: &Status) -> [(&'static str, Option<String>); 8] {
    let unless = |note: &Option<String>| {
        Some(note.as_ref().map_or("yes".to_owned(), |why| format!("no: {why}")))
    };
    let verdicts =
        [Verdict::Unsafe, Verdict::Denied, Verdict::Routine, Verdict::Passed].map(|verdict| {
            let counts = status.state.verdicts.iter().filter(|count| count.verdict == verdict);
            let all: u64 = counts.clone().map(|count| count.count).sum();
            match counts.filter(|count| count.observed).map(|count| count.count).sum() {
                0_u64 => format!("{all} {verdict}"),
                observed => format!("{all} {verdict} ({observed} only observed)"),
            }
        });
    let requests = ["write", "fsync", "unlink", "rename"]
        .map(|name| format!("{} {name}", status.requests.get(name).unwrap_or(&0)));
    let (restarts, upgrades) = (
        text::count(status.restarts, "restart", "restarts"),
        text::count(status.upgrades, "upgrade", "upgrades"),
    );
    [
        ("verdicts", Some(verdicts.join(", "))),
        ("requests", Some(requests.join(", "))),
        ("passthrough", unless(&status.passthrough_note)),
        ("survives a crash", unless(&status.resumable_note)),
        (
            "worker",
            status.worker_pid.map(|pid| {
                format!("pid {pid}, version {}, {restarts}, {upgrades}", status.version)
            }),
        ),
        ("metrics", status.metrics.map(|address| format!("http://{address}/metrics"))),
        ("backing", status.backing.as_ref().map(|dir| inert(dir).to_string())),
        (
            "log",
            Some(
                status
                    .log
                    .as_ref()
                    .map_or("standard error".to_owned(), |file| inert(file).to_string()),
            ),
        ),
    ]
}
