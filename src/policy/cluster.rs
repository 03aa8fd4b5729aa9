//! The `[cluster]` table. It names the files that hold secrets, and never has one itself.

use std::path::PathBuf;
use std::time::Duration;

use serde::Deserialize;
use toml::{Spanned, Value};

use super::fields::{Field, Parsed, list, one};
use super::units::parse_duration;

const DEFAULT_LOST_AFTER: Duration = Duration::from_secs(60);
/// Hosts are heard once a second.
const LEAST_LOST_AFTER: Duration = Duration::from_secs(3);
const MAX_MEMBERS: usize = 16;

#[derive(Clone, Debug, PartialEq)]
pub struct ClusterSettings {
    pub etcd: Vec<String>,
    /// `None` for the machine's own name.
    pub host: Option<String>,
    pub ca: Option<PathBuf>,
    /// The client's certificate and its key.
    pub identity: Option<(PathBuf, PathBuf)>,
    /// The user and the file with its password.
    pub login: Option<(String, PathBuf)>,
    pub lost_after: Duration,
}

impl Default for ClusterSettings {
    fn default() -> Self {
        let (etcd, host, ca, identity, login) = Default::default();
        Self { etcd, host, ca, identity, login, lost_after: DEFAULT_LOST_AFTER }
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ClusterTable {
    etcd: Spanned<Value>,
    host: Field,
    ca: Field,
    cert: Field,
    key: Field,
    user: Field,
    password_file: Field,
    lost_after: Field,
}

impl ClusterTable {
    pub fn settings(&self) -> Parsed<ClusterSettings> {
        let etcd = list(&self.etcd, address)?;
        let wrong = |why: &str| Err((self.etcd.span(), why.into()));
        if !(1..=MAX_MEMBERS).contains(&etcd.len()) {
            return wrong(&format!("`etcd` takes 1 to {MAX_MEMBERS} addresses"));
        }
        let tls_files = [&self.ca, &self.cert, &self.key];
        if tls_files.iter().any(|it| it.is_some()) && etcd.iter().any(|it| !is_encrypted(it)) {
            return wrong("with `ca` or `cert`, each address of etcd must begin with https");
        }
        both_or_neither(("cert", &self.cert), ("key", &self.key))?;
        both_or_neither(("user", &self.user), ("password_file", &self.password_file))?;
        let user = one(&self.user, |name| Ok(name.to_owned()))?;
        Ok(ClusterSettings {
            etcd,
            host: one(&self.host, host_name)?,
            ca: one(&self.ca, file)?,
            identity: one(&self.cert, file)?.zip(one(&self.key, file)?),
            login: user.zip(one(&self.password_file, file)?),
            lost_after: one(&self.lost_after, lost_after)?.unwrap_or(DEFAULT_LOST_AFTER),
        })
    }
}

pub fn is_encrypted(address: &str) -> bool {
    address.starts_with("https://")
}

/// A name becomes a directory, and part of each incident's id.
pub fn host_name(name: &str) -> Result<String, String> {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b".-".contains(&byte);
    let is_good = name.starts_with(|first: char| first.is_ascii_alphanumeric())
        && name.len() <= 64
        && name.bytes().all(is_plain);
    let why = "a host's name is up to 64 letters, digits, dots and hyphens, and begins with a letter or a digit";
    is_good.then(|| name.to_ascii_lowercase()).ok_or_else(|| why.into())
}

/// Whether a line of a policy may have a secret that was written there by mistake.
pub(super) fn may_be_secret(line: &str) -> bool {
    let line = line.to_ascii_lowercase();
    ["pass", "secret", "token", "key", "user", "://", "etcd ="].iter().any(|it| line.contains(it))
}

fn address(text: &str) -> Result<String, String> {
    let text = text.trim().trim_end_matches('/');
    if text.contains('@') {
        return Err(
            "an address must not have a password in it; use `user` and `password_file`".into()
        );
    }
    let place = ["http://", "https://"].iter().find_map(|scheme| text.strip_prefix(scheme));
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b".-_:[]".contains(&byte);
    match place.filter(|it| it.bytes().all(is_plain)).and_then(|it| it.rsplit_once(':')) {
        Some((host, port)) if !host.is_empty() && port.parse::<u16>().is_ok() => Ok(text.into()),
        _ => Err("write each address of etcd as a string of its own, with a scheme and a port, \
                  like \"https://etcd1.example.org:2379\""
            .into()),
    }
}

fn file(path: &str) -> Result<PathBuf, String> {
    match path.starts_with('/') {
        true => Ok(path.into()),
        false => Err("this must be the absolute path of a file".into()),
    }
}

fn lost_after(text: &str) -> Result<Duration, String> {
    let duration = Some(parse_duration(text)?).filter(|it| *it >= LEAST_LOST_AFTER);
    duration.ok_or_else(|| "`lost_after` must be at least 3s".into())
}

fn both_or_neither(first: (&str, &Field), second: (&str, &Field)) -> Parsed<()> {
    match (first, second) {
        ((has, Some(given)), (lacks, None)) | ((lacks, None), (has, Some(given))) => {
            Err((given.span(), format!("`{has}` needs `{lacks}` too")))
        }
        _ => Ok(()),
    }
}
