//! The metrics endpoint. The supervisor owns the listener, which therefore outlives each worker.

mod host;
mod page;

use std::collections::VecDeque;
use std::io;
use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use std::time::Duration;

use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Response, header};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::task::JoinHandle;

use crate::error::{Cannot, Result};
pub use host::of_host;
pub use page::render;

/// Beyond this the oldest is dropped, so that clients cannot use up the worker's descriptors.
const MAX_CLIENTS: usize = 64;

pub fn listen(address: SocketAddr) -> Result<TcpListener> {
    let listener = TcpListener::bind(address);
    listener
        .and_then(|listener| listener.set_nonblocking(true).map(|()| listener))
        .cannot(format_args!("serve metrics at {address} (it needs a port of its own)"))
}

/// Serves every client on this thread. Returns only if it cannot begin.
pub fn serve(
    listener: TcpListener,
    page: impl Fn() -> Result<String> + Send + Sync + 'static,
) -> io::Result<()> {
    let page = Arc::new(page);
    let service = service_fn(move |request| {
        let (status, body) = match (request.uri().path() == "/metrics").then(&*page) {
            Some(Ok(page)) => (200, page),
            Some(Err(_)) => (500, "see `walguard status`\n".into()),
            None => (404, "the metrics are at /metrics\n".into()),
        };
        let response = Response::builder().status(status);
        std::future::ready(response.header(header::CONTENT_TYPE, page::CONTENT_TYPE).body(body))
    });
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).keep_alive(false).half_close(true).max_buf_size(16 << 10);
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let listener = tokio::net::TcpListener::from_std(listener)?;
        let mut clients = VecDeque::<JoinHandle<_>>::new();
        loop {
            let Ok((stream, _)) = listener.accept().await else {
                // Out of descriptors, most likely.
                tokio::time::sleep(Duration::from_millis(50)).await;
                continue;
            };
            clients.retain(|client| !client.is_finished());
            if clients.len() == MAX_CLIENTS {
                clients.pop_front().inspect(|oldest| oldest.abort());
            }
            clients.push_back(tokio::spawn(
                http.serve_connection(TokioIo::new(stream), service.clone()),
            ));
        }
    })
}
