//! The certificates and the password. They are read anew for each connection, and kept nowhere.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use etcd_client::{Certificate, ConnectOptions, Identity, TlsOptions};

use crate::policy::ClusterSettings;
use crate::policy::cluster::is_encrypted;
use crate::text::escaped;

const MAX_FILE_BYTES: u64 = 1 << 20;

#[derive(Clone)]
pub struct Credentials {
    tls: TlsOptions,
    login: Option<(String, String)>,
}

impl Credentials {
    /// An error names the key and the file, and has nothing of what is in it.
    pub fn read(settings: &ClusterSettings) -> Result<Self, String> {
        let mut tls = match &settings.ca {
            Some(ca) => {
                TlsOptions::new().ca_certificate(Certificate::from_pem(pem("ca", ca, CERTIFICATE)?))
            }
            None => TlsOptions::new().with_native_roots(),
        };
        if let Some((cert, key)) = &settings.identity {
            let (cert, key) = (pem("cert", cert, CERTIFICATE)?, pem("key", key, "PRIVATE KEY")?);
            tls = tls.identity(Identity::from_pem(cert, key));
        }
        let login =
            |(user, file): &(String, PathBuf)| Ok::<_, String>((user.clone(), password(file)?));
        Ok(Self { tls, login: settings.login.as_ref().map(login).transpose()? })
    }

    pub(super) fn options(self, address: &str) -> ConnectOptions {
        let mut options = ConnectOptions::new().with_auto_token_refresh(true);
        if let Some((user, password)) = self.login {
            options = options.with_user(user, password);
        }
        if is_encrypted(address) { options.with_tls(self.tls) } else { options }
    }
}

const CERTIFICATE: &str = "CERTIFICATE";

fn text(key: &str, path: &Path) -> Result<String, String> {
    let mut text = String::new();
    let read =
        File::open(path).and_then(|file| file.take(MAX_FILE_BYTES).read_to_string(&mut text));
    read.map_err(|error| format!("cannot read cluster.{key} {} as text: {error}", escaped(path)))?;
    Ok(text.trim_start_matches('\u{feff}').into())
}

fn pem(key: &str, path: &Path, label: &str) -> Result<String, String> {
    let text = text(key, path)?;
    if !text.contains(&format!("{label}-----")) || text.contains("ENCRYPTED") {
        let label = label.to_lowercase();
        return Err(format!("cluster.{key} {} has no {label} in unencrypted PEM", escaped(path)));
    }
    Ok(text)
}

fn password(path: &Path) -> Result<String, String> {
    let text = text("password_file", path)?;
    let line = text.lines().next().filter(|line| !line.is_empty()).map(String::from);
    line.ok_or_else(|| {
        format!("cluster.password_file {} has no password on its first line", escaped(path))
    })
}
