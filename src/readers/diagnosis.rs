//! What `doctor` is shown, and what it finds.

use std::path::{Component, Path, PathBuf};

use serde::Serialize;

use crate::error::Error;

/// A directory under examination.
pub struct Survey<'a> {
    /// With symlinks resolved.
    pub dir: &'a Path,
    /// Absolute, and otherwise as the operator wrote it.
    pub given: &'a Path,
    /// Its files, relative to it, the shallowest first. Of a large tree, only some.
    pub paths: &'a [PathBuf],
    pub has_passthrough: bool,
}

/// The field names are the public JSON.
#[derive(Serialize)]
pub struct Diagnosis {
    pub check: &'static str,
    pub level: Level,
    /// Escaped text, as is the fix. Further lines are a list.
    pub found: String,
    pub fix: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    Ok,
    Note,
    Problem,
}

/// A check's name, from which its findings are made.
#[derive(Clone, Copy)]
pub struct Check(pub &'static str);

impl Check {
    pub fn ok(self, found: impl Into<String>) -> Diagnosis {
        Diagnosis { check: self.0, level: Level::Ok, found: found.into(), fix: None }
    }

    pub fn note(self, found: impl Into<String>, fix: impl Into<String>) -> Diagnosis {
        Diagnosis { level: Level::Note, fix: Some(fix.into()), ..self.ok(found) }
    }

    pub fn problem(self, found: impl Into<String>, fix: impl Into<String>) -> Diagnosis {
        Diagnosis { level: Level::Problem, ..self.note(found, fix) }
    }

    /// Most errors end in advice of their own.
    pub fn problem_from(self, error: &Error, fix_otherwise: &str) -> Diagnosis {
        let message = error.to_string();
        let (found, fix) = message.rsplit_once("; ").unwrap_or((&message, fix_otherwise));
        self.problem(found, fix)
    }
}

/// A sentence with a list under it, of which only the first few are spelled out.
pub fn listing(sentence: &str, items: &[String]) -> String {
    const SHOWN: usize = 10;
    let more = (items.len() > SHOWN + 1).then(|| format!("and {} more", items.len() - SHOWN));
    let shown = items.iter().take(if more.is_some() { SHOWN } else { items.len() });
    shown.chain(&more).fold(sentence.to_owned(), |text, item| format!("{text}\n  {item}"))
}

/// Resolves `..` by spelling alone, with no lookup.
pub fn without_dots(path: &Path) -> PathBuf {
    path.components().fold(PathBuf::new(), |mut plain, part| {
        match part {
            Component::ParentDir => drop(plain.pop()),
            part => plain.push(part),
        }
        plain
    })
}
