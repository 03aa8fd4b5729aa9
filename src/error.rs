//! Errors for people. A request from the kernel gets a plain errno instead.

use std::fmt::Display;

use serde::{Deserialize, Serialize};

pub type Result<T> = std::result::Result<T, Error>;

/// Says what failed, on which path, why, and what to do next.
#[derive(Debug, thiserror::Error, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Error {
    /// Exit status 1.
    #[error("{0}")]
    Failed(String),
    /// Wrong usage or a bad policy: exit status 2.
    #[error("{0}")]
    Invalid(String),
}

/// Returns an [`Error::Failed`] with a formatted message.
macro_rules! fail {
    ($($message:tt)*) => {
        return Err($crate::error::Error::Failed(format!($($message)*)).into())
    };
}
pub(crate) use fail;

pub trait Cannot<T> {
    /// Words an error as "cannot `action`: cause".
    fn cannot(self, action: impl Display) -> Result<T>;
}

impl<T, E: Display> Cannot<T> for std::result::Result<T, E> {
    fn cannot(self, action: impl Display) -> Result<T> {
        self.map_err(|cause| Error::Failed(format!("cannot {action}: {cause}")))
    }
}
