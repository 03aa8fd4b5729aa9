//! The segment that `pg_receivewal` is writing, which has the newest commits.

use super::super::names::{Segment, WalFile};
use crate::evidence::{Doubt, Evidence};
use crate::policy::Finding;
use crate::readers::Subject;
use crate::sys;

/// For a `*.partial` file. One that a promotion left has later segments beside it.
pub fn need(
    evidence: &Evidence<'_>,
    subject: &Subject<'_>,
    segment: Segment,
) -> Result<Finding, Doubt> {
    let (call, dir) = (&subject.call, sys::split(subject.call.path).0);
    if call.new_path == Some(&*call.path.with_extension("")) {
        return Ok(Finding::no("it is complete, and is taking its final name"));
    }
    let overtakes = |name: &str| match WalFile::parse_archived(name) {
        Some(WalFile::Segment(other)) => other.follows(segment),
        Some(WalFile::Partial(other)) => other != segment && other.follows(segment),
        _ => false,
    };
    let names = evidence.names(dir, "")?;
    let mut later = names.range(std::ffi::OsString::from(segment.to_string())..);
    Ok(match later.any(|name| name.to_str().is_some_and(overtakes)) {
        true => Finding::no("the log goes on in other files here"),
        false => Finding::yes("it has the newest part of the log"),
    })
}
