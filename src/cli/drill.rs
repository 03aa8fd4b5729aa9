use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use super::interrupt::Interrupt;
use super::output::Output;
use super::protect::ties;
use super::{doctor, holding};
use crate::admin::{Alarms, Command, EntryView, Explanation, Glob, LeaseView, Outcome};
use crate::admin::{Purge, Purged, Restore, Restored, Selection};
use crate::daemon::client::{Progress, Target};
use crate::daemon::{NO_PROPAGATION, Request, Status, is_isolated, pids};
use crate::error::{Cannot, Error, Result, fail};
use crate::lease::Lease;
use crate::policy::{DRILL, Mode, Verdict};
use crate::readers::{Check, Diagnosis, Tree};
use crate::text::{escaped, shell_word};

/// Past the time at which the guard kills the command.
const ALARM_PATIENCE: Duration = Duration::from_secs(45);
const MAX_FILES_ASKED: usize = 2000;

/// Prove that a guard saves a file, raises its alarm and restores it
///
/// It makes a file of its own in DIR, leases it, deletes it and puts it back. None of the daemon's
/// files is touched. The alarm is real: `on_alarm` runs, with "drill": true, and the metrics count
/// one unsafe delete. Exits 1 if a step fails.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  walguard drill /srv/wal")]
pub struct Args {
    /// The guarded directory
    dir: PathBuf,
}

struct Drill<'a> {
    target: &'a Target,
    name: String,
    interrupt: Interrupt,
    findings: Vec<Diagnosis>,
}

impl Args {
    pub fn run(self, out: &mut Output) -> Result<ExitCode> {
        let unit = format!("{}.service", self.dir.to_string_lossy().trim_end_matches(".service"));
        if let Some(dir) = ties::protected_dirs(&unit).first().filter(|_| !self.dir.is_dir()) {
            fail!("a drill takes a directory, as in `walguard drill {}`", shell_word(dir));
        }
        let target = &Target::new(&self.dir)?;
        let status = require_ready(target)?;
        let name = format!("{DRILL}{:08x}", fastrand::u32(..));
        let findings = vec![doctor::processes(target, Some(&status)), held_file(target, &status)?];
        let mut drill = Drill { target, name, interrupt: Interrupt::catch()?, findings };
        let processes = Vec::from_iter(holding::seen_by_guard(target, std::process::id()));
        let ttl = processes.is_empty().then_some(holding::UNSEEN_TTL);
        let terms = Lease { glob: drill.name.clone().into(), processes, ..Lease::default() };
        let lease = holding::take_quietly(target, Lease { holder: "drill".into(), ..terms }, ttl)?;
        let ran = drill.go_through(&status);
        let released = target.ask::<LeaseView>(Command::ReleaseLease(lease.id));
        for error in [ran.err(), released.and_then(|_| drill.tidy()).err()].into_iter().flatten() {
            drill.findings.push(Check("drill").problem_from(&error, "read the guard's log"));
        }
        doctor::show(out, target, drill.findings)
    }
}

fn require_ready(target: &Target) -> Result<Status> {
    let (shown, dir) = (escaped(&target.dir), shell_word(&target.dir));
    if target.mount.is_none() {
        match ties::guarded_below(&target.dir)? {
            Some(below) => fail!(
                "only a part of {shown} is guarded; run `walguard drill {}`",
                shell_word(&below)
            ),
            None => fail!("{shown} is not guarded; `walguard protect {dir}` sets that up"),
        }
    }
    let mut status: Status = target.ask(Request::Status)?;
    pids::localise(target, &mut status);
    if target.mount.as_ref().is_some_and(|mount| is_isolated(mount, &status)) {
        fail!("{}", NO_PROPAGATION.join("; "));
    }
    if status.state.mode == Mode::Observe {
        fail!(
            "the guard only observes, so it would save nothing; {}",
            ties::how_to_enforce(&target.dir)
        );
    }
    // What a drill that was killed has left is no accident.
    let lost = target.collect::<EntryView>(Command::List(Selection {
        only_unsafe: true,
        ..Selection::default()
    }))?;
    if status.state.moved_aside > 0 || lost.iter().any(|entry| !entry.path.starts_with(DRILL)) {
        fail!("there is a real alarm, which comes first; run `walguard check {dir}`");
    }
    Ok(status)
}

