//! Following and reporting a command that works through entries.

use std::process::ExitCode;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use serde::de::DeserializeOwned;

use super::output::{self, Output};
use super::select::Select;
use crate::admin::{Command, Outcome};
use crate::daemon::client::{Progress, Target};
use crate::error::{Result, fail};
use crate::text::{self, escaped, shell_word};

/// Past this many lines of one kind, the rest are only counted.
pub const LINES_SHOWN: usize = 50;
const BAR_AFTER: Duration = Duration::from_millis(300);

/// A progress bar on standard error, if that is a terminal and the work turns out to be long.
pub struct Bar(ProgressBar, Instant);

impl Bar {
    pub fn new() -> Self {
        let style =
            ProgressStyle::with_template("{wide_bar} {human_pos}/{human_len} entries, {eta} left");
        Self(
            ProgressBar::hidden()
                .with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar())),
            Instant::now(),
        )
    }

    pub fn set_total(&self, total: u64) {
        self.0.set_length(total);
    }

    pub fn advance(&self) {
        if self.0.position().is_multiple_of(16)
            && self.0.is_hidden()
            && self.1.elapsed() > BAR_AFTER
        {
            self.0.set_draw_target(ProgressDrawTarget::stderr());
        }
        self.0.inc(1);
    }
}

impl Drop for Bar {
    fn drop(&mut self) {
        self.0.finish_and_clear();
    }
}

pub fn run<Done: DeserializeOwned>(
    target: &Target,
    command: Command,
) -> Result<(Vec<Outcome>, Done)> {
    let (bar, mut outcomes) = (Bar::new(), Vec::new());
    let done = target.stream(command, |progress| match progress {
        Progress::Total(total) => bar.set_total(total),
        Progress::Item(outcome) => {
            outcomes.push(outcome);
            bar.advance();
        }
    })?;
    Ok((outcomes, done))
}

/// How a command is spoken of.
pub struct Verb {
    pub plain: &'static str,
    pub past: &'static str,
    pub dry_run: bool,
}

/// Prints what was done, and on standard error what was not.
pub fn report(
    out: &mut Output,
    target: &Target,
    select: &Select,
    verb: &Verb,
    outcomes: &[Outcome],
) -> Result<ExitCode> {
    let did = if verb.dry_run { format!("would {}", verb.plain) } else { verb.past.to_owned() };
    let path = |outcome: &Outcome| escaped(outcome.entry.exact_path()).to_string();
    out.show(&outcomes, |out, _| {
        let done: Vec<_> = outcomes
            .iter()
            .filter(|outcome| outcome.error.is_none() && outcome.skipped.is_none())
            .collect();
        let shown = if verb.dry_run { usize::MAX } else { LINES_SHOWN };
        done.iter()
            .take(shown)
            .for_each(|outcome| out.line(format_args!("{did} {}", path(outcome))));
        let size = text::size(done.iter().map(|outcome| outcome.entry.size).sum());
        out.line(format_args!("{did} {} ({size})", output::entries(done.len() as u64)));
    })?;
    out.flush();
    let noted = outcomes.iter().filter(|it| it.error.is_none() && it.skipped.is_none());
    for (outcome, note) in noted.filter_map(|it| Some((it, it.note.as_ref()?))).take(LINES_SHOWN) {
        output::complain(format_args!("{}: {note}", path(outcome)));
    }
    let skipped = outcomes.iter().filter_map(|outcome| Some((outcome, outcome.skipped.as_ref()?)));
    skipped
        .take(LINES_SHOWN)
        .for_each(|(outcome, why)| output::complain(format_args!("left {}: {why}", path(outcome))));
    let failed: Vec<_> =
        outcomes.iter().filter_map(|outcome| Some((outcome, outcome.error.as_ref()?))).collect();
    for (outcome, why) in failed.iter().take(LINES_SHOWN) {
        output::complain(format_args!("cannot {} {}: {why}", verb.plain, path(outcome)));
    }
    if failed.len() > LINES_SHOWN {
        fail!("{} in all could not be {}", output::entries(failed.len() as u64), verb.past);
    }
    if outcomes.is_empty() && select.is_specific() {
        fail!(
            "there is nothing to {} that matches; see `walguard list {}`",
            verb.plain,
            shell_word(&target.dir)
        );
    }
    Ok(output::status_for(failed.is_empty()))
}
