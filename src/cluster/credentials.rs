//! The certificates and the password. They are read anew for each connection, and never stored.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Error, Identity};

use super::wire::Login;
use crate::policy::ClusterSettings;
use crate::policy::cluster::is_encrypted;
use crate::text::escaped;

const MAX_FILE_BYTES: u64 = 1 << 20;

#[derive(Clone)]
pub struct Credentials {
    tls: ClientTlsConfig,
    pub(super) login: Option<Login>,
}

impl Credentials {
    /// An error names the key and the file, and has nothing of what is in it.
    pub fn read(settings: &ClusterSettings) -> Result<Self, String> {
        let mut tls = match &settings.ca {
            Some(ca) => ClientTlsConfig::new().ca_certificate(Certificate::from_pem(pem(
                "ca",
                ca,
                CERTIFICATE,
            )?)),
            None => ClientTlsConfig::new().with_native_roots(),
        };
        if let Some((cert, key)) = &settings.identity {
            let (cert, key) = (pem("cert", cert, CERTIFICATE)?, pem("key", key, "PRIVATE KEY")?);
            tls = tls.identity(Identity::from_pem(cert, key));
        }
        let login = |(user, file): &(String, PathBuf)| {
            password(file).map(|password| Login { user: user.clone(), password })
        };
        Ok(Self { tls, login: settings.login.as_ref().map(login).transpose()? })
    }

    /// It connects at the first call.
    pub(super) fn channel(&self, address: &str) -> Result<Channel, Error> {
        let mut endpoint = Endpoint::from_shared(address.to_owned())?;
        if is_encrypted(address) {
            endpoint = endpoint.tls_config(self.tls.clone())?;
        }
        Ok(endpoint.connect_lazy())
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
