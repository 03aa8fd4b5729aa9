//! What an operator meets: installing, being told, the command line and the manual.

mod alarm;
mod doctor;
mod install;
mod log;
mod manual;
mod metrics;
mod server;
mod systemd;
mod terminal;

use std::path::{Path, PathBuf};

fn checkout(relative: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(relative)
}
