//! Where a guard's log goes: standard error, which in the background is a file.

use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use crate::error::{Cannot, Result};
use crate::sys::creds;
use crate::text::escaped;

pub fn init() {
    let filter = env_logger::Env::new().filter_or("WALGUARD_LOG", "info,fuser=error");
    let _ = env_logger::Builder::from_env(filter).format_target(false).try_init();
}

/// A file named after the guarded directory, in the system's log directory or the user's.
pub fn default_file(dir: &Path) -> PathBuf {
    let variable =
        |name| std::env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
    let state =
        || variable("XDG_STATE_HOME").or_else(|| Some(variable("HOME")?.join(".local/state")));
    let logs = if creds::is_root() { None } else { state() }.unwrap_or_else(|| "/var/log".into());
    let plain = |&byte: &u8| {
        if byte.is_ascii_alphanumeric() || b"._".contains(&byte) { byte as char } else { '-' }
    };
    let bytes = dir.as_os_str().as_bytes();
    let name: String = bytes[bytes.len().saturating_sub(200)..].iter().map(plain).collect();
    logs.join("walguard").join(format!("{}.log", name.trim_start_matches('-')))
}

/// Sends standard error to `path` from now on, for this process and its workers.
pub fn redirect(path: &Path) -> Result<()> {
    let open = || {
        std::fs::DirBuilder::new()
            .recursive(true)
            .mode(0o750)
            .create(path.parent().unwrap_or(path))?;
        let file = std::fs::File::options()
            .append(true)
            .create(true)
            .mode(0o640)
            .custom_flags(libc::O_NOFOLLOW)
            .open(path)?;
        std::io::Result::Ok(rustix::stdio::dup2_stderr(file)?)
    };
    open().cannot(format_args!("log to {} (choose another file with --log)", escaped(path)))
}
