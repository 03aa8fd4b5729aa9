//! Telling Redis's dump from the old ones that operators keep beside it. Only its settings name it.

use std::path::Path;

use crate::evidence::{Doubt, Evidence};
use crate::policy::Finding;
use crate::readers::{Reader, Subject};
use crate::text::readable;

const HAS_RUN: &str = "redis has run";

pub struct Dumps;

fn usage_of(path: &Path) -> String {
    format!("redis uses {}", readable(path))
}

impl Reader for Dumps {
    fn need(&self, evidence: &Evidence<'_>, subject: &Subject<'_>) -> Result<Finding, Doubt> {
        let path = subject.call.path;
        let usual = path.with_file_name(match path.extension().and_then(|it| it.to_str()) {
            Some("rdb") => "dump.rdb",
            Some("aof") => "appendonly.aof",
            _ => "nodes.conf",
        });
        let recalls = |fact: &str| evidence.history.is_some_and(|history| history.recalls(fact));
        Ok(if path == usual || recalls(&usage_of(path)) {
            Finding::yes("Redis loads a file of this name")
        } else if recalls(HAS_RUN) || evidence.stat(&usual)?.is_some() {
            Finding::no("Redis has not used this name, so it is an old copy")
        } else {
            Finding::doubt("Redis has not been seen to run here yet")
        })
    }

    fn note_use(&self, evidence: &Evidence<'_>, path: &Path) {
        let is_passing = [".incr.", ".base.", "temp-"].iter().any(|it| readable(path).contains(it));
        if let Some(history) = evidence.history.filter(|_| !is_passing) {
            history.remember_for_good(&usage_of(path));
            history.remember_for_good(HAS_RUN);
        }
    }
}
