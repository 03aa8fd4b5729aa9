//! `lease` and `allow`.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

use super::{Answer, LeaseView};
use crate::error::{Cannot, Error, Result, fail};
use crate::guard::Guard;
use crate::lease::{Lease, Process};
use crate::policy::pattern::Pattern;
use crate::quarantine::{Event, Record};
use crate::text::{inert, shell_word};

const MAX_LEASES: usize = 100_000;
const MAX_TEXT_BYTES: usize = 1024;

impl Guard {
    pub(super) fn take_lease(&self, mut lease: Lease, ttl: Option<Duration>) -> Result<LeaseView> {
        if lease.id.is_empty()
            || lease.id.len() > 64
            || !lease.id.bytes().all(|byte| byte.is_ascii_alphanumeric())
        {
            return Err(Error::Invalid("a lease's id is 1 to 64 letters and digits".into()));
        }
        if lease.holder.len().max(lease.allow.as_ref().map_or(0, String::len)) > MAX_TEXT_BYTES {
            return Err(Error::Invalid(format!(
                "a holder or a reason is limited to {MAX_TEXT_BYTES} bytes"
            )));
        }
        if !lease.processes.iter().all(Process::is_alive) {
            fail!(
                "the guard cannot see this process, so it could not tell when it ends; use --ttl, or run this in the guard's pid namespace"
            );
        }
        if lease.allow.is_none() {
            lease.glob = self.lease_glob(lease.glob)?;
        }
        if self.leases.len() >= MAX_LEASES {
            fail!(
                "there are {MAX_LEASES} leases already, which is the limit; release some, or use wider globs"
            );
        }
        lease.taken = self.clock.now();
        lease.expires =
            ttl.map(|ttl| lease.taken.checked_add(ttl)).transpose().cannot("use that ttl")?;
        let granted = self.store_lease(&lease.id, |_| Some(lease.clone()))?;
        // A delete that was judged before the grant finishes before the taker is told.
        drop(self.door.write());
        self.journal_lease(&granted, "taken");
        Ok(granted.into())
    }

    /// Naming a directory means what is in it, and a file's own name means that file.
    fn lease_glob(&self, text: OsString) -> Result<OsString> {
        let parsed = Pattern::glob(&text);
        let stat = self.backing.root.stat(&text).ok().filter(|_| !text.is_empty());
        let mut glob = match (&parsed, stat) {
            (Ok(glob), Some(_))
                if !glob.matches(text.as_ref()) && !text.as_bytes().ends_with(b"/") =>
            {
                Pattern::escape(&text)
            }
            (Err(_), Some(_)) => Pattern::escape(&text),
            _ => text.clone(),
        };
        if stat.is_some_and(|stat| stat.is_dir()) || text.as_bytes().ends_with(b"/") {
            glob.push(if text.as_bytes().ends_with(b"/") { "**" } else { "/**" });
        }
        Pattern::glob(&glob).map(|_| glob).map_err(Error::Invalid)
    }

    pub(super) fn renew_lease(
        &self,
        id: &str,
        ttl: Option<Duration>,
        process: Option<Process>,
    ) -> Result<LeaseView> {
        let expires =
            ttl.map(|ttl| self.clock.now().checked_add(ttl)).transpose().cannot("use that ttl")?;
        let renewed = self.store_lease(id, |lease| {
            let mut lease = lease?;
            lease.expires = expires.or(lease.expires);
            lease.processes.extend(process);
            Some(lease)
        })?;
        Ok(renewed.into())
    }

    fn store_lease(
        &self,
        id: &str,
        change: impl Fn(Option<Lease>) -> Option<Lease>,
    ) -> Result<Lease> {
        let _door = self.door.read();
        let stored = self.at_any_cost(|| self.leases.update(id, self.clock.now(), &change));
        stored.cannot("store the lease")?.ok_or_else(|| self.no_such_lease(id))
    }

    pub(super) fn release_lease(&self, id: &str) -> Result<LeaseView> {
        let released = {
            let _door = self.door.read();
            self.at_any_cost(|| self.leases.release(id))
        };
        let lease = released.cannot("release the lease")?.ok_or_else(|| self.no_such_lease(id))?;
        self.journal_lease(&lease, "released");
        self.store.reconsider();
        Ok(lease.into())
    }

    pub(super) fn list_leases(&self, answer: &mut Answer<'_>) -> Result<()> {
        self.leases
            .list(self.clock.now())
            .into_iter()
            .try_for_each(|lease| answer.item(LeaseView::from(lease)))
    }

    fn no_such_lease(&self, id: &str) -> Error {
        let (id, dir) = (inert(id), shell_word(&self.site.dir));
        Error::Failed(format!(
            "there is no lease {id}: it may have expired; see `walguard lease list {dir}`"
        ))
    }

    pub(in crate::guard) fn journal_lease(&self, lease: &Lease, what: &str) {
        let holder = inert(&lease.holder);
        let note = match &lease.allow {
            Some(reason) => {
                format!("allowance {} {what}, held by {holder}: {}", lease.id, inert(reason))
            }
            None => format!(
                "{} lease {} on {} {what}, held by {holder}",
                lease.kind,
                lease.id,
                inert(&lease.glob)
            ),
        };
        self.store.journal.add(&Record::note(Event::Lease, note));
    }
}
