//! Asking a directory's guard. With nothing mounted, one is set up in this process to answer.

use std::io::{self, BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::de::DeserializeOwned;

use super::mountpoint::{self, Guarded};
use super::preflight::open_directory;
use super::protocol::{Request, Status};
use crate::error::{Cannot, Error, Result, fail};
use crate::guard::commands::{Answer, Command, Line};
use crate::guard::{Guard, Parts, Rules};
use crate::lease::readers::Site;
use crate::memory::Memory;
use crate::quarantine::{self, Home, Pointer, Tier};
use crate::sys::{Dir, proc};
use crate::text::{inert, shell_word};

const ATTEMPTS: usize = 20;
/// Past a crash loop, and past the scan of a very large quarantine.
const PATIENCE: Duration = Duration::from_secs(120);
const STATUS_PATIENCE: Duration = Duration::from_secs(15);
const LOCK_PATIENCE: Duration = Duration::from_secs(10);

/// A directory that commands can be run on.
pub struct Target {
    /// With symlinks resolved.
    pub dir: PathBuf,
    /// Absolute, and otherwise as the operator wrote it.
    pub given: PathBuf,
    pub mount: Option<Guarded>,
}

/// What comes before the end of an answer.
pub enum Progress<Item> {
    Total(u64),
    Item(Item),
}

impl Target {
    pub fn new(dir: &Path) -> Result<Self> {
        let (dir, given) = (
            mountpoint::resolve(dir)?,
            std::path::absolute(dir).cannot("find the working directory")?,
        );
        match Guarded::around(&dir)? {
            Some(mount) if mount.dir != dir => {
                fail!(
                    "{} is inside the guarded directory {}; give that as DIR",
                    inert(&dir),
                    inert(&mount.dir)
                )
            }
            mount => Ok(Self { dir, given, mount }),
        }
    }

    /// A request whose answer has no items.
    pub fn ask<Done: DeserializeOwned>(&self, request: impl Into<Request>) -> Result<Done> {
        self.stream(request, |_: Progress<()>| {})
    }

    /// All the items of a command's answer. A directory that was never guarded has none.
    pub fn collect<Item: DeserializeOwned>(&self, command: Command) -> Result<Vec<Item>> {
        let mut items = Vec::new();
        if self.has_quarantine()? {
            self.stream::<_, ()>(command, |progress| {
                if let Progress::Item(item) = progress {
                    items.push(item);
                }
            })?;
        }
        Ok(items)
    }

    pub fn stream<Item: DeserializeOwned, Done: DeserializeOwned>(
        &self,
        request: impl Into<Request>,
        mut progress: impl FnMut(Progress<Item>),
    ) -> Result<Done> {
        let mut outcome = None;
        let mut take = |line: &[u8]| {
            match serde_json::from_slice(line)? {
                Line::Total(total) => progress(Progress::Total(total)),
                Line::Item(item) => progress(Progress::Item(item)),
                Line::Done(done) => outcome = Some(Ok(done)),
                Line::Error(error) => outcome = Some(Err(error)),
            }
            Ok(())
        };
        match &self.mount {
            Some(mount) => ask_worker(mount, &request.into(), &mut take)?,
            None => self.answer_here(request.into(), &mut Answer(&mut take))?,
        }
        outcome.unwrap_or_else(|| fail!("the guard's worker was replaced before it finished; nothing is lost, so run the command again"))
    }

    pub fn has_quarantine(&self) -> Result<bool> {
        Ok(self.mount.is_some() || self.find_home()?.is_some())
    }

    /// The quarantine directory, by a way that this process can read it.
    pub fn open_quarantine(&self) -> Result<Dir> {
        match &self.mount {
            Some(_) => {
                open_directory(&self.dir)?.subdir(quarantine::NAME).cannot("open the quarantine")
            }
            None => Ok(self.require_home()?.2.dir),
        }
    }

    fn find_home(&self) -> Result<Option<(Site, Dir, Home)>> {
        let mut root = open_directory(&self.dir)?;
        let real = Pointer::BACKING.read(&root).unwrap_or_else(|| self.dir.clone());
        if real != self.dir {
            root = open_directory(&real)?;
        }
        let home = Home::find(&root, &real)?;
        Ok(home.map(|home| {
            (Site { dir: self.dir.clone(), given: self.given.clone(), real }, root, home)
        }))
    }

    fn require_home(&self) -> Result<(Site, Dir, Home)> {
        let (shown, word) = (inert(&self.dir), shell_word(&self.dir));
        let never = || {
            format!(
                "{shown} is not mounted and has no quarantine; guard it with `walguard mount {word}`"
            )
        };
        self.find_home()?.ok_or_else(|| Error::Failed(never()))
    }

    fn answer_here(&self, request: Request, answer: &mut Answer<'_>) -> Result<()> {
        match request {
            Request::Guard(command) => {
                let (guard, _lock) =
                    self.open_guard(command.changes_anything(), command.tiers())?;
                guard.execute(command, answer)?;
                guard.store.journal.sync().cannot("sync the journal")
            }
            Request::Status if self.has_quarantine()? => {
                let state = self.open_guard(false, &Tier::ALL)?.0.state();
                answer.finish(state.map(|state| Status { state, ..Status::default() }))
            }
            _ => fail!(
                "{} is not mounted; start a guard with `walguard mount {}`",
                inert(&self.dir),
                shell_word(&self.dir)
            ),
        }
    }

    fn open_guard(
        &self,
        to_change: bool,
        tiers: &[Tier],
    ) -> Result<(Guard, Option<std::os::fd::OwnedFd>)> {
        let (site, root, home) = self.require_home()?;
        let busy = || {
            Error::Failed(format!(
                "another walguard is using {}; if these files are mounted elsewhere, give that mount point as DIR",
                inert(&home.path)
            ))
        };
        let lock = to_change.then(|| home.lock(LOCK_PATIENCE)?.ok_or_else(busy)).transpose()?;
        let (rules, memory) =
            (Rules::saved(&home, &site)?, Memory::new().cannot("allocate memory")?);
        if to_change {
            home.spending_reserve(|| home.make_folders()).cannot("complete the quarantine")?;
        }
        let guard =
            Guard::open(Parts { site, root, home, rules, memory: &memory, connection: None })?;
        guard.recall_history();
        if to_change {
            guard.store.repair();
            guard.tidy();
        }
        guard.store.scan(tiers, to_change.then_some(&guard.backing.root));
        Ok((guard, lock))
    }
}

impl From<Command> for Request {
    fn from(command: Command) -> Self {
        Self::Guard(command)
    }
}

/// For when the worker itself cannot be asked: the supervisor's only child.
fn worker_of(mount: &Guarded) -> Option<u32> {
    let supervisor = mount.address.listener_pid()?;
    let is_child = |&pid: &u32| proc::Task::read(pid).is_some_and(|task| task.parent == supervisor);
    proc::pids().ok()?.into_iter().find(is_child)
}

fn ask_worker(
    mount: &Guarded,
    request: &Request,
    take: &mut dyn FnMut(&[u8]) -> io::Result<()>,
) -> Result<()> {
    let (shown, word) = (inert(&mount.dir), shell_word(&mount.dir));
    let text = serde_json::to_string(request).cannot("encode the request")? + "\n";
    let patience = if matches!(request, Request::Status) { STATUS_PATIENCE } else { PATIENCE };
    for _ in 0..if request.is_repeatable() { ATTEMPTS } else { 1 } {
        let mut stream = match mount.address.connect() {
            Err(_) if mount.is_dead() => fail!(
                "the guard of {shown} is dead; `walguard mount {word}` starts another, and `walguard unmount {word}` uncovers the files"
            ),
            connected => {
                connected.cannot(format_args!("reach the guard of {shown} at {}", mount.address))?
            }
        };
        stream
            .set_read_timeout(Some(patience))
            .and(stream.set_write_timeout(Some(patience)))
            .cannot("use the socket")?;
        // A refusal comes without the request having been read.
        let _ = stream.write_all(text.as_bytes());
        let (mut reader, mut line, mut heard) = (BufReader::new(stream), Vec::new(), false);
        loop {
            line.clear();
            match reader.read_until(b'\n', &mut line) {
                Ok(_) if line.ends_with(b"\n") => {
                    take(&line).cannot("understand the guard's answer")?
                }
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    fail!(
                        "the guard of {shown} has not answered for {} seconds; kill its worker to have it replaced{}",
                        patience.as_secs(),
                        worker_of(mount).map(|pid| format!(": kill -9 {pid}")).unwrap_or_default()
                    )
                }
                _ if heard => return Ok(()),
                _ => break,
            }
            heard = true;
        }
    }
    Ok(())
}
