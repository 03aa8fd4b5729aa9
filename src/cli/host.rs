//! What a command does when it is given no DIR: it goes through every guard on this host.

use std::path::PathBuf;
use std::process::ExitCode;

use serde::Serialize;

use super::output::{self, BAD, Output, STRONG};
use crate::daemon::client::Target;
use crate::daemon::host;
use crate::error::Result;
use crate::text::{escaped, readable};

/// What a command has found of one guard.
pub trait Report: Serialize {
    fn is_ok(&self) -> bool;
    fn print(&self, out: &mut Output, target: &Target);
}

/// With no `dir`, the JSON is an array, and a guard that cannot be asked has an `error`.
pub fn report<R: Report>(
    out: &mut Output,
    dir: Option<PathBuf>,
    examine: impl Fn(&Target) -> Result<R>,
) -> Result<ExitCode> {
    if let Some(dir) = dir {
        let target = Target::new(&dir)?;
        let report = examine(&target)?;
        out.show(&report, |out, report| report.print(out, &target))?;
        return Ok(output::status_for(report.is_ok()));
    }
    let (mut all, mut is_ok) = (Vec::new(), true);
    for dir in host::guarded_dirs()? {
        if !out.is_json {
            let gap = if all.is_empty() { "" } else { "\n" };
            out.line(format_args!(
                "{gap}{}",
                out.paint(STRONG, format_args!("== {}", escaped(&dir)))
            ));
            out.flush();
        }
        let target = host::require_in_reach(&dir).and_then(|()| Target::new(&dir));
        let found = target.and_then(|target| Ok((examine(&target)?, target)));
        is_ok &= found.as_ref().is_ok_and(|(report, _)| report.is_ok());
        let mut value = match &found {
            Ok((report, _)) => serde_json::to_value(report).unwrap_or_default(),
            Err(error) => serde_json::json!({ "ok": false, "error": error.to_string() }),
        };
        value["dir"] = readable(&dir).into();
        all.push(value);
        match found {
            _ if out.is_json => {}
            Ok((report, target)) => report.print(out, &target),
            Err(error) => out.line(out.paint(BAD, error)),
        }
    }
    if all.is_empty() {
        output::complain("this host has no guard; `walguard protect UNIT` sets one up");
    }
    out.show(&all, |_, _| {})?;
    Ok(output::status_for(is_ok && !all.is_empty()))
}
