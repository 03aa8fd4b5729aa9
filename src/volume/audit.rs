//! Having the readers look for gaps in an archive. That lists it whole, so scrapes get the last result.

use super::Volume;
use crate::readers::Audit;
use crate::text::{self, shell_word};

pub fn run(volume: &Volume) -> Audit {
    let engine = volume.engine();
    let audit = engine.rules.readers.audit(&engine.evidence());
    let before = std::mem::replace(&mut *volume.audit.lock(), audit.clone());
    if audit.missing_segments > before.missing_segments && volume.is_mounted() {
        let count = text::count(audit.missing_segments, "segment", "segments");
        log::warn!(
            "the archive lacks {count}; see `walguard check {}`",
            shell_word(&volume.site.dir)
        );
    }
    audit
}

pub fn last(volume: &Volume) -> Audit {
    volume.audit.lock().clone()
}

pub fn look_ahead(volume: &Volume) {
    let engine = volume.engine();
    engine.rules.readers.look_ahead(&engine.evidence(), engine.now);
}
