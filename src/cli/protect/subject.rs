//! The `UNIT|DIR` argument.

use std::path::{Path, PathBuf};

use super::systemd;
use crate::error::Result;

pub enum Subject {
    Unit(String),
    Dir(PathBuf),
}

impl Subject {
    /// A bare word is a unit if systemd knows it.
    pub fn new(word: &Path) -> Result<Self> {
        systemd::require()?;
        match word.to_str().filter(|word| !word.contains('/') && !word.starts_with('.')) {
            Some(name) if systemd::exists(name) || !word.is_dir() => {
                systemd::service(name).map(Self::Unit)
            }
            _ => Ok(Self::Dir(word.into())),
        }
    }
}
