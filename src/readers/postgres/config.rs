//! `archive_mode`, from the server's configuration. No other file says whether it is on.

use std::path::{Path, PathBuf};

/// Bounds the work, and ends a loop of includes.
const MAX_FILES: usize = 100;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ArchiveMode {
    Off,
    On,
    /// On a standby too.
    Always,
}

/// Paths are absolute. The outer `None` is a failure, and the inner one an absent file.
pub trait Files {
    fn read(&self, path: &Path) -> Option<Option<String>>;
    /// The `*.conf` files in a directory, sorted.
    fn list(&self, dir: &Path) -> Option<Vec<PathBuf>>;
}

/// `None` if any part of the configuration cannot be read.
pub fn archive_mode(files: &dyn Files, data_dir: &Path) -> Option<ArchiveMode> {
    let arguments = files.read(&data_dir.join("postmaster.opts"))??;
    let value = match argument(&arguments, "archive_mode") {
        Some(value) => value.to_owned(),
        None => {
            let main = argument(&arguments, "config_file").unwrap_or("postgresql.conf");
            configured(files, data_dir, main)?
        }
    };
    match &*value.to_ascii_lowercase() {
        "off" | "false" | "no" | "0" => Some(ArchiveMode::Off),
        "on" | "true" | "yes" | "1" => Some(ArchiveMode::On),
        "always" => Some(ArchiveMode::Always),
        _ => None,
    }
}

/// The last value that the server's command line gives, as `-c name=value` or `--name=value`.
fn argument<'a>(arguments: &'a str, wanted: &str) -> Option<&'a str> {
    let mut settings = arguments.rsplit('"').filter_map(|word| word.split_once('='));
    let is_wanted = |name: &str| {
        let name = name.strip_prefix("--").or(name.strip_prefix("-c")).unwrap_or(name);
        name.replace('-', "_").eq_ignore_ascii_case(wanted)
    };
    settings.find(|(name, _)| is_wanted(name)).map(|(_, value)| value)
}

enum Step {
    Read { path: PathBuf, is_optional: bool },
    Set(String),
}

/// The last setting wins, so this reads backwards and stops at the first.
fn configured(files: &dyn Files, data_dir: &Path, main: &str) -> Option<String> {
    let read = |path, is_optional| Step::Read { path, is_optional };
    let mut steps =
        vec![read(data_dir.join(main), false), read(data_dir.join("postgresql.auto.conf"), true)];
    for _ in 0..MAX_FILES {
        let (path, is_optional) = match steps.pop() {
            None => return Some("off".into()),
            Some(Step::Set(value)) => return Some(value),
            Some(Step::Read { path, is_optional }) => (path, is_optional),
        };
        let text = files.read(&path)?.or(is_optional.then(String::new))?;
        for (name, value) in text.lines().filter_map(setting) {
            let named = || path.with_file_name(value);
            match &*name.to_ascii_lowercase() {
                "archive_mode" => steps.push(Step::Set(value.into())),
                "include" => steps.push(read(named(), false)),
                "include_if_exists" => steps.push(read(named(), true)),
                "include_dir" => {
                    steps.extend(files.list(&named())?.into_iter().map(|it| read(it, false)))
                }
                _ => {}
            }
        }
    }
    None
}

/// `name = 'value' # comment`, where the `=` and the quotes may be left out.
pub fn setting(line: &str) -> Option<(&str, &str)> {
    let (name, rest) = line.trim_start().split_once([' ', '\t', '='])?;
    let rest = rest.trim_start_matches([' ', '\t', '=']);
    let value = match rest.strip_prefix('\'') {
        Some(quoted) => quoted.split('\'').next(),
        None => rest.split([' ', '\t', '#']).next(),
    };
    Some((name, value?))
}
