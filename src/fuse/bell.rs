//! Wakes one sleeping thread when the device has a request, unless it is muted.
//!
//! The device's own `read` wakes the thread that has waited longest. epoll wakes the one that came
//! last, whose caches are warm.

use std::cell::OnceCell;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

/// By edge, since by level every request would wake a second thread for nothing.
const ARMED: EventFlags = EventFlags::IN.union(EventFlags::ET);
const MUTED: EventFlags = EventFlags::ET;
const NO_DATA: EventData = EventData::new_u64(0);

pub struct Bell {
    device: OwnedFd,
    /// Watches the device. FUSE's wake-ups name no event, so they get past any mask but a relay's.
    relay: OwnedFd,
    /// Watches the relay.
    epoll: OwnedFd,
}

impl Bell {
    pub fn new(device: &OwnedFd) -> io::Result<Arc<Self>> {
        let device = device.try_clone()?;
        let relay = epoll::create(CreateFlags::CLOEXEC)?;
        epoll::add(&relay, &device, NO_DATA, EventFlags::IN)?;
        let epoll = epoll::create(CreateFlags::CLOEXEC)?;
        epoll::add(&epoll, &relay, NO_DATA, ARMED)?;
        Ok(Arc::new(Self { device, relay, epoll }))
    }

    /// It rings at once if a request is waiting already, or if the mount is gone.
    pub fn arm(&self) {
        let _ = epoll::modify(&self.epoll, &self.relay, NO_DATA, ARMED);
    }

    pub fn mute(self: &Arc<Self>) {
        self.arm_at_exit();
        let _ = epoll::modify(&self.epoll, &self.relay, NO_DATA, MUTED);
    }

    pub fn wait(self: &Arc<Self>) {
        self.arm_at_exit();
        let _ = epoll::wait(&self.epoll, &mut [MaybeUninit::uninit()], None);
    }

    /// Whether a `read` of the device would return at once.
    pub fn has_news(&self) -> bool {
        !self.peek().is_empty()
    }

    pub fn is_unmounted(&self) -> bool {
        self.peek().contains(PollFlags::ERR)
    }

    /// fuser ends a thread that reads of the unmount, without a word to us. It must wake the next.
    fn arm_at_exit(self: &Arc<Self>) {
        thread_local!(static AT_EXIT: OnceCell<ArmOnDrop> = const { OnceCell::new() });
        AT_EXIT.with(|slot| _ = slot.get_or_init(|| ArmOnDrop(self.clone())));
    }

    fn peek(&self) -> PollFlags {
        let mut device = [PollFd::new(&self.device, PollFlags::IN)];
        let polled = rustix::io::retry_on_intr(|| poll(&mut device, Some(&Timespec::default())));
        polled.map_or(PollFlags::IN, |_| device[0].revents())
    }
}

struct ArmOnDrop(Arc<Bell>);

impl Drop for ArmOnDrop {
    fn drop(&mut self) {
        // It met an error instead. The others would go on taking it for a listener, and sleep.
        if !self.0.is_unmounted() && !std::thread::panicking() {
            log::error!("a thread cannot read its requests, so this worker ends");
            std::process::exit(1);
        }
        self.0.arm();
    }
}
