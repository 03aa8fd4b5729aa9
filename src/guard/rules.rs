//! The policy in force: loading it, saving it and replacing it.

use std::io;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Guard;
use crate::error::{Cannot, Error, Result};
use crate::lease::readers::{self, Readers, Site};
use crate::lease::{Evidence, Listings};
use crate::policy::{Condition, Mode, Policy, Source};
use crate::quarantine::{Event, Home, Record};
use crate::sys::Dir;

const POLICY_FILE: &str = "policy.toml";
const MOUNT_FILE: &str = "mount.json";

/// What is saved beside the policy's text.
#[derive(Serialize, Deserialize)]
struct Mounted {
    site: Site,
    origin: String,
    profile: Option<String>,
}

pub struct Rules {
    pub policy: Policy,
    pub(super) readers: Readers,
    /// Which calls the rules need watched, so that the others pay nothing.
    pub(super) watches: Watches,
}

#[derive(Default)]
pub(super) struct Watches {
    pub lookups: bool,
    pub reads: bool,
    pub arrivals: bool,
    pub crashes: bool,
    pub heals: bool,
}

impl Rules {
    /// For a mount or a reload: refuses a policy whose readers cannot find their evidence.
    pub fn checked(source: &Source, site: &Site, root: &Dir) -> Result<Self> {
        let policy = source.parse(&readers::specs())?;
        let readers = Readers::open(&policy, site).map_err(Error::Failed)?;
        let evidence = Evidence { root, listings: &Listings::default(), store: None };
        readers.check_site(&evidence).map_err(Error::Failed)?;
        Ok(Self::new(policy, readers))
    }

    /// The policy that was last in force. A reader that cannot start is in doubt about everything.
    pub fn saved(home: &Home, site: &Site) -> Result<Self> {
        let read = |name| match home.read(name) {
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => Ok(None),
            bytes => bytes.cannot(format_args!("read the saved {name}")),
        };
        let mounted =
            read(MOUNT_FILE)?.and_then(|bytes| serde_json::from_slice::<Mounted>(&bytes).ok());
        let (site, profile) = match mounted {
            Some(mounted) if mounted.site.real == site.real => (mounted.site, mounted.profile),
            other => (site.clone(), other.and_then(|mounted| mounted.profile)),
        };
        let source = Source::new(
            &home.path.join(POLICY_FILE),
            read(POLICY_FILE)?.unwrap_or_default(),
            profile,
        )?;
        let policy = source.parse(&readers::specs())?;
        let readers = Readers::open(&policy, &site)
            .inspect_err(|why| log::warn!("{why}"))
            .unwrap_or_default();
        Ok(Self::new(policy, readers))
    }

    pub fn save(source: &Source, home: &Home, site: &Site) -> io::Result<()> {
        let mounted = Mounted {
            site: site.clone(),
            origin: source.origin.clone(),
            profile: source.profile.clone(),
        };
        home.write(MOUNT_FILE, &serde_json::to_vec_pretty(&mounted)?, 0o600)?;
        home.write(POLICY_FILE, source.text.as_bytes(), 0o600)
    }

    fn new(policy: Policy, readers: Readers) -> Self {
        let heals =
            policy.mode == Mode::Enforce && policy.rules.iter().any(|rule| rule.restore_on_lookup);
        let mut watches = Watches { heals, ..Watches::default() };
        for (_, condition) in policy.conditions() {
            match condition {
                Condition::AfterLookup(..) => watches.lookups = true,
                Condition::AfterCrash(_) => watches.crashes = true,
                Condition::YoungerThan(_) => watches.arrivals = true,
                Condition::Unread => (watches.reads, watches.arrivals) = (true, true),
                _ => {}
            }
        }
        Self { policy, readers, watches }
    }
}

impl Guard {
    /// Puts a new policy in force, or fails and leaves the old one.
    pub fn reload(&self, source: &Source) -> Result<Arc<Rules>> {
        let rules = Arc::new(Rules::checked(source, &self.site, &self.backing.root)?);
        if rules.policy.quarantine.dir != self.rules().policy.quarantine.dir {
            let origin = &source.origin;
            return Err(Error::Invalid(format!(
                "{origin}: quarantine.dir cannot change while mounted; unmount first"
            )));
        }
        {
            let _door = self.door.write();
            self.at_any_cost(|| Rules::save(source, &self.store.home, &self.site))
                .cannot("save the policy")?;
            *self.rules.write() = rules.clone();
        }
        self.store.reconsider();
        self.journal_policy("reloaded");
        Ok(rules)
    }

    pub fn journal_policy(&self, what: &str) {
        let policy = &self.rules().policy;
        let note = format!("{what} with profile {} in {} mode", policy.profile, policy.mode);
        log::info!("{note}");
        self.store.journal.add(&Record::note(Event::Policy, note));
    }
}
