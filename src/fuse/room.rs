//! Whether the worker can afford one more request thread.
//!
//! A call can wait for a thread. But an allocation that fails ends the worker, and commands and
//! `on_alarm` need tasks too. So request threads stop well short of any limit.

use std::io;

use crate::sys::buffers::BUFFER_BYTES;
use crate::sys::limits;

/// With fewer, one slow request holds up all others, which is worth any spare memory or task.
const LEAST_THREADS: usize = 2;
/// About five times what a thread takes, for its stack and for the used part of its buffer.
const LIMIT_PER_THREAD: u64 = 16 << 20;
/// What must be free beforehand, of which a thread takes about 2 MiB and two tasks.
const FREE_BYTES: usize = 16 << 20;
const FREE_TASKS: u64 = 10;

/// Fails with the reason if there should be no more than these `threads`.
pub fn for_one_more(threads: usize) -> io::Result<()> {
    if threads >= LEAST_THREADS {
        if limits::memory().is_some_and(|limit| limit / LIMIT_PER_THREAD <= threads as u64) {
            return Err(io::Error::other("they have their share of the guard's memory limit"));
        }
        if limits::spare_tasks().is_some_and(|spare| spare < FREE_TASKS) {
            return Err(io::Error::other("the guard is near its limit of tasks"));
        }
    }
    limits::check_room(FREE_BYTES, BUFFER_BYTES)
}
