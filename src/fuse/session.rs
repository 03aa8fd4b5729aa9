//! Starting a fuser session on a mount that is already under way.
//!
//! fuser insists on beginning with an INIT, which the kernel sends only once. So each session is
//! given a copy of it through a socket pair, and then has the real device put in the socket's
//! place. This leans on fuser's internals, which is why its version is pinned exactly.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use fuser::{Config, Filesystem, INodeNo, InitFlags, KernelConfig, Request, Session, SessionACL};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::{Adapter, Meter, Turns};
use crate::backing::NodeId;
use crate::guard::Guard;
use crate::sys::{device, message, sched};

/// Each slow fsync or copy takes up one.
const THREADS: usize = 12;
const MAX_WRITE: u32 = 1 << 20;
/// The shortest there is, so that on a busy machine a commit does not wait out another's slice.
const SLICE: Duration = Duration::from_micros(100);

/// What the kernel and the first session agreed on, for the life of the mount.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Terms {
    init: Vec<u8>,
    /// How many filesystems deep the mount counts as, or zero not to use passthrough.
    stack_depth: u32,
    pub offers_passthrough: bool,
    pub offers_resend: bool,
}

impl Terms {
    /// Answers the kernel's INIT. The mount's requests then wait for a [`Server`].
    pub fn agree(device: &OwnedFd, stack_depth: u32) -> io::Result<Self> {
        let mut init = vec![0; 1 << 16];
        let length = rustix::io::retry_on_intr(|| rustix::io::read(device, &mut init[..]))?;
        init.truncate(length);
        let terms =
            Arc::new(Mutex::new(Self { init: init.clone(), stack_depth, ..Self::default() }));
        let (_, reply) = handshake(Greeter(terms.clone()), &init)?;
        rustix::io::write(device, &reply)?;
        Ok(terms.lock().clone())
    }

    pub(super) fn ask_for(&mut self, config: &mut KernelConfig) {
        let mut wanted = InitFlags::FUSE_POSIX_ACL
            | InitFlags::FUSE_DONT_MASK
            | InitFlags::FUSE_PARALLEL_DIROPS
            // Without this, the kernel asks for `security.capability` before every write.
            | InitFlags::FUSE_HANDLE_KILLPRIV_V2;
        if self.stack_depth > 0 && config.set_max_stack_depth(self.stack_depth).is_ok() {
            wanted |= InitFlags::FUSE_PASSTHROUGH;
        }
        let offered = config.capabilities();
        let _ = config.add_capabilities(wanted & offered);
        let _ = config.set_max_write(MAX_WRITE);
        self.offers_passthrough = (wanted & offered).contains(InitFlags::FUSE_PASSTHROUGH);
        self.offers_resend = offered.contains(InitFlags::FUSE_HAS_RESEND);
    }
}

struct Greeter(Arc<Mutex<Terms>>);

impl Filesystem for Greeter {
    fn init(&mut self, _: &Request, config: &mut KernelConfig) -> io::Result<()> {
        self.0.lock().ask_for(config);
        Ok(())
    }
}

/// A session that has had its INIT, and its reply to it.
fn handshake<F: Filesystem>(filesystem: F, init: &[u8]) -> io::Result<(Session<F>, Vec<u8>)> {
    let (kernel, session) = message::pair()?;
    message::send(&kernel, init, &[])?;
    // Descriptors of their own (`clone_fd`) would abort the requests of a thread that dies.
    let mut config = Config::default();
    config.n_threads = Some(THREADS);
    let session = Session::from_fd(filesystem, session, SessionACL::All, config)?;
    let mut reply = vec![0; 4096];
    let (length, _) = message::receive(&kernel, &mut reply)?;
    reply.truncate(length);
    Ok((session, reply))
}

pub struct Server(Session<Adapter>);

impl Server {
    /// With `resend`, the requests that the last worker left unanswered come first.
    pub fn new(
        device: &OwnedFd,
        terms: &Terms,
        resend: bool,
        may_spin: bool,
        guard: Arc<Guard>,
        meter: Arc<Meter>,
    ) -> io::Result<Self> {
        let turns = Turns::new(device, THREADS, may_spin)?;
        let (session, _) =
            handshake(Adapter { guard, meter, terms: terms.clone(), turns }, &terms.init)?;
        device::substitute(session.as_fd(), device)?;
        if resend {
            device::resend(device)?;
        }
        Ok(Self(session))
    }

    /// Makes the kernel forget a node's attributes, but not its data, so that it takes no lock.
    pub fn invalidator(&self) -> impl Fn(NodeId) + Send + Sync + use<> {
        let notifier = self.0.notifier();
        move |node| drop(notifier.inval_inode(INodeNo(node), -1, 0))
    }

    /// Serves until the filesystem is unmounted.
    pub fn run(self) -> io::Result<()> {
        // Only the request threads start from here on. A sandbox may refuse, which costs only speed.
        let _ = sched::ask_for_slice(SLICE);
        self.0.run()
    }
}
