//! `protect` and `unprotect`: setting a guard up under systemd, and taking it away.

mod checks;
mod discover;
mod files;
mod plan;
pub mod set_up;
mod subject;
mod systemd;
pub mod take_down;
pub mod ties;