/// The drill's own lease says nothing of the rules, so they are asked about the daemon's files.
fn held_file(target: &Target, status: &Status) -> Result<Diagnosis> {
    let (rules, profile) = (Check("rules"), &status.state.profile);
    for path in Tree::walk(&target.dir).paths.into_iter().take(MAX_FILES_ASKED) {
        let why: Explanation = target.ask(Command::Why(path.clone()))?;
        if let Some(rule) = why.rules.iter().find(|it| it.live && why.leases.contains(&it.name)) {
            return Ok(rules.ok(format!(
                "{} is held now, by the rule {}",
                escaped(&path),
                rule.name
            )));
        }
    }
    let found = format!("no rule of the profile {profile} was seen to hold a file at this moment");
    Ok(rules.note(found, "run the drill again while the daemon is at work"))
}

impl Drill<'_> {
    fn go_through(&mut self, status: &Status) -> Result<()> {
        let path = self.target.dir.join(&self.name);
        let bytes: Vec<u8> = std::iter::repeat_with(|| fastrand::u8(..)).take(4096).collect();
        let made = File::create_new(&path).and_then(|mut file| file.write_all(&bytes));
        made.and_then(|()| fs::remove_file(&path))
            .cannot(format_args!("make and delete {}", escaped(&path)))?;

        let entries = self.target.collect::<EntryView>(Command::List(selection(&self.name)))?;
        let Some(entry) = entries.into_iter().find(|it| it.verdict == Verdict::Unsafe) else {
            fail!("a leased file was deleted, and is not in quarantine as an unsafe entry")
        };
        self.proved(
            "delete",
            format!("{} was deleted under a lease, and went to quarantine", self.name),
        );
        if !self.target.ask::<Alarms>(Command::Check)?.incidents.contains(&entry.incident) {
            fail!("`check` does not report the incident {}", entry.incident);
        }
        self.proved("alarm", format!("`check` reported the incident {}", entry.incident));
        let on_alarm = self.await_on_alarm(status, &entry.incident)?;
        self.findings.push(on_alarm);

        let selection = Selection { ids: vec![entry.id], ..Selection::default() };
        let restore = Command::Restore(Restore { selection, ..Restore::default() });
        self.command::<Option<Restored>>(restore)?;
        if fs::read(&path).cannot("read the restored file")? != bytes {
            fail!("the file has come back with other bytes");
        }
        self.proved("restore", format!("it came back with the same {} bytes", bytes.len()));
        Ok(())
    }

    fn await_on_alarm(&self, status: &Status, incident: &str) -> Result<Diagnosis> {
        let check = Check("on_alarm");
        let Some(program) = status.on_alarm.as_deref().map(escaped) else {
            let fix = "set on_alarm in the policy, or alert on the metrics";
            return Ok(check.note("there is no such command, so this alarm has called nobody", fix));
        };
        let deadline = Instant::now() + ALARM_PATIENCE;
        while Instant::now() < deadline {
            self.interrupt.check()?;
            let last = self.target.ask::<Status>(Request::Status)?.last_on_alarm;
            match last.filter(|run| run.incident == incident).map(|run| run.failure) {
                Some(None) => return Ok(check.ok(format!("{program} ran, and exited with 0"))),
                Some(Some(why)) => {
                    let found = format!("{program} failed: {}", escaped(&why));
                    return Ok(check.problem(found, "its output is in the guard's log"));
                }
                None => std::thread::sleep(Duration::from_millis(20)),
            }
        }
        Ok(check.problem(format!("{program} was not seen to run"), "read the guard's log"))
    }

    /// Takes away its own file, and what a drill that was killed has left.
    fn tidy(&self) -> Result<()> {
        let leases = self.target.collect::<LeaseView>(Command::ListLeases)?;
        let is_alone = !leases.iter().any(|lease| lease.glob.starts_with(DRILL));
        let prefix = if is_alone { DRILL } else { &self.name };
        for file in fs::read_dir(&self.target.dir).cannot("list the directory")?.flatten() {
            if file.file_name().to_str().is_some_and(|name| name.starts_with(prefix)) {
                fs::remove_file(file.path())
                    .cannot(format_args!("remove {}", escaped(&file.path())))?;
            }
        }
        let selection = selection(&format!("{prefix}*"));
        self.command::<Purged>(Command::Purge(Purge { selection, force: true, ..Purge::default() }))
    }

    fn command<Done: serde::de::DeserializeOwned>(&self, command: Command) -> Result<()> {
        let mut failure = None;
        self.target.stream::<Outcome, Done>(command, |progress| {
            if let Progress::Item(outcome) = progress {
                failure = failure.take().or(outcome.error);
            }
        })?;
        failure.map_or(Ok(()), |why| Err(Error::Failed(why)))
    }

    fn proved(&mut self, step: &'static str, what: String) {
        self.findings.push(Check(step).ok(what));
    }
}

fn selection(glob: &str) -> Selection {
    Selection { globs: vec![Glob(glob.into())], ..Selection::default() }
}
