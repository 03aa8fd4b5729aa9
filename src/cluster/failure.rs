//! Saying which setting is behind an error of etcd's client.

use std::error::Error as _;

use tonic::Status;

use crate::policy::ClusterSettings;
use crate::policy::cluster::is_encrypted;
use crate::text::escaped;

pub fn explain(error: &Status, address: &str, settings: &ClusterSettings) -> String {
    let (message, source) = (error.message().to_owned(), error.source());
    let causes = std::iter::successors(source, |cause| (*cause).source()).map(|it| it.to_string());
    let causes: Vec<String> = [message].into_iter().chain(causes).collect();
    let has = |texts: &[&str]| causes.iter().any(|cause| texts.iter().any(|it| cause.contains(it)));
    let what = match (&settings.login, &settings.identity) {
        _ if has(&["dns error"]) => "cannot be found by that name".into(),
        _ if has(&["tcp connect error"]) => "cannot be reached".into(),
        _ if has(&["no leader", "leader changed"]) => {
            "has no leader, and may have lost its quorum".into()
        }
        (Some((user, file)), _) if has(&["authentication failed"]) => {
            format!("refuses the user {} with the password in {}", escaped(user), escaped(file))
        }
        _ if has(&["lease not found"]) => "has not heard from this host for too long".into(),
        _ if has(&["authentication is not enabled"]) => {
            "has authentication off; add the user and enable it there, or else leave `user` and `password_file` out".into()
        }
        _ if has(&["user name is empty"]) => "wants a `user` and a `password_file`".into(),
        _ if has(&["permission denied"]) => {
            "wants a user whose role may read and write the prefix /walguard/".into()
        }
        _ if has(&["invalid peer certificate"]) => match &settings.ca {
            Some(ca) => format!(
                "has a certificate that is not good for that name under the `ca` {}",
                escaped(ca)
            ),
            None => "has a certificate that this machine does not trust, so set `ca`".into(),
        },
        _ if has(&["corrupt message", "handshake eof"]) => {
            "does not speak TLS, so its address may need http".into()
        }
        (_, Some((cert, key)))
            if has(&["KeyMismatch", "keys may not be consistent", "private key"]) =>
        {
            format!("cannot be shown the `cert` {} with the `key` {}", escaped(cert), escaped(key))
        }
        // Under TLS 1.3 the refusal comes after the handshake, and may be lost with the connection.
        (_, identity)
            if has(&[
                "transport error",
                "h2 protocol error",
                "fatal alert",
                "connection closed",
                "operation was canceled",
            ]) =>
        {
            match identity {
                _ if !is_encrypted(address) => {
                    "has hung up, so it has stopped or wants https".into()
                }
                Some((cert, _)) => format!(
                    "has hung up, so it has stopped or refuses the `cert` {}",
                    escaped(cert)
                ),
                None => "has hung up, so it has stopped or wants a `cert` and a `key`".into(),
            }
        }
        _ => "has failed".to_owned(),
    };
    let cause = causes.last().map(|cause| escaped(cause).to_string()).unwrap_or_default();
    format!("etcd at {address} {what} ({cause})")
}
