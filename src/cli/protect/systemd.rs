//! Asking systemd, and telling it.

use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::Duration;

use crate::error::{Cannot, Result, fail};
use crate::sys::creds;
use crate::text::{escaped, shell_word};

const TIME_TO_FAIL: Duration = Duration::from_secs(2);

pub fn require() -> Result<()> {
    if !creds::is_root() {
        fail!("this changes systemd's units, so run it as root");
    }
    if !sd_notify::booted().unwrap_or(false) {
        fail!(
            "systemd is not running here; stop the daemon and use `walguard mount DIR --profile auto` instead"
        );
    }
    Ok(())
}

/// Returns what it printed.
pub fn systemctl(arguments: &[impl AsRef<str>]) -> Result<String> {
    let mut command = Command::new("systemctl");
    command.arg("--no-ask-password").args(arguments.iter().map(AsRef::as_ref));
    // In a group of its own, so that Ctrl-C lets the step finish.
    let output = command.stdin(Stdio::null()).process_group(0).output().cannot("run systemctl")?;
    if !output.status.success() {
        let words: Vec<_> = arguments.iter().map(|it| shell_word(it.as_ref())).collect();
        let said = String::from_utf8_lossy(&output.stderr);
        let said: Vec<_> =
            said.lines().filter(|line| !line.starts_with("Created symlink")).collect();
        fail!("`systemctl {}` failed: {}", words.join(" "), escaped(&said.join(" ")));
    }
    Ok(String::from_utf8_lossy(&output.stdout).trim().to_owned())
}

/// The last things that a unit has logged, for a message.
pub fn last_words(unit: &str) -> String {
    let mut command = Command::new("journalctl");
    let output = command.args(["--quiet", "--lines=12", "--output=cat", "--unit", unit]).output();
    let text =
        output.map(|it| String::from_utf8_lossy(&it.stdout).into_owned()).unwrap_or_default();
    text.lines().map(|line| format!("\n  {}", escaped(line))).collect()
}

pub fn property(unit: &str, names: &str) -> Result<String> {
    systemctl(&["show", "--value", "--property", names, "--", unit])
}

pub fn exists(unit: &str) -> bool {
    property(unit, "LoadState").is_ok_and(|state| state == "loaded")
}

/// The real name of a service, from any that it goes by.
pub fn service(name: &str) -> Result<String> {
    if !exists(name) {
        fail!(
            "systemd has no unit {}; give a service's name, or a directory's path",
            escaped(name)
        );
    }
    let (id, parts) = (property(name, "Id")?, property(name, "ConsistsOf")?);
    if !id.ends_with(".service") || id.starts_with("walguard@") {
        fail!("{} is not a daemon's service; give that, or a directory's path", escaped(&id));
    }
    if !parts.is_empty() && property(name, "Type")? == "oneshot" {
        fail!("{id} only stands for other units; give one of these: {}", escaped(&parts));
    }
    Ok(id)
}

pub fn is_running(unit: &str) -> bool {
    let state = property(unit, "ActiveState").unwrap_or_default();
    matches!(&*state, "active" | "activating" | "reloading")
}

pub fn is_up(unit: &str) -> bool {
    property(unit, "ActiveState").is_ok_and(|state| state == "active")
}

/// systemd calls a simple service started before it has opened any file, so this waits a little.
pub fn require_up(units: &[String]) -> Result<()> {
    std::thread::sleep(TIME_TO_FAIL * u32::from(!units.is_empty()));
    match units.iter().find(|unit| !is_up(unit)) {
        Some(unit) => fail!("{unit} has not stayed up{}", last_words(unit)),
        None => Ok(()),
    }
}

/// Those of `units` that run, and every running unit that systemd would stop with them.
pub fn stopped_with(units: &[String]) -> Result<Vec<String>> {
    let (mut found, mut waiting) = (Vec::new(), units.to_vec());
    while let Some(unit) = waiting.pop() {
        if !found.contains(&unit) && is_running(&unit) {
            let dependents = property(&unit, "RequiredBy,RequisiteOf,BoundBy,ConsistsOf")?;
            // systemd quotes a name that has a backslash.
            let plain = |name: &str| name.trim_matches('"').replace("\\\\", "\\");
            waiting.extend(dependents.split_whitespace().map(plain));
            found.push(unit);
        }
    }
    Ok(found)
}
