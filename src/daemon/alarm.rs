//! Runs the policy's `on_alarm` command, off the request path and one at a time.

use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process_group};
use serde_json::json;

use crate::guard::Guard;
use crate::quarantine::Record;
use crate::sys;
use crate::text::{self, inert, readable, shell_word};

const MAX_WAITING: usize = 1000;
const PATIENCE: Duration = Duration::from_secs(30);

/// Returns the function that queues an incident's first unsafe delete.
pub fn start(guard: Arc<Guard>) -> io::Result<impl Fn(&Record) + Send + Sync> {
    let (queue, records) = mpsc::sync_channel::<Record>(MAX_WAITING);
    super::spawn("alarm", move || {
        // The worker's own is 0, which would let anyone write to what the command creates.
        if let Err(error) = sys::set_thread_umask(0o022) {
            log::warn!("on_alarm commands will run with a umask of 0: {error}");
        }
        for record in records {
            if let [program, arguments @ ..] = &guard.rules().policy.on_alarm[..]
                && let Err(error) =
                    run(Command::new(program).args(arguments), &describe(&guard, &record))
            {
                log::error!("on_alarm command {} failed: {error}", inert(program));
            }
        }
    })?;
    Ok(move |record: &Record| {
        if queue.try_send(record.clone()).is_err() {
            log::error!(
                "on_alarm is {MAX_WAITING} incidents behind, and will not hear of this one"
            );
        }
    })
}

/// The field names are public.
fn describe(guard: &Guard, record: &Record) -> serde_json::Value {
    let (who, incident) =
        (record.who.clone().unwrap_or_default(), record.incident.as_deref().unwrap_or_default());
    json!({
        "dir": readable(&guard.site.dir),
        "incident": incident,
        "id": record.id,
        "path": readable(&record.path),
        "verdict": record.verdict,
        "op": record.op,
        "size": record.size,
        "time": record.time,
        "leases": record.leases,
        "pid": who.pid,
        "uid": who.uid,
        "command": who.command,
        "parent": who.parent,
        "unit": who.unit,
        "restore": format!("walguard restore {} --incident {incident}", shell_word(&guard.site.dir)),
    })
}

fn run(command: &mut Command, input: &serde_json::Value) -> io::Result<()> {
    let mut child = command.stdin(Stdio::piped()).stdout(io::stderr()).process_group(0).spawn()?;
    let (stdin, line) = (child.stdin.take(), text::json(input)? + "\n");
    let deadline = Instant::now() + PATIENCE;
    // From a thread of its own, since the command need not read it.
    let fed = super::spawn("alarm-input", move || {
        drop(stdin.map(|mut stdin| stdin.write_all(line.as_bytes())))
    });
    while fed.is_ok() && Instant::now() < deadline {
        match child.try_wait()? {
            Some(status) if status.success() => return Ok(()),
            Some(status) => return Err(io::Error::other(status.to_string())),
            None => std::thread::sleep(Duration::from_millis(10)),
        }
    }
    // The whole group, or a script would leave behind whatever it was stuck in.
    let _ = kill_process_group(Pid::from_child(&child), Signal::KILL);
    child.kill()?;
    child.wait()?;
    fed.and(Err(io::Error::other(format!("it was killed after {} seconds", PATIENCE.as_secs()))))
}
