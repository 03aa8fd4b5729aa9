//! Other processes. None can hang a test, or outlive it.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Seek, Write};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};

use super::PATIENCE;

/// A command that has finished.
#[derive(Debug)]
pub struct Run {
    pub command: String,
    pub pid: u32,
    /// 128 + the signal, if one ended it.
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Run {
    /// Asserts success, and returns the trimmed output.
    #[track_caller]
    pub fn ok(&self) -> String {
        self.exits(0).stdout.trim().to_owned()
    }

    #[track_caller]
    pub fn exits(&self, code: i32) -> &Self {
        assert_eq!(self.code, code, "{}\n{}{}", self.command, self.stdout, self.stderr);
        self
    }

    /// Asserts that standard output or standard error contains `text`.
    #[track_caller]
    pub fn says(&self, text: &str) -> &Self {
        assert!(
            self.stdout.contains(text) || self.stderr.contains(text),
            "no {text:?} in {self:#?}"
        );
        self
    }

    #[track_caller]
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error} in {self:#?}"))
    }
}

#[track_caller]
pub fn run(command: &mut Command) -> Run {
    Background::start(command).wait()
}

#[track_caller]
pub fn run_within(patience: Duration, command: &mut Command) -> Run {
    Background::start(command).wait_within(patience)
}

/// A command that runs as `user`, with that user's groups, and keeps its pid.
pub fn as_user(user: &str, program: impl AsRef<std::ffi::OsStr>) -> Command {
    let group = run(Command::new("id").args(["-g", user])).ok();
    let mut command = Command::new("setpriv");
    command
        .args(["--reuid", user, "--regid", &group, "--init-groups"])
        .arg(program)
        .current_dir("/");
    command
}

pub fn signal(pid: u32, signal: Signal) {
    let _ = kill_process(Pid::from_raw(pid as i32).unwrap(), signal);
}

/// A running command, which is killed when this is dropped.
pub struct Background {
    command: String,
    child: Child,
    /// Files rather than pipes, which a daemon that it leaves behind would keep open.
    output: [File; 2],
}

impl Background {
    #[track_caller]
    pub fn start(command: &mut Command) -> Self {
        let output = [(); 2].map(|()| tempfile::tempfile().unwrap());
        let [stdout, stderr] = output.each_ref().map(|file| file.try_clone().unwrap());
        let child = command.stdin(Stdio::null()).stdout(stdout).stderr(stderr).spawn();
        let child = child.unwrap_or_else(|error| {
            panic!("cannot run {command:?} (scripts/test installs it): {error}")
        });
        Self { command: format!("{command:?}"), child, output }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    #[track_caller]
    pub fn wait(self) -> Run {
        self.wait_within(PATIENCE)
    }

    #[track_caller]
    pub fn wait_within(mut self, patience: Duration) -> Run {
        let started = Instant::now();
        while self.is_running() && started.elapsed() < patience {
            std::thread::sleep(
                (started.elapsed() / 20)
                    .clamp(Duration::from_micros(500), Duration::from_millis(50)),
            );
        }
        let status = self.child.try_wait().unwrap();
        let [stdout, stderr] = self.output.each_mut().map(|file| {
            let mut bytes = Vec::new();
            file.rewind().and_then(|()| file.read_to_end(&mut bytes)).unwrap();
            String::from_utf8_lossy(&bytes).into_owned()
        });
        let Some(status) = status else {
            panic!("{} did not finish\n{stdout}{stderr}", self.command)
        };
        let code = status.code().unwrap_or_else(|| 128 + status.signal().unwrap());
        Run { command: self.command.clone(), pid: self.pid(), code, stdout, stderr }
    }

    /// Sends a signal, and waits for the end.
    #[track_caller]
    pub fn stop(mut self, how: Signal) -> Run {
        if self.is_running() {
            signal(self.pid(), how);
        }
        self.wait()
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

/// A process of its own that has one file open for appending, like a daemon with its log.
pub struct Holder(Child, BufReader<ChildStdout>);

impl Holder {
    pub fn open(path: &Path) -> Self {
        // Perl writes to the descriptor itself. A shell would duplicate and close it for each line.
        let script = r#"$| = 1; open my $log, ">>", $ARGV[0] or die $!; print "\n";
            while (<STDIN>) { syswrite $log, $_ or die $!; print "\n" }"#;
        let mut command = Command::new("perl");
        let mut child = command
            .args(["-e", script])
            .arg(path)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let replies = BufReader::new(child.stdout.take().unwrap());
        let mut holder = Self(child, replies);
        holder.await_reply();
        holder
    }

    pub fn pid(&self) -> u32 {
        self.0.id()
    }

    /// Appends `line` and a newline.
    pub fn append(&mut self, line: &str) {
        writeln!(self.0.stdin.as_ref().unwrap(), "{line}").unwrap();
        self.await_reply();
    }

    fn await_reply(&mut self) {
        assert_eq!(self.1.read_line(&mut String::new()).unwrap(), 1, "the holder has failed");
    }

    /// Closes the file and exits cleanly.
    pub fn close(mut self) {
        drop(self.0.stdin.take());
        assert!(self.0.wait().unwrap().success());
    }

    /// Ends it with the file still open.
    pub fn kill(mut self, how: Signal) {
        signal(self.pid(), how);
        let _open = self.0.stdin.take();
        self.0.wait().unwrap();
    }
}

impl Drop for Holder {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}
