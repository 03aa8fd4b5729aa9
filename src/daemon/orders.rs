//! The worker's side of its supervisor: obeying one, and being adopted by the next.

use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::lingering::{Lingering, Presence};
use super::link::{Link, Order, Report};
use super::service::Service;
use super::{spawn, sweeper};
use crate::error::{Cannot, Result, fail};
use crate::sys::message;
use crate::sys::peer::{Peer, nested_pids};
use crate::text::shell_word;
use crate::volume::Volume;

/// A delete that takes longer is cut short like any that a crash interrupts.
const STOP_PATIENCE: Duration = Duration::from_millis(20);
const HEARTBEAT: Duration = Duration::from_secs(1);

/// Returns when that supervisor has gone.
pub fn obey(service: &Service, link: &Link) {
    let volume = &service.volume;
    for (order, _) in link.messages() {
        match order {
            Order::Stop => volume.stop(STOP_PATIENCE, || std::process::exit(0)),
            Order::EndIfIdle => end_if_idle(volume),
            _ => {}
        }
    }
    log::warn!(
        "the supervisor is gone; still serving, but nothing would replace this worker until the \
         guard's unit is started, or `walguard mount {}` is run again with its usual options",
        shell_word(&service.settings.site.dir)
    );
}

fn end_if_idle(volume: &Volume) {
    if volume.backing.handles.all().is_empty() {
        volume.stop(STOP_PATIENCE, || {
            sweeper::finish(volume);
            std::process::exit(0)
        });
    }
}

/// The supervisor replaces a worker that falls silent. One that has none sees to its own end.
pub fn report_alive(service: &Service, makes_progress: impl Fn() -> bool) {
    let mut lingering = Lingering::new(service.settings.device_number).ok();
    loop {
        std::thread::sleep(HEARTBEAT);
        if makes_progress() {
            let _ = service.uplink.current().send(&Report::Alive, &[]);
        }
        if service.uplink.is_orphaned()
            && let Some(Presence::Unused) = lingering.as_mut().and_then(Lingering::look)
        {
            end_if_idle(&service.volume);
        }
    }
}

/// Makes the process at the other end of `stream` the supervisor.
pub fn accept_adoption(service: &Arc<Service>, stream: &UnixStream) -> Result<()> {
    // The two know each other by pid, and would otherwise signal strangers.
    let peer = Peer::of(stream).cannot("tell who is asking")?.pid;
    let Some(peer) = peer.filter(|&pid| nested_pids(pid).len() <= 1) else {
        fail!("the guard is in another pid namespace")
    };
    let greet = || {
        let (ours, theirs) = message::pair()?;
        let (link, settings) = (Link::new(ours)?, service.settings.clone().into());
        let report = Report::Adopted(settings, service.takeover.clone(), std::process::id());
        link.send(&report, &service.descriptors.lend())?;
        service.supervisor_pid.store(peer, Relaxed);
        message::send(stream, b"\n", &[theirs.as_fd()]).map(|()| link)
    };
    let Some(link) = service.uplink.replace(greet).cannot("hand the mount over")? else {
        fail!("the guard has a supervisor")
    };
    service.volume.backing.locks.store_again();
    service.volume.backing.handles.store_again();
    let service = service.clone();
    spawn("link", move || obey(&service, &link)).cannot("start a thread")
}
