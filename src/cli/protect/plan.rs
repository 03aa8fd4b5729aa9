//! A list of steps that is shown, confirmed and carried out, or else taken back.

use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use serde::Serialize;

use super::systemd::{self, systemctl};
use crate::cli::interrupt::Interrupt;
use crate::cli::output::{self, GOOD, Output};
use crate::error::{Cannot, Error, Result, fail};
use crate::policy::Mode;
use crate::text::shell_word;

#[derive(clap::Args)]
pub struct Consent {
    /// Do not ask
    #[arg(long, short)]
    yes: bool,
    /// Only show the plan
    #[arg(long)]
    dry_run: bool,
}

type Action = Box<dyn Fn() -> Result<()>>;

struct Step {
    says: String,
    act: Action,
    /// Also runs if `act` fails, which may have done half its work.
    undo: Option<Action>,
}

/// The field names are the public JSON.
#[derive(Default, Serialize)]
pub struct Plan {
    pub units: Vec<String>,
    pub guards: Vec<Guard>,
    /// Escaped text.
    pub notes: Vec<String>,
    #[serde(skip)]
    steps: Vec<Step>,
    #[serde(skip)]
    last_undos: Vec<Action>,
    /// The units that are running now, and are stopped on the way.
    #[serde(skip)]
    stopped: Vec<String>,
}

#[derive(Serialize)]
pub struct Guard {
    pub dir: String,
    pub profile: String,
    pub mode: Mode,
    pub policy: String,
}

/// The field names are the public JSON.
#[derive(Serialize)]
struct Report<'a> {
    ok: bool,
    /// For a dry run: whether anything would change.
    changed: bool,
    dry_run: bool,
    steps: Vec<&'a str>,
    error: Option<String>,
    #[serde(flatten)]
    plan: &'a Plan,
}

impl Plan {
    pub fn is_empty(&self) -> bool {
        self.steps.is_empty()
    }

    pub fn step(&mut self, says: String, act: impl Fn() -> Result<()> + 'static) -> &mut Self {
        self.steps.push(Step { says, act: Box::new(act), undo: None });
        self
    }

    /// For the last step.
    pub fn undo(&mut self, undo: impl Fn() -> Result<()> + 'static) {
        if let Some(step) = self.steps.last_mut() {
            step.undo = Some(Box::new(undo));
        }
    }

    /// `None` is no file.
    pub fn set_file(&mut self, path: PathBuf, text: Option<String>, what: &str) -> Result<()> {
        let before = super::files::read(&path)?;
        if before != text {
            let verb = if text.is_some() { "write" } else { "remove" };
            let (says, same) = (format!("{verb} {}, {what}", shell_word(&path)), path.clone());
            self.step(says, move || replace(&path, text.as_deref()))
                .undo(move || replace(&same, before.as_deref()));
        }
        Ok(())
    }

    pub fn reload_systemd(&mut self) {
        self.step("have systemd read its units again".into(), || {
            systemctl(&["daemon-reload"]).map(drop)
        });
    }

    pub fn stop(&mut self, running: Vec<String>) {
        self.stopped = running.clone();
        if !running.is_empty() {
            self.step(format!("stop {}", running.join(", ")), move || tell("stop", &running));
        }
    }

    pub fn start_again(&mut self) {
        let (start, units) = (self.starter(), self.stopped.clone());
        if !units.is_empty() {
            self.step(format!("start {}", units.join(", ")), start)
                .undo(move || tell("stop", &units));
        }
    }

    fn starter(&self) -> impl Fn() -> Result<()> + use<> {
        let (units, mut daemons) = (self.stopped.clone(), self.units.clone());
        daemons.retain(|daemon| units.contains(daemon));
        move || tell("start", &units).and_then(|()| systemd::require_up(&daemons))
    }

    /// For a way back that has to wait until the files are as they were.
    pub fn undo_last(&mut self, undo: impl Fn() -> Result<()> + 'static) {
        self.last_undos.push(Box::new(undo));
    }

    /// `done` is printed if all has gone well.
    pub fn run(&self, out: &mut Output, consent: &Consent, done: &str) -> Result<ExitCode> {
        let mut lines = self.notes.clone();
        lines.extend((1..).zip(&self.steps).map(|(n, step)| format!("{n:3}. {}", step.says)));
        let will_act = !(self.is_empty() || consent.dry_run);
        match out.is_json {
            false => lines.iter().for_each(|line| out.line(line)),
            true if will_act && !consent.yes => lines.iter().for_each(output::complain),
            true => {}
        }
        out.flush();
        let mut is_restored = true;
        let outcome = match will_act {
            true => confirm(consent).and_then(|()| self.carry_out(&mut is_restored)),
            false => Ok(()),
        };
        let report = Report {
            ok: outcome.is_ok(),
            changed: if outcome.is_ok() { !self.is_empty() } else { !is_restored },
            dry_run: consent.dry_run,
            steps: self.steps.iter().map(|step| &*step.says).collect(),
            error: outcome.as_ref().err().map(Error::to_string),
            plan: self,
        };
        out.show(&report, |out, report| match () {
            () if self.is_empty() => out.line("nothing needs to change"),
            () if will_act && report.ok => out.line(out.paint(GOOD, done)),
            () => {}
        })?;
        outcome.map(|()| ExitCode::SUCCESS)
    }

