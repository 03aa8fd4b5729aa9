//! What is or was wrong with a guard's own files, for `check`, `doctor` and `status` to say.

use std::fmt::Display;
use std::path::Path;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::memory::Blob;
use crate::text::escaped;

/// The field names are the public JSON. All of it is escaped text.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Damage {
    pub file: String,
    /// The rest of a sentence that begins with the file.
    pub found: String,
    /// `None` if there is nothing to do but to dismiss it.
    pub fix: Option<String>,
    /// Whether it fails `check`.
    pub is_problem: bool,
}

impl Damage {
    pub fn note(file: &Path, found: impl Display) -> Self {
        let (file, found) = (escaped(file).to_string(), found.to_string());
        Self { file, found, fix: None, is_problem: false }
    }

    pub fn problem(file: &Path, found: impl Display) -> Self {
        Self { is_problem: true, ..Self::note(file, found) }
    }

    pub fn with_fix(self, fix: impl Display) -> Self {
        Self { fix: Some(fix.to_string()), ..self }
    }
}

pub struct DamageList {
    /// What has happened, at most once for each file. It stays until it is dismissed.
    past: Blob,
    /// What the last look found and could not mend.
    present: Mutex<Vec<Damage>>,
}

impl DamageList {
    pub(super) fn new(past: Blob) -> Self {
        Self { past, present: Mutex::default() }
    }

    pub fn all(&self) -> Vec<Damage> {
        [self.present.lock().clone(), self.past()].concat()
    }

    fn past(&self) -> Vec<Damage> {
        self.past.get().and_then(|json| serde_json::from_slice(&json).ok()).unwrap_or_default()
    }

    pub(super) fn add(&self, damage: Damage) {
        log::warn!("{} {}", damage.file, damage.found);
        let (_writer, mut past) = (self.past.writer.lock(), self.past());
        past.retain(|it| (&it.file, it.is_problem) != (&damage.file, damage.is_problem));
        past.push(damage);
        self.past.set(&serde_json::to_vec(&past).unwrap_or_default());
    }

    pub(super) fn set_present(&self, present: Vec<Damage>) {
        let before = std::mem::replace(&mut *self.present.lock(), present.clone());
        for Damage { file, found, .. } in present.iter().filter(|it| !before.contains(it)) {
            log::warn!("{file} {found}");
        }
    }

    /// Forgets what has happened, and returns how much that was.
    pub fn dismiss(&self) -> usize {
        let (_writer, count) = (self.past.writer.lock(), self.past().len());
        self.past.clear();
        count
    }
}
