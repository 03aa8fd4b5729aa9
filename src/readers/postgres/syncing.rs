//! How PostgreSQL syncs, read from its files so that it need not be running.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use super::config;
use crate::readers::{Check, Diagnosis, Survey, head, without_dots};
use crate::sys::mounts::block;
use crate::text::escaped;

const SYNCFS: Check = Check("syncfs");
const COMMITS: Check = Check("commits");
const MAX_FILE_BYTES: u64 = 1 << 20;
/// Includes may form a loop.
const MAX_FILES: usize = 100;

pub fn diagnose(survey: &Survey<'_>) -> Vec<Diagnosis> {
    let named = |name: &'static str| survey.paths.iter().filter(move |path| path.ends_with(name));
    let mut data_dirs: Vec<PathBuf> =
        named("pg_wal").filter_map(|wal| Some(survey.dir.join(wal.parent()?))).collect();
    if named("archive_status").any(|path| path.components().count() == 1) {
        data_dirs
            .extend([survey.given, survey.dir].iter().filter_map(|dir| Some(dir.parent()?.into())));
    }
    if data_dirs.is_empty() {
        return Vec::new();
    }
    let read = |key| {
        Vec::from_iter(data_dirs.iter().filter_map(|dir| Setting::read(key, dir, survey.dir)))
    };
    let is_off = |it: &Setting<'_>| it.last_word.as_ref().is_some_and(|(value, _)| value == "off");
    let can_gain = survey.has_passthrough && !read("fsync").iter().any(is_off);
    let commits = can_gain.then(|| commits(&read("wal_sync_method"))).flatten();
    let is_passed_on = block::passes_syncfs(survey.dir);
    let syncfs = (!is_passed_on).then(|| syncfs(&read("recovery_init_sync_method")));
    syncfs.into_iter().chain(commits).collect()
}

/// With passthrough an `O_DSYNC` write never reaches the guard, and an fdatasync does.
fn commits(settings: &[Setting<'_>]) -> Option<Diagnosis> {
    // An operator who has set it has a reason.
    settings.iter().any(|each| each.last_word.is_none()).then(|| {
        COMMITS.note(
            "each of PostgreSQL's commits makes a call to the guard, which shows on a fast disk",
            "if that matters, compare your load under wal_sync_method = open_datasync, which makes none but can slow bulk loads",
        )
    })
}

/// For a mount on which `syncfs` reports success, and flushes nothing.
fn syncfs(settings: &[Setting<'_>]) -> Diagnosis {
    let mut words = settings.iter().filter_map(|each| each.last_word.as_ref());
    match words.find(|(value, _)| value.eq_ignore_ascii_case("syncfs")) {
        Some((_, file)) => SYNCFS.problem(
            format!("{} has PostgreSQL sync by syncfs after a crash, which flushes nothing through the guard here", escaped(file)),
            "set recovery_init_sync_method = fsync there",
        ),
        None if settings.is_empty() => SYNCFS.note(
            "PostgreSQL's settings were not found, and syncfs flushes nothing through the guard here",
            "make sure that `SHOW recovery_init_sync_method` says fsync",
        ),
        None => SYNCFS.ok("PostgreSQL syncs file by file"),
    }
}

struct Setting<'a> {
    key: &'static str,
    /// The value, and the file that gives it.
    last_word: Option<(String, PathBuf)>,
    guarded: &'a Path,
    files_read: usize,
}

impl<'a> Setting<'a> {
    /// Reads in the server's own order of precedence. `None` if there is no configuration.
    fn read(key: &'static str, data_dir: &Path, guarded: &'a Path) -> Option<Self> {
        let mut settings = Self { key, last_word: None, guarded, files_read: 0 };
        let last_start = data_dir.join("postmaster.opts");
        let command_line = settings.text(&last_start).unwrap_or_default();
        let option = |key: &str| {
            let pairs = command_line.split('"').filter_map(|word| word.split_once('='));
            let mut pairs = pairs.filter(|(name, _)| name.replace('-', "_").ends_with(key));
            pairs.next_back().map(|(_, value)| value)
        };
        settings.include(&data_dir.join(option("config_file").unwrap_or("postgresql.conf")));
        settings.include(&data_dir.join("postgresql.auto.conf"));
        if let Some(value) = option(key) {
            settings.set(value, &last_start);
        }
        (settings.files_read > 0).then_some(settings)
    }

    fn set(&mut self, value: &str, file: &Path) {
        self.last_word = Some((value.into(), file.into()));
    }

    fn include(&mut self, file: &Path) {
        let Some(text) = self.text(file).filter(|_| self.files_read < MAX_FILES) else { return };
        self.files_read += 1;
        for (key, value) in text.lines().filter_map(config::setting) {
            let beside = || without_dots(&file.join("..").join(value));
            match key.to_ascii_lowercase().as_str() {
                key if key == self.key => self.set(value, file),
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
        let opened = (self.may_look_up(file) && file.is_file()).then(|| File::open(file))?;
        let bytes = head(&opened.ok()?, MAX_FILE_BYTES).ok()?;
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
