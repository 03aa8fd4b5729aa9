//! `[reader.postgres] archive`: whether a segment has really arrived. The archive may be on any
//! disk, so every question to it has a time limit.

use std::collections::BTreeSet;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::super::control::Control;
use super::super::names::Segment;
use super::barman::Server;
use super::contents::Contents;
use super::pgbackrest::Stanza;
use super::plain;
use crate::evidence::{Doubt, Evidence, Site};
use crate::policy::Finding;
use crate::readers::Audit;
use crate::readers::patience::Patience;
use crate::sys::{self, Dir, clock, trusted};
use crate::text::escaped;

/// For a call that is waiting. Most find their answer ready, from [`Destination::confirm`].
const IN_A_CALL: Duration = Duration::from_secs(1);
const IN_THE_BACKGROUND: Duration = Duration::from_secs(30);
const LISTING_LASTS: Duration = Duration::from_secs(10);
/// Far more than any `pg_wal` holds.
const MAX_CONFIRMED: usize = 200_000;
/// The newest of those also outlast a reload and the guard.
const MAX_REMEMBERED: usize = 10_000;

pub struct Destination {
    address: Address,
    calls: Patience,
    background: Patience,
    /// The segments that have been seen there, by cluster. Expiry may take them afterwards.
    confirmed: Mutex<BTreeSet<(u64, Segment)>>,
    /// Those that were not there at this time, and that the background need not look for at once.
    missed: Mutex<(Instant, BTreeSet<Segment>)>,
    bounds: Arc<Mutex<Option<Bounds>>>,
}

#[derive(Clone)]
struct Address {
    path: PathBuf,
    site: Site,
}

/// Where the archive's contents begin.
#[derive(Clone, Copy)]
struct Bounds {
    read: Instant,
    backup: Option<Segment>,
    first: Option<Segment>,
}

enum Layout {
    Plain(Dir),
    PgBackRest(Dir, Stanza),
    Barman(Dir, Server),
}

impl Destination {
    pub fn new(path: &str, site: &Site) -> Result<Self, String> {
        let path: PathBuf = Path::new(path).components().collect();
        if !path.is_absolute() || path.components().any(|part| part == Component::ParentDir) {
            return Err(
                "`archive` under [reader.postgres] must be an absolute path with no `..`".into()
            );
        }
        Ok(Self {
            address: Address { path, site: site.clone() },
            calls: Patience::new(IN_A_CALL),
            background: Patience::new(IN_THE_BACKGROUND),
            confirmed: Mutex::default(),
            missed: Mutex::new((clock::instant(), BTreeSet::new())),
            bounds: Arc::default(),
        })
    }

    fn ask<T: Send + 'static>(
        &self,
        patience: &Patience,
        evidence: &Evidence<'_>,
        ask: impl FnOnce(&Layout) -> Result<T, Doubt> + Send + 'static,
    ) -> Result<T, Doubt> {
        let (address, root) = (self.address.clone(), evidence.root.clone());
        patience.ask(move || ask(&address.open(&root)?))
    }

    /// An archive that is not there yet must not keep the server from starting.
    pub fn check(&self, evidence: &Evidence<'_>, clusters: usize) -> Result<(), String> {
        if clusters > 1 {
            return Err(format!(
                "`archive` under [reader.postgres] is one cluster's, and there are {clusters} here; give each its own guard"
            ));
        }
        if let Err(Doubt(why)) = self.ask(&self.calls, evidence, |_| Ok(())) {
            log::warn!(
                "{why}; until that is mended, each segment that the server removes is unsafe"
            );
        }
        Ok(())
    }

    /// Says that the archive lacks the segment, unless it has it, or no restore could want it.
    pub fn lack(
        &self,
        evidence: &Evidence<'_>,
        segment: Segment,
        control: &Control,
    ) -> Result<Option<Finding>, Doubt> {
        if self.is_confirmed(evidence, (control.system_id, segment)) {
            return Ok(None);
        }
        let (control, bounds) = (*control, self.bounds.clone());
        let is_lacking = self.ask(&self.calls, evidence, move |layout| {
            if layout.has(segment, &control)? {
                return Ok(false);
            }
            let known = bounds.lock().filter(|bounds| clock::since(bounds.read) < LISTING_LASTS);
            let known = known.map_or_else(|| layout.read().map(|it| Bounds::of(&it)), Ok)?;
            *bounds.lock() = Some(known);
            Ok(known.include(segment, &control))
        })?;
        let path = escaped(&self.address.path);
        Ok(is_lacking.then(|| {
            Finding::yes(format!(
                "it is marked as archived, and {path} does not have it; mend archive_command"
            ))
        }))
    }

    fn fact(&self, (cluster, segment): (u64, Segment)) -> String {
        format!("{} has {segment} of {cluster}", self.address.path.display())
    }

    fn is_confirmed(&self, evidence: &Evidence<'_>, key: (u64, Segment)) -> bool {
        self.confirmed.lock().contains(&key)
            || evidence.history.is_some_and(|it| it.recalls(&self.fact(key)))
    }

    pub fn is_unconfirmed(
        &self,
        evidence: &Evidence<'_>,
        segment: Segment,
        control: &Control,
    ) -> bool {
        let missed = self.missed.lock();
        !(self.is_confirmed(evidence, (control.system_id, segment))
            || (clock::since(missed.0) < LISTING_LASTS && missed.1.contains(&segment)))
    }

    /// Looks for these now, so that no checkpoint has to wait for that.
    pub fn confirm(&self, evidence: &Evidence<'_>, segments: Vec<(Segment, Control)>) {
        if segments.is_empty() {
            return;
        }
        let look = move |layout: &Layout| {
            let is_there = |(segment, control): &(Segment, Control)| {
                layout.has(*segment, control).unwrap_or(false)
            };
            Ok(segments.into_iter().partition::<Vec<_>, _>(is_there))
        };
        let Ok((found, absent)) = self.ask(&self.background, evidence, look) else { return };
        let (mut missed, mut confirmed) = (self.missed.lock(), self.confirmed.lock());
        if clock::since(missed.0) >= LISTING_LASTS {
            *missed = (clock::instant(), BTreeSet::new());
        }
        missed.1.extend(absent.iter().map(|(segment, _)| *segment));
        let keys = found.iter().map(|(segment, control)| (control.system_id, *segment));
        confirmed.extend(keys.clone());
        if let Some(history) = evidence.history {
            keys.for_each(|key| history.remember(&self.fact(key), clock::now()));
            let outdated = confirmed.iter().rev().skip(MAX_REMEMBERED).take(found.len());
            outdated.for_each(|key| history.forget_fact(&self.fact(*key)));
        }
        while confirmed.len() > MAX_CONFIRMED {
            confirmed.pop_first();
        }
    }

    /// `tip` is the newest segment that the server has reported as archived.
    pub fn audit(&self, evidence: &Evidence<'_>, tip: Option<(u64, Segment)>, audit: &mut Audit) {
        // `check` gates the server's start, and must not wait long for an archive that hangs.
        let answers = self.ask(&self.calls, evidence, |_| Ok(()));
        match answers.and_then(|()| self.ask(&self.background, evidence, Layout::read)) {
            Ok(contents) => {
                *self.bounds.lock() = Some(Bounds::of(&contents));
                // A standby's cleanup may have taken every segment that there was.
                let is_cleaned =
                    |tip: &_| contents.segments.is_empty() && self.is_confirmed(evidence, *tip);
                let tip = tip.filter(|tip| !is_cleaned(tip)).map(|(_, segment)| segment);
                contents.report(&self.address.path, tip, false, audit);
            }
            Err(Doubt(why)) => audit.unreadable.push(why),
        }
    }
}

