//! Asking a disk that may never answer.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use crate::evidence::Doubt;

pub struct Patience {
    limit: Duration,
    /// How many questions were given up on, and are still unanswered.
    overdue: Arc<AtomicUsize>,
}

impl Patience {
    pub fn new(limit: Duration) -> Self {
        Self { limit, overdue: Arc::default() }
    }

    /// Runs `ask` on a thread of its own. While one such thread is stuck, nobody waits again.
    pub fn ask<T: Send + 'static>(
        &self,
        ask: impl FnOnce() -> Result<T, Doubt> + Send + 'static,
    ) -> Result<T, Doubt> {
        let silence = || Doubt("the archive does not answer".into());
        if self.overdue.load(Relaxed) > 0 {
            return Err(silence());
        }
        let ((reply, answer), (hand_over, held)) = (mpsc::channel(), mpsc::channel());
        let thread = std::thread::Builder::new().name("archive".into()).spawn(move || {
            // Whatever it is sent meanwhile lasts as long as it does.
            let _held = held;
            let _ = reply.send(ask());
        });
        thread.map_err(|error| Doubt(format!("the archive cannot be asked: {error}")))?;
        answer.recv_timeout(self.limit).unwrap_or_else(|_| {
            self.overdue.fetch_add(1, Relaxed);
            let _ = hand_over.send(Overdue(self.overdue.clone()));
            Err(silence())
        })
    }
}

struct Overdue(Arc<AtomicUsize>);

impl Drop for Overdue {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_is_asked_while_a_question_is_stuck() {
        let (patience, (release, stuck)) = (Patience::new(Duration::ZERO), mpsc::channel::<()>());
        assert!(patience.ask(move || Ok(stuck.recv())).is_err());
        let (asked, heard) = mpsc::channel();
        assert!(patience.ask(move || Ok(asked.send(()))).is_err() && heard.recv().is_err());
        drop(release);
        let recovered = (0..60_000).any(|_| {
            std::thread::sleep(Duration::from_millis(1));
            patience.overdue.load(Relaxed) == 0
        });
        assert!(recovered);
    }
}
