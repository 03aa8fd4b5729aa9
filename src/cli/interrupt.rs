//! For a command that must tidy up before it ends.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use crate::error::{Cannot, Result, fail};

/// From its making on, Ctrl-C, a lost terminal and SIGTERM only make [`Self::check`] fail.
pub struct Interrupt(Arc<AtomicBool>);

impl Interrupt {
    pub fn catch() -> Result<Self> {
        let flag = Arc::<AtomicBool>::default();
        for signal in [SIGHUP, SIGINT, SIGTERM] {
            signal_hook::flag::register(signal, flag.clone()).cannot("handle signals")?;
        }
        Ok(Self(flag))
    }

    pub fn check(&self) -> Result<()> {
        if self.0.load(Relaxed) {
            fail!("it was interrupted");
        }
        Ok(())
    }
}
