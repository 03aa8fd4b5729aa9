//! Starting a fuser session on a mount that is already under way.
//!
//! fuser insists on beginning with an INIT, which the kernel sends only once. So each session is
//! given a copy of it through a socket pair, and then has the real device put in the socket's
//! place. This leans on fuser's internals, which is why its version is pinned exactly.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

use fuser::{Config, Filesystem, InitFlags, KernelConfig, Request, Session, SessionACL};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::sys::{device, message};

const MAX_WRITE: u32 = 1 << 20;

/// What the kernel and the first session agreed on, for the life of the mount.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Terms {
    init: Vec<u8>,
    /// How many filesystems deep the mount counts as, or zero not to use passthrough.
    stack_depth: u32,
    /// Whether a listing may bring attributes along.
    lists_attributes: bool,
    pub offers_passthrough: bool,
    pub offers_resend: bool,
    /// Otherwise the kernel keeps locks to the mount.
    #[serde(default)]
    pub shares_locks: bool,
}

impl Terms {
    /// Answers the kernel's INIT. The mount's requests then wait for a worker.
    pub fn agree(device: &OwnedFd, stack_depth: u32, lists_attributes: bool) -> io::Result<Self> {
        let mut init = vec![0; 1 << 16];
        let length = rustix::io::retry_on_intr(|| rustix::io::read(device, &mut init[..]))?;
        init.truncate(length);
        let terms = Arc::new(Mutex::new(Self {
            init: init.clone(),
            stack_depth,
            lists_attributes,
            ..Self::default()
        }));
        let (_, reply) = handshake(Greeter(terms.clone()), &init)?;
        rustix::io::write(device, &reply)?;
        Ok(terms.lock().clone())
    }

    /// Whether an interrupt has its request's id plus one, which a replay relies on.
    pub fn numbers_interrupts(&self) -> bool {
        self.minor_version() >= 28
    }

    fn minor_version(&self) -> u32 {
        const MINOR_VERSION: usize = 44;
        let minor = self.init.get(MINOR_VERSION..).and_then(<[u8]>::first_chunk);
        minor.map_or(0, |minor| u32::from_ne_bytes(*minor))
    }

    /// A session of one thread on the mount. It shares the device's one open file: with a clone
    /// of its own (`clone_fd`), the requests of a thread that dies would be aborted.
    pub(super) fn join<F: Filesystem>(
        &self,
        device: impl AsFd,
        filesystem: F,
    ) -> io::Result<Session<F>> {
        let (session, _) = handshake(filesystem, &self.init)?;
        device::substitute(session.as_fd(), device)?;
        Ok(session)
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
        if self.lists_attributes {
            // Only a listing's first part, and further ones while the caller is seen to use them.
            wanted |= InitFlags::FUSE_DO_READDIRPLUS | InitFlags::FUSE_READDIRPLUS_AUTO;
        }
        // Before Linux 5.1, there is no telling whether a wait for a lock has been interrupted.
        self.shares_locks = self.minor_version() >= 29;
        if self.shares_locks {
            wanted |= InitFlags::FUSE_POSIX_LOCKS
                | InitFlags::FUSE_FLOCK_LOCKS
                // So whoever gets a lock reads what its last holder wrote to the real file.
                | InitFlags::FUSE_AUTO_INVAL_DATA;
        }
        let offered = config.capabilities();
        let _ = config.add_capabilities(wanted & offered);
        let _ = config.set_max_write(MAX_WRITE);
        self.offers_passthrough = (wanted & offered).contains(InitFlags::FUSE_PASSTHROUGH);
        self.offers_resend = offered.contains(InitFlags::FUSE_HAS_RESEND)
            && crate::fault::step("terms.resend").is_ok();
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
    let session = Session::from_fd(filesystem, session, SessionACL::All, Config::default())?;
    let mut reply = vec![0; 4096];
    let (length, _) = message::receive(&kernel, &mut reply)?;
    reply.truncate(length);
    Ok((session, reply))
}
