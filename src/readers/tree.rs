//! A bounded look at the files.
//!
//! Only names that a listing has shown are ever looked up. In a mount, looking up an absent one
//! can start a lease or put a file back.

use std::collections::VecDeque;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::{Check, Diagnosis, Survey, listing, without_dots};
use crate::quarantine;
use crate::sys::mounts;
use crate::text::escaped;

const SYMLINKS: Check = Check("symlinks");

const MAX_NAMES: usize = 100_000;
/// So that one huge directory does not hide its neighbours.
const MAX_NAMES_PER_DIRECTORY: usize = 20_000;
const PATIENCE: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Tree {
    /// Relative to DIR, the shallowest first.
    pub paths: Vec<PathBuf>,
    symlinks: Vec<(PathBuf, PathBuf)>,
    is_cut_short: bool,
    unreadable: Vec<String>,
}

impl Tree {
    pub fn walk(top: &Path) -> Self {
        let (mut tree, deadline) = (Self::default(), Instant::now() + PATIENCE);
        let mounts = mounts::all().unwrap_or_default();
        let mut waiting = VecDeque::from([PathBuf::new()]);
        while let Some(dir) = waiting.pop_front() {
            let Ok(names) = fs::read_dir(top.join(&dir)) else {
                tree.unreadable.push(escaped(&top.join(&dir)).to_string());
                continue;
            };
            for (seen, entry) in names.map_while(Result::ok).enumerate() {
                if tree.paths.len() >= MAX_NAMES || Instant::now() > deadline {
                    return Self { is_cut_short: true, ..tree };
                }
                if seen == MAX_NAMES_PER_DIRECTORY {
                    tree.is_cut_short = true;
                    break;
                }
                let path = dir.join(entry.file_name());
                match entry.file_type() {
                    _ if path == Path::new(quarantine::NAME) => continue,
                    Ok(kind) if kind.is_symlink() => {
                        tree.symlinks
                            .extend(fs::read_link(entry.path()).map(|to| (path.clone(), to)));
                    }
                    Ok(kind) if kind.is_dir() => {
                        let full = entry.path();
                        let is_mount = mounts.iter().any(|mount| mount.point == full);
                        waiting.extend((!is_mount).then(|| path.clone()));
                    }
                    _ => {}
                }
                tree.paths.push(path);
            }
        }
        tree
    }

    pub fn findings(&self, survey: &Survey<'_>) -> Vec<Diagnosis> {
        let leaves = |(link, to): &&(PathBuf, PathBuf)| {
            let end = without_dots(&survey.dir.join(link).join("..").join(to));
            !(end.starts_with(survey.dir) || end.starts_with(survey.given))
        };
        let show =
            |(link, to): &(PathBuf, PathBuf)| format!("{} -> {}", escaped(link), escaped(to));
        let leaving: Vec<String> = self.symlinks.iter().filter(leaves).map(show).collect();
        let mut findings = vec![if leaving.is_empty() {
            SYMLINKS.ok("none leaves the directory")
        } else {
            SYMLINKS.problem(
                listing(
                    "these leave the directory, and what they lead to is not guarded here:",
                    &leaving,
                ),
                "give each target that holds logs a guard of its own, or move it inside",
            )
        }];
        if self.is_cut_short {
            findings.push(SYMLINKS.note(
                format!("the tree is large, and only {} names were examined", self.paths.len()),
                "list the remaining links with `find -type l`",
            ));
        }
        if !self.unreadable.is_empty() {
            let found = listing("these could not be listed:", &self.unreadable);
            findings.push(SYMLINKS.note(found, "run doctor as root"));
        }
        findings
    }
}
