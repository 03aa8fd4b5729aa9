//! A host's process table, laid out as `/proc` is, so that the real code reads it.

use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::param::clock_ticks_per_second;

const PF_EXITING: u64 = 0x4;

/// It leaves the table when this is dropped.
pub struct Process {
    pub pid: u32,
    dir: PathBuf,
    started: u64,
}

impl Process {
    pub fn spawn(table: &Path, pid: u32, program: &str, uptime: Duration) -> Self {
        let dir = table.join(pid.to_string());
        fs::create_dir_all(dir.join(format!("task/{pid}"))).unwrap();
        fs::create_dir(dir.join("fd")).unwrap();
        let status = format!("Tgid:\t{pid}\n");
        for (name, text) in [("status", &*status), ("comm", program), ("cmdline", program)] {
            fs::write(dir.join(name), text).unwrap();
        }
        let started = (uptime * clock_ticks_per_second() as u32).as_secs();
        let process = Self { pid, dir, started };
        process.write_stat(0, 0);
        process
    }

    fn stat_file(&self) -> PathBuf {
        self.dir.join(format!("task/{}/stat", self.pid))
    }

    fn write_stat(&self, flags: u64, exit_status: u64) {
        let field = |number| match number {
            9 => flags,
            22 => self.started,
            26 | 28 => self.pid.into(),
            52 => exit_status,
            _ => 0,
        };
        let fields: Vec<_> = (3..=52).map(|number| field(number).to_string()).collect();
        fs::write(self.stat_file(), format!("{} (name) {}", self.pid, fields.join(" "))).unwrap();
    }

    /// Shows `file` among its descriptors, for as long as that is open.
    pub fn show(&self, descriptor: u64, file: &File) {
        let link = self.dir.join(format!("fd/{descriptor}"));
        symlink(format!("/proc/self/fd/{}", file.as_raw_fd()), link).unwrap();
    }

    pub fn hide(&self, descriptor: u64) {
        fs::remove_file(self.dir.join(format!("fd/{descriptor}"))).unwrap();
    }

    /// It has yet to close its files. `status` is as `waitpid` will report it.
    pub fn begin_exit(&self, status: u64) {
        fs::write(self.dir.join("statm"), "0 ").unwrap();
        self.write_stat(PF_EXITING, status);
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // Whoever has it open must find nothing in it either.
        let _ = fs::write(self.stat_file(), "");
        let _ = fs::remove_dir_all(&self.dir);
    }
}
