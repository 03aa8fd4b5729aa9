//! The guard's time, which a test can take over.

use jiff::Timestamp;

#[derive(Default)]
pub struct Clock {
    #[cfg(test)]
    pub fixed: parking_lot::Mutex<Option<Timestamp>>,
}

impl Clock {
    pub fn now(&self) -> Timestamp {
        #[cfg(test)]
        if let Some(fixed) = *self.fixed.lock() {
            return fixed;
        }
        Timestamp::now()
    }
}
