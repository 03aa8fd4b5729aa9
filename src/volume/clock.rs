//! The volume's time, which a test can take over.

use std::time::Instant;

use jiff::Timestamp;

pub struct Clock {
    pub started: Instant,
    #[cfg(test)]
    pub fixed: parking_lot::Mutex<Option<Timestamp>>,
}

impl Clock {
    pub fn start() -> Self {
        Self {
            started: Instant::now(),
            #[cfg(test)]
            fixed: None.into(),
        }
    }

    pub fn now(&self) -> Timestamp {
        #[cfg(test)]
        if let Some(fixed) = *self.fixed.lock() {
            return fixed;
        }
        Timestamp::now()
    }
}
