//! Just enough HTTP for Prometheus.
//!
//! One thread serves every client and waits for none, so a scrape costs a bounded amount however
//! its client behaves. The supervisor owns the listener, which therefore outlives each worker.

mod host;
mod page;

use std::collections::VecDeque;
use std::io::{ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::error::{Cannot, Result};
pub use host::of_host;
pub use page::render;

/// With more clients than this that have yet to finish asking, the oldest is dropped.
const MAX_WAITING: usize = 64;
const MAX_REQUEST_BYTES: usize = 16 << 10;
const READ_PATIENCE: Duration = Duration::from_secs(10);
/// An ordinary page fits in the socket's buffer, and is never waited for.
const WRITE_PATIENCE: Duration = Duration::from_millis(200);
const TICK: Timespec = Timespec { tv_sec: 1, tv_nsec: 0 };

pub fn listen(address: SocketAddr) -> Result<TcpListener> {
    let listener = TcpListener::bind(address);
    listener
        .and_then(|listener| listener.set_nonblocking(true).map(|()| listener))
        .cannot(format_args!("serve metrics at {address} (it needs a port of its own)"))
}

pub fn serve(listener: &TcpListener, page: impl Fn() -> Result<String>) {
    let mut waiting = VecDeque::<Client>::new();
    loop {
        let clients = waiting.iter().map(|client| PollFd::new(&client.stream, PollFlags::IN));
        let mut sockets: Vec<_> = clients.chain([PollFd::new(listener, PollFlags::IN)]).collect();
        let _ = poll(&mut sockets, Some(&TICK));
        match listener.accept().and_then(|(stream, _)| Client::new(stream)) {
            Ok(client) => waiting.push_back(client),
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            // Out of descriptors, most likely.
            Err(_) => std::thread::sleep(Duration::from_millis(50)),
        }
        waiting.retain_mut(|client| client.attend(&page));
        if waiting.len() > MAX_WAITING {
            waiting.pop_front();
        }
    }
}

struct Client {
    stream: TcpStream,
    request: Vec<u8>,
    arrived: Instant,
}

impl Client {
    fn new(stream: TcpStream) -> std::io::Result<Self> {
        stream.set_nonblocking(true)?;
        Ok(Self { stream, request: Vec::new(), arrived: Instant::now() })
    }

    /// Reads what has come, and answers a whole request. Returns whether to go on waiting.
    fn attend(&mut self, page: &dyn Fn() -> Result<String>) -> bool {
        let room = (MAX_REQUEST_BYTES - self.request.len()) as u64;
        let read = (&self.stream).take(room).read_to_end(&mut self.request);
        if !self.request.windows(4).any(|bytes| bytes == b"\r\n\r\n") {
            let more_may_come = read.is_err_and(|error| error.kind() == ErrorKind::WouldBlock);
            return more_may_come && self.arrived.elapsed() < READ_PATIENCE;
        }
        let _ = (self.stream.set_nonblocking(false))
            .and_then(|()| self.stream.set_write_timeout(Some(WRITE_PATIENCE)))
            .and_then(|()| self.stream.write_all(respond(&self.request, page).as_bytes()));
        false
    }
}

fn respond(request: &[u8], page: &dyn Fn() -> Result<String>) -> String {
    let mut words = request.split(|byte| b" ?".contains(byte));
    let (status, body) = match (words.next(), words.next()) {
        (Some(b"GET"), Some(b"/metrics")) => match page() {
            Ok(page) => ("200 OK", page),
            Err(_) => ("500 Internal Server Error", "see `walguard status`\n".into()),
        },
        (Some(b"GET"), _) => ("404 Not Found", "the metrics are at /metrics\n".into()),
        _ => ("400 Bad Request", "only GET is served\n".into()),
    };
    format!(
        "HTTP/1.1 {status}\r\n\
         Content-Type: text/plain; version=0.0.4; charset=utf-8\r\n\
         Content-Length: {}\r\n\
         Connection: close\r\n\r\n{body}",
        body.len()
    )
}
