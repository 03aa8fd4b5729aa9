//! systemd's descriptor store, which keeps the mount alive while the unit has no process at all.

use std::collections::BTreeMap;

use sd_notify::NotifyState;

use crate::daemon::link::Descriptors;
use crate::sys;

/// In the order of [`Descriptors::lend`].
const NAMES: [&str; 7] = ["device", "memory", "root", "quarantine", "lock", "control", "metrics"];

/// Whether this supervisor is the main process of a unit.
pub fn is_offered() -> bool {
    std::env::var_os("NOTIFY_SOCKET").is_some()
}

/// Does nothing outside systemd.
pub fn keep(descriptors: &Descriptors) {
    for (name, fd) in NAMES.into_iter().zip(descriptors.lend()) {
        // If systemd polled the device, every request would wake it.
        let state =
            [NotifyState::FdStore, NotifyState::FdName(name), NotifyState::Custom("FDPOLL=0")];
        if let Err(error) = sd_notify::notify_with_fds(&state, &[fd]) {
            return log::warn!(
                "the mount will not outlive both processes, as systemd cannot be reached: {error}"
            );
        }
    }
}

/// Lets go of the mount, and of the quarantine's lock.
pub fn clear() {
    NAMES.into_iter().for_each(remove);
}

pub fn remove(name: &str) {
    let _ = sd_notify::notify(&[NotifyState::FdStoreRemove, NotifyState::FdName(name)]);
}

/// What the unit's last supervisor kept.
pub fn take() -> Option<Descriptors> {
    let variable = |name| std::env::var(name).ok();
    variable("LISTEN_PID").filter(|pid| *pid == std::process::id().to_string())?;
    let names = variable("LISTEN_FDNAMES")?;
    let inherit = |(name, number)| Some((name, sys::inherit(number).ok()?));
    let mut fds: BTreeMap<_, _> = names.split(':').zip(3..).filter_map(inherit).collect();
    Descriptors::take(NAMES.iter().map_while(|name| fds.remove(name)).collect())
}