    fn carry_out(&self, is_restored: &mut bool) -> Result<()> {
        let interrupt = Interrupt::catch()?;
        for (index, step) in self.steps.iter().enumerate() {
            let Err(error) = (step.act)().and_then(|()| interrupt.check()) else { continue };
            let failures = self.take_back(&self.steps[..=index]);
            *is_restored = failures.is_empty();
            let end = match *is_restored {
                true => "Everything is back as it was.".into(),
                false => format!("Not everything could be put back:\n{}", failures.join("\n")),
            };
            fail!("step {} failed ({}): {error}\n{end}", index + 1, step.says);
        }
        Ok(())
    }

    /// The daemon starts last, once systemd has its old files again.
    fn take_back(&self, steps: &[Step]) -> Vec<String> {
        let mut outcomes: Vec<_> =
            steps.iter().rev().filter_map(|it| Some(it.undo.as_ref()?())).collect();
        outcomes.push(systemctl(&["daemon-reload"]).map(drop));
        outcomes.extend(self.last_undos.iter().map(|undo| undo()));
        if !self.stopped.is_empty() {
            // A unit that has failed too often is refused another start.
            let _ = tell("reset-failed", &self.stopped);
            let is_as_before = outcomes.iter().all(Result::is_ok);
            let started = self.starter()();
            let down =
                self.units.iter().find(|it| self.stopped.contains(it) && !systemd::is_up(it));
            outcomes.push(started.map_err(|error| match down.filter(|_| is_as_before) {
                Some(daemon) => Error::Failed(format!(
                    "THE DAEMON IS DOWN. The units are as they were, and it does not start that way either. \
                     Look for a change since its last start, in `journalctl -u {}`",
                    shell_word(daemon)
                )),
                None => error,
            }));
        }
        outcomes.into_iter().filter_map(|it| Some(it.err()?.to_string())).collect()
    }
}

/// Runs `systemctl VERB UNITS`, where the verb may have options. A failed start quotes the log.
pub fn tell(verb: &str, units: &[String]) -> Result<()> {
    let words: Vec<&str> =
        verb.split(' ').chain(["--"]).chain(units.iter().map(|it| &**it)).collect();
    systemctl(&words).map(drop).map_err(|error| {
        let log = units.first().filter(|_| verb == "start" || verb.starts_with("enable"));
        Error::Failed(format!(
            "{error}{}",
            log.map(|it| systemd::last_words(it)).unwrap_or_default()
        ))
    })
}

fn confirm(consent: &Consent) -> Result<()> {
    if consent.yes {
        return Ok(());
    }
    let mut answer = String::new();
    let asked = write!(io::stderr(), "Go ahead? [y/N] ");
    asked.and_then(|()| io::stdin().read_line(&mut answer)).cannot("ask")?;
    match &*answer.trim().to_lowercase() {
        "y" | "yes" => Ok(()),
        _ if answer.is_empty() => fail!("nobody answered, so nothing was changed; add --yes"),
        _ => fail!("nothing was changed"),
    }
}

/// All at once, and durably. A file keeps its mode, and a folder goes with its last file.
fn replace(path: &Path, text: Option<&str>) -> Result<()> {
    let (folder, draft) = (crate::sys::split(path).0, path.with_added_extension("new"));
    let write = |text: &str| {
        fs::DirBuilder::new().recursive(true).mode(0o755).create(folder)?;
        let mut file =
            fs::File::options().write(true).create(true).truncate(true).mode(0o644).open(&draft)?;
        fs::metadata(path).map_or(Ok(()), |old| file.set_permissions(old.permissions()))?;
        file.write_all(text.as_bytes()).and_then(|()| file.sync_all())?;
        fs::rename(&draft, path).and_then(|()| fs::File::open(folder)?.sync_all())
    };
    let remove =
        || crate::sys::optional(fs::remove_file(path)).map(|_| drop(fs::remove_dir(folder)));
    let changed = text.map_or_else(remove, write).inspect_err(|_| drop(fs::remove_file(&draft)));
    changed.cannot(format_args!("change {}", shell_word(path)))
}
