//! The worker's end of the control socket. Each client has a thread, and can harm only itself.

use std::collections::VecDeque;
use std::io::{BufRead, BufReader, BufWriter, Read, Write};
use std::net::Shutdown;
use std::os::fd::AsFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::{Arc, Weak};
use std::time::Duration;

use super::link::Report;
use super::orders;
use super::protocol::{MAX_REQUEST_BYTES, Request, VERSION};
use super::service::Service;
use crate::admin::Answer;
use crate::error::{Cannot, Error, Result, fail};
use crate::sys::peer::Peer;
use crate::sys::{Stat, creds};

/// With more clients than this that have yet to say what they want, the oldest is dropped.
const MAX_SILENT: usize = 64;
const PATIENCE: Duration = Duration::from_secs(10);

pub fn serve(listener: &UnixListener, service: &Arc<Service>) {
    let mut silent: VecDeque<Weak<UnixStream>> = VecDeque::new();
    for stream in listener.incoming() {
        let Ok(stream) = stream.map(Arc::new) else {
            // Out of descriptors, most likely.
            std::thread::sleep(Duration::from_millis(50));
            continue;
        };
        let peer = stream
            .set_write_timeout(Some(PATIENCE))
            .cannot("use the socket")
            .and_then(|()| admit(&stream, service));
        let uid = match peer {
            Ok(uid) => uid,
            Err(error) => {
                let _ = answering(&stream, |answer| answer.finish(Err::<(), _>(error)));
                continue;
            }
        };
        silent.retain(|stream| stream.strong_count() > 0);
        if silent.len() >= MAX_SILENT
            && let Some(oldest) = silent.pop_front().and_then(|stream| stream.upgrade())
        {
            // Harmless to one that has been heard, and is being answered.
            let _ = oldest.shutdown(Shutdown::Read);
        }
        silent.push_back(Arc::downgrade(&stream));
        let (service, own) = (service.clone(), stream.clone());
        let started = super::spawn("client", move || {
            drop(answering(&own, |answer| handle(&own, uid, &service, answer)))
        });
        if let Err(error) = started.cannot("start a thread in the guard") {
            let _ = answering(&stream, |answer| answer.finish(Err::<(), _>(error)));
        }
    }
}

/// The peer's uid, if it is root, DIR's owner or the user that mounted.
fn admit(stream: &UnixStream, service: &Service) -> Result<u32> {
    let uid = Peer::of(stream).cannot("tell who is asking")?.uid;
    let owner = Stat::of(&service.volume.backing.root).cannot("tell who owns the directory")?.uid;
    if ![0, owner, creds::me().uid].contains(&uid) {
        fail!(
            "permission denied: only root and the directory's owner (uid {owner}) may use its guard"
        );
    }
    Ok(uid)
}

fn answering(stream: &UnixStream, write: impl FnOnce(&mut Answer<'_>) -> Result<()>) -> Result<()> {
    let mut out = BufWriter::new(stream);
    write(&mut Answer(&mut |line| out.write_all(line).and_then(|()| out.write_all(b"\n"))))?;
    out.flush().cannot("answer")
}

fn handle(
    stream: &UnixStream,
    uid: u32,
    service: &Arc<Service>,
    answer: &mut Answer<'_>,
) -> Result<()> {
    let refusal = match read_request(stream) {
        Ok(Request::Version) => return answer.finish(Ok(VERSION)),
        Ok(Request::Status) => return answer.finish(service.status()),
        Ok(Request::Reload) => return answer.finish(service.reload()),
        Ok(Request::Guard(command)) => return command.run(&service.volume, uid, answer),
        // DIR's owner must not choose what root runs.
        Ok(_) if uid != 0 && uid != creds::me().uid => {
            Error::Failed("only root may upgrade or adopt this guard".into())
        }
        Ok(Request::Adopt) => match orders::accept_adoption(service, stream) {
            Ok(()) => return Ok(()),
            Err(error) => error,
        },
        Ok(Request::Upgrade(binary)) => {
            let why = "the supervisor has died; start the guard's unit or run its `walguard mount` again, which upgrades it too";
            match service.uplink.current().send(&Report::Upgrade(binary), &[stream.as_fd()]) {
                Ok(()) => return Ok(()),
                Err(_) => Error::Failed(why.into()),
            }
        }
        Err(error) => error,
    };
    answer.finish(Err::<(), _>(refusal))
}

fn read_request(stream: &UnixStream) -> Result<Request> {
    stream.set_read_timeout(Some(PATIENCE)).cannot("use the socket")?;
    let mut line = Vec::new();
    BufReader::new(stream.take(MAX_REQUEST_BYTES as u64 + 1))
        .read_until(b'\n', &mut line)
        .cannot("read the request")?;
    if line.len() > MAX_REQUEST_BYTES {
        return Err(Error::Invalid(
            "a request is limited to 1 MiB; use a glob in place of many names".into(),
        ));
    }
    serde_json::from_slice(&line).map_err(|_| {
        Error::Invalid(format!(
            "the guard does not understand this request; use walguard {VERSION}, as it does"
        ))
    })
}