impl Bounds {
    fn of(contents: &Contents) -> Self {
        Self {
            read: clock::instant(),
            backup: contents.start,
            first: contents.segments.first().copied(),
        }
    }

    /// With no backup known, that is all but the past of a cluster that had another archive then.
    fn include(&self, segment: Segment, control: &Control) -> bool {
        match self.backup {
            Some(start) => segment.follows(start),
            None => {
                segment.timeline
                    >= self
                        .first
                        .map_or(control.redo.timeline, |it| it.timeline.min(control.redo.timeline))
            }
        }
    }
}

impl Address {
    fn open_dir(&self, root: &Dir, path: &Path) -> Result<Dir, Doubt> {
        let dir = match self.site.relative(path) {
            Some(inside) => root.subdir(inside),
            None => trusted::open(path, Some(&self.site.dir)).map(|(dir, _)| dir),
        };
        dir.map_err(|error| Doubt::unreadable(path, &error))
    }

    fn open(&self, root: &Dir) -> Result<Layout, Doubt> {
        let (dir, top, (parent, name)) =
            (self.open_dir(root, &self.path)?, Path::new(""), sys::split(&self.path));
        if dir.stat("archive.info").is_ok() {
            let stanza = Stanza { repository: top.into(), name: name.to_string_lossy().into() };
            return Ok(Layout::PgBackRest(self.open_dir(root, sys::split(parent).0)?, stanza));
        }
        if matches!(name.to_str(), Some("wals" | "incoming"))
            && let Some(server) =
                self.open_dir(root, parent).ok().filter(|it| Server::is_at(it, top))
        {
            return Ok(Layout::Barman(server, Server(top.into())));
        }
        let mut stanzas = Stanza::all(&dir, top);
        match stanzas.pop() {
            Some(stanza) if stanzas.is_empty() => Ok(Layout::PgBackRest(dir, stanza)),
            Some(_) => Err(Doubt::about(
                &self.path,
                "has several stanzas, so `archive` must name archive/STANZA in it",
            )),
            None if Server::is_at(&dir, top) => Ok(Layout::Barman(dir, Server(top.into()))),
            None => Ok(Layout::Plain(dir)),
        }
    }
}

impl Layout {
    fn has(&self, segment: Segment, control: &Control) -> Result<bool, Doubt> {
        match self {
            Self::Plain(dir) => Ok(plain::has(dir, segment, control)),
            Self::PgBackRest(root, stanza) => stanza.has(root, segment),
            Self::Barman(root, server) => Ok(server.has(root, segment)),
        }
    }

    fn read(&self) -> Result<Contents, Doubt> {
        match self {
            Self::Plain(dir) => plain::read(dir, Path::new("")),
            Self::PgBackRest(root, stanza) => stanza.read(root),
            Self::Barman(root, server) => server.read(root),
        }
    }
}
