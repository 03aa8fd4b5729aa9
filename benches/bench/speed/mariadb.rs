//! A MariaDB server with its redo log and its binary log on the target, and one client.

use std::io::{self, BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, Command, Stdio};

use crate::{Bench, Result, run};

/// Killed when dropped.
struct Process(Child);

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

pub struct MariaDb {
    client: Process,
    _server: Process,
}

impl MariaDb {
    pub fn start(bench: &Bench, name: &str, target: &Path) -> Result<Self> {
        let (home, logs) = (bench.dir(&format!("mariadb-{name}"))?, target.join("mariadb"));
        std::fs::create_dir(&logs)?;
        let option = |name: &str, path: &Path| format!("--{name}={}", path.display());
        let socket = option("socket", &home.join("socket"));
        let program = |name| {
            let mut command = Command::new(name);
            command.args(["--no-defaults", "--user=root", &option("datadir", &home.join("data"))]);
            command.arg(option("innodb-log-group-home-dir", &logs));
            command
        };
        run::output(program("mariadb-install-db").arg("--skip-test-db"))?;
        let mut server = program("mariadbd");
        server.args([
            &socket,
            "--skip-networking",
            "--sync-binlog=1",
            &option("log-bin", &logs.join("bin")),
        ]);
        let server = Process(server.stderr(Stdio::null()).spawn()?);
        let client = || {
            let mut client = Command::new("mariadb");
            client.args(["--no-defaults", &socket, "--unbuffered", "--skip-column-names"]);
            client
        };
        let schema = "CREATE DATABASE d; CREATE TABLE d.t (id SERIAL, body TEXT)";
        run::wait_until(|| Ok(run::output(client().args(["-e", schema])).is_ok()))?;
        let client = client().stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        Ok(Self { client: Process(client), _server: server })
    }

    /// One insert, which syncs both logs.
    pub fn commit(&mut self) -> io::Result<()> {
        let Child { stdin: Some(input), stdout: Some(output), .. } = &mut self.client.0 else {
            return Err(io::ErrorKind::BrokenPipe.into());
        };
        input.write_all(b"INSERT INTO d.t (body) VALUES (REPEAT('w', 200)) RETURNING id;\n")?;
        BufReader::new(output).lines().next().ok_or(io::ErrorKind::UnexpectedEof)?.map(drop)
    }
}
