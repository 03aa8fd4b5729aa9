//! PostgreSQL's `recovery_init_sync_method`, read from its files so that it need not be running.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use super::tree::without_dots;

const KEY: &str = "recovery_init_sync_method";
const MAX_FILE_BYTES: u64 = 1 << 20;
/// Includes may form a loop.
const MAX_FILES: usize = 100;

pub struct Settings<'a> {
    /// The file with the last word, if that word is `syncfs`.
    pub syncfs_set_in: Option<PathBuf>,
    guarded: &'a Path,
    files_read: usize,
}

impl<'a> Settings<'a> {
    /// Reads in the server's own order of precedence. `None` if there is no configuration.
    pub fn read(data_dir: &Path, guarded: &'a Path) -> Option<Self> {
        let mut settings = Self { syncfs_set_in: None, guarded, files_read: 0 };
        let last_start = data_dir.join("postmaster.opts");
        let command_line = settings.text(&last_start).unwrap_or_default();
        let option = |key: &str| {
            let pairs = command_line.split('"').filter_map(|word| word.split_once('='));
            let mut pairs = pairs.filter(|(name, _)| name.replace('-', "_").ends_with(key));
            pairs.next_back().map(|(_, value)| value)
        };
        settings.include(&data_dir.join(option("config_file").unwrap_or("postgresql.conf")));
        settings.include(&data_dir.join("postgresql.auto.conf"));
        if let Some(value) = option(KEY) {
            settings.set(value, &last_start);
        }
        (settings.files_read > 0).then_some(settings)
    }

    fn set(&mut self, value: &str, file: &Path) {
        self.syncfs_set_in = value.eq_ignore_ascii_case("syncfs").then(|| file.to_owned());
    }

    fn include(&mut self, file: &Path) {
        let Some(text) = self.text(file).filter(|_| self.files_read < MAX_FILES) else { return };
        self.files_read += 1;
        for (key, value) in text.lines().filter_map(assignment) {
            let beside = || without_dots(&file.join("..").join(value));
            match key.to_ascii_lowercase().as_str() {
                KEY => self.set(value, file),
                "include" | "include_if_exists" => self.include(&beside()),
                "include_dir" => self.include_dir(&beside()),
                _ => {}
            }
        }
    }

    fn include_dir(&mut self, dir: &Path) {
        let mut files: Vec<PathBuf> = self.list(dir).collect();
        files.retain(|file| file.extension().is_some_and(|extension| extension == "conf"));
        files.sort();
        files.iter().for_each(|file| self.include(file));
    }

    fn text(&self, file: &Path) -> Option<String> {
        let mut bytes = Vec::new();
        let opened = (self.may_look_up(file) && file.is_file()).then(|| File::open(file))?;
        opened.ok()?.take(MAX_FILE_BYTES).read_to_end(&mut bytes).ok()?;
        Some(String::from_utf8_lossy(&bytes).into_owned())
    }

    fn list(&self, dir: &Path) -> impl Iterator<Item = PathBuf> + use<> {
        let names = self.may_look_up(dir).then(|| fs::read_dir(dir).ok()).flatten();
        names.into_iter().flatten().map_while(|entry| Some(entry.ok()?.path()))
    }

    /// In the mount, only what a listing shows: looking up an absent name can put a file back.
    fn may_look_up(&self, path: &Path) -> bool {
        match path.parent().filter(|parent| parent.starts_with(self.guarded)) {
            Some(parent) => self.list(parent).any(|listed| listed == path),
            None => true,
        }
    }
}

/// The key and value of `key = 'value'  # comment`, where `=` and the quotes are optional.
fn assignment(line: &str) -> Option<(&str, &str)> {
    let is_gap = |c: char| c == '=' || c.is_whitespace();
    let (key, rest) = line.trim_start().split_once(is_gap)?;
    let rest = rest.trim_start_matches(is_gap);
    let value = match rest.strip_prefix('\'') {
        Some(quoted) => quoted.split('\'').next(),
        None => rest.split(|c: char| c == '#' || c.is_whitespace()).next(),
    };
    Some((key, value?))
}
