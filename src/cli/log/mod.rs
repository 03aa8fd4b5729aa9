mod summary;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use jiff::Timestamp;

use super::output::{self, BAD, Output};
use super::select::parse_since;
use crate::admin::Command;
use crate::daemon::Request;
use crate::daemon::client::{Progress, Target};
use crate::error::Result;
use crate::quarantine::{Event, Position, Record};
use crate::text::{self, escaped};

/// How much of the past `--follow` starts with, if there is no `--since`.
const RECENT: usize = 10;
const POLL_MOUNTED: Duration = Duration::from_millis(200);
const POLL_UNMOUNTED: Duration = Duration::from_secs(1);

/// Show the journal: every verdict, and what operators did
///
/// With --json each record is one line of JSON, and the summary is one object.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  walguard log /srv/wal --since 2h --unsafe
  walguard log /srv/wal --follow
  walguard log /srv/wal --summary")]
pub struct Args {
    /// The guarded directory, mounted or not
    dir: PathBuf,
    /// Show the last few records, and then new ones as they come
    #[arg(long, short)]
    follow: bool,
    /// Say what raised or would have raised an alarm, and how much space the quarantine needs
    #[arg(long, conflicts_with_all = ["follow", "only_unsafe"])]
    summary: bool,
    /// Only within a duration (2h), or since a date or time (2026-03-01, "2026-03-01 10:15")
    #[arg(long, value_name = "TIME", value_parser = parse_since)]
    since: Option<Timestamp>,
    /// Only records of unsafe and denied deletes, and of what became of them
    #[arg(long = "unsafe")]
    only_unsafe: bool,
}

impl Args {
    pub fn run(self, out: &mut Output) -> Result<ExitCode> {
        let target = Target::new(&self.dir)?;
        if self.summary {
            let mut tally = summary::Tally::default();
            self.read(&target, Position::default(), |record| tally.add(record))?;
            return out.show(&tally.summarise(&target.ask(Request::Status)?), summary::print);
        }
        let (lines, position) = self.lines(out, &target, Position::default())?;
        let shown = if self.follow && self.since.is_none() { RECENT } else { lines.len() };
        lines[lines.len().saturating_sub(shown)..].iter().for_each(|line| out.line(line));
        if self.follow {
            self.follow(out, position);
        }
        Ok(ExitCode::SUCCESS)
    }

    /// Goes on through restarts and remounts, for as long as anyone is reading.
    fn follow(&self, out: &mut Output, mut position: Position) {
        let (mut pause, mut failing) = (POLL_MOUNTED, false);
        while out.is_read_after(pause) {
            let polled = Target::new(&self.dir).and_then(|target| {
                pause = if target.mount.is_some() { POLL_MOUNTED } else { POLL_UNMOUNTED };
                self.lines(out, &target, position.clone())
            });
            let was_failing = std::mem::replace(&mut failing, polled.is_err());
            match polled {
                Ok((lines, end)) => {
                    lines.iter().for_each(|line| out.line(line));
                    position = end;
                }
                Err(_) if was_failing => {}
                Err(error) => output::complain(format_args!("{error} (still following)")),
            }
        }
    }

    /// Gathered before any is printed, since the worker does not wait for a pager.
    fn lines(
        &self,
        out: &Output,
        target: &Target,
        from: Position,
    ) -> Result<(Vec<String>, Position)> {
        let mut lines = Vec::new();
        let end = self.read(target, from, |record| {
            lines.extend(if out.is_json {
                text::json(&record).ok()
            } else {
                Some(line(out, &record))
            });
        })?;
        Ok((lines, end))
    }

    fn read(
        &self,
        target: &Target,
        from: Position,
        mut each: impl FnMut(Record),
    ) -> Result<Position> {
        let is_wanted = |record: &Record| {
            self.since.is_none_or(|since| record.time >= since)
                && (!self.only_unsafe || summary::is_alarming(record))
        };
        target.stream(Command::Log(from), |progress| match progress {
            Progress::Item(record) if is_wanted(&record) => each(record),
            _ => {}
        })
    }
}

fn line(out: &Output, record: &Record) -> String {
    let label = format!("{:9}", label(record));
    let is_alarm = record.event == Event::Delete && summary::is_alarming(record);
    let mut parts =
        vec![output::time(record.time), if is_alarm { out.paint(BAD, label) } else { label }];
    parts.extend(record.observed.then(|| "(observed)".into()));
    parts.extend(record.op.filter(|_| record.event == Event::Delete).map(|op| op.to_string()));
    if !record.path.as_os_str().is_empty() {
        parts.push(escaped(&record.path).to_string());
    }
    if !record.note.is_empty() {
        parts.push(escaped(&record.note).to_string());
    }
    parts.extend((record.size > 0).then(|| format!("({})", text::size(record.size))));
    if record.event == Event::Delete && !record.leases.is_empty() {
        parts.push(format!("under {}", escaped(&record.leases.join(","))));
    }
    parts.extend((record.meant && record.event == Event::Delete).then(|| "(meant)".into()));
    let who = record.who.as_ref().filter(|_| record.restore.is_none());
    parts.extend(who.map(|who| format!("by {}", output::who(who))));
    parts.join(" ") + &output::on(&record.host)
}

fn label(record: &Record) -> String {
    let word = match (record.event, record.verdict) {
        (Event::Delete, _) if record.restore.is_some() => "held",
        (Event::Delete, Some(verdict)) => return verdict.to_string(),
        (Event::Restore, _) => "restored",
        (Event::Heal, _) => "healed",
        (Event::Undo, _) => "undone",
        (Event::Start, _) => "start",
        (Event::Dismiss, _) if record.settled => "settled",
        (Event::Dismiss, _) => "dismissed",
        (Event::Purge, _) => "purged",
        (Event::Expire, _) => "expired",
        (Event::Evict, _) => "evicted",
        (Event::Lease, _) => "lease",
        (Event::Policy, _) => "policy",
        (Event::Delete | Event::Move | Event::Other, _) => "other",
    };
    word.to_owned()
}
