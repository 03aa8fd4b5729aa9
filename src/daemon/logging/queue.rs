//! The lines between a guard's threads and its log, so that the log's disk holds none of them up.

use std::collections::VecDeque;
use std::io;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

/// What does not fit is dropped, and counted.
const MAX_BYTES: usize = 1 << 20;
/// A line is normally in the log before its call returns, and so survives a `kill -9`. Once one has
/// taken this long, nobody waits any more until the log has caught up.
const PATIENCE: Duration = Duration::from_millis(200);

#[derive(Default)]
pub struct LogQueue {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    lines: VecDeque<Vec<u8>>,
    /// With the line that is being written.
    bytes: usize,
    health: Health,
}

#[derive(Clone, Default)]
pub struct Health {
    pub is_stalled: bool,
    /// Why the last line could not be written.
    pub failure: Option<String>,
    pub dropped: u64,
}

impl LogQueue {
    pub fn push(&self, line: &[u8]) {
        let mut state = self.state.lock();
        if state.bytes + line.len() > MAX_BYTES {
            state.health.dropped += 1;
            return;
        }
        state.bytes += line.len();
        state.lines.push_back(line.into());
        self.changed.notify_all();
        let is_pending = |state: &mut State| state.bytes > 0 && !state.health.is_stalled;
        self.changed.wait_while_for(&mut state, is_pending, PATIENCE);
        state.health.is_stalled = state.bytes > 0;
    }

    /// Waits for a line, and has `write` write it.
    pub fn write_next(&self, write: impl FnOnce(&[u8]) -> io::Result<()>) {
        let mut state = self.state.lock();
        self.changed.wait_while(&mut state, |state| state.lines.is_empty());
        let line = state.lines.pop_front().unwrap_or_default();
        drop(state);
        let failure = write(&line).err().map(|error| error.to_string());
        let mut state = self.state.lock();
        state.bytes -= line.len();
        state.health.is_stalled &= state.bytes > 0;
        state.health.dropped += u64::from(failure.is_some());
        state.health.failure = failure;
        self.changed.notify_all();
    }

    pub fn health(&self) -> Health {
        self.state.lock().health.clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stalled_log_keeps_the_first_lines_and_counts_the_rest() {
        let (queue, mut written) = (LogQueue::default(), Vec::new());
        (0..20).for_each(|number| queue.push(&[number; MAX_BYTES / 16]));
        assert!(queue.health().is_stalled);
        for _ in 0..15 {
            queue.write_next(|line| io::Write::write_all(&mut written, &line[..1]));
        }
        queue.write_next(|_| Err(io::ErrorKind::StorageFull.into()));
        assert_eq!(written, Vec::from_iter(0..15));
        let Health { is_stalled, failure, dropped } = queue.health();
        assert_eq!((is_stalled, failure.is_some(), dropped), (false, true, 5));
    }
}
