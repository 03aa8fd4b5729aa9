//! The names that RocksDB gives its files.

use std::ffi::OsStr;

pub const CURRENT: &str = "CURRENT";
pub const IDENTITY: &str = "IDENTITY";
pub const LOCK: &str = "LOCK";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DbFile {
    Table(u64),
    Blob(u64),
    Log(u64),
    Manifest(u64),
    Options(u64),
    Current,
    Identity,
}

impl DbFile {
    pub fn parse(name: &OsStr) -> Option<Self> {
        let number = |digits: &str| {
            let is_padded = digits.len() >= 6 && digits.bytes().all(|byte| byte.is_ascii_digit());
            digits.parse().ok().filter(|_| is_padded)
        };
        match name.to_str()? {
            CURRENT => Some(Self::Current),
            IDENTITY => Some(Self::Identity),
            name => match name.split_once(['.', '-'])? {
                (digits, "sst") => number(digits).map(Self::Table),
                (digits, "blob") => number(digits).map(Self::Blob),
                (digits, "log") => number(digits).map(Self::Log),
                ("MANIFEST", digits) => number(digits).map(Self::Manifest),
                ("OPTIONS", digits) => number(digits).map(Self::Options),
                _ => None,
            },
        }
    }
}
