//! One page for all the guards of a host.

use std::collections::BTreeMap;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use super::page;
use crate::daemon::client::Target;
use crate::daemon::{Request, Status, host, spawn};
use crate::error::{Cannot, Result};

/// A guard that hangs must not cost the others their scrape.
const PATIENCE: Duration = Duration::from_secs(3);

pub fn of_host() -> Result<String> {
    let dirs = host::guarded_dirs()?;
    let (deadline, (sender, answers)) = (Instant::now() + PATIENCE, mpsc::channel());
    let mut guards = BTreeMap::new();
    for dir in dirs {
        guards.insert(dir.clone(), None);
        let sender = sender.clone();
        let ask = move || {
            let target = host::require_in_reach(&dir).and_then(|()| Target::new(&dir));
            let target = target.ok().filter(|target| target.mount.is_some());
            let _ =
                sender.send((dir, target.and_then(|it| it.ask::<Status>(Request::Status).ok())));
        };
        spawn("ask", ask).cannot("start a thread")?;
    }
    drop(sender);
    let next = || answers.recv_timeout(deadline.saturating_duration_since(Instant::now())).ok();
    guards.extend(std::iter::from_fn(next));
    page::render_all(&guards)
}
