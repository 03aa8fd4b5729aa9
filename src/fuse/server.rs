//! Starting and ending the threads that serve requests.
//!
//! A fuser session has a fixed number of threads, so each thread here has a session to itself.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;

use fuser::{INodeNo, Session};

use super::adapter::Adapter;
use super::dispatcher::Dispatcher;
use super::replay::Unanswered;
use super::{Meter, Panics, Terms, Threads};
use crate::backing::NodeId;
use crate::sys::{self, device, sched};
use crate::volume::Volume;

/// The shortest there is, so that on a busy machine a commit does not wait out another's slice.
const SLICE: Duration = Duration::from_micros(100);

pub struct ServerOptions {
    pub terms: Terms,
    /// The requests that the last worker left unanswered come first.
    pub resend: bool,
    /// The same, where the kernel cannot send them again.
    pub unanswered: Vec<Unanswered>,
    pub may_pin: bool,
}

enum Notice {
    AllBusy,
    Ended(io::Result<()>),
}

pub struct Server {
    first: Session<Adapter>,
    starter: Starter,
    notices: Receiver<Notice>,
    unanswered: Vec<Unanswered>,
}

struct Starter {
    device: OwnedFd,
    adapter: Adapter,
    dispatcher: Arc<Dispatcher>,
    notify: Sender<Notice>,
}

impl Server {
    pub fn new(
        device: OwnedFd,
        options: ServerOptions,
        volume: Arc<Volume>,
        meter: Arc<Meter>,
        panics: Panics,
    ) -> io::Result<Self> {
        sys::map_large_allocations();
        let ServerOptions { terms, resend, unanswered, may_pin } = options;
        let (notify, notices) = mpsc::channel();
        let ask = notify.clone();
        let grow = Box::new(move || drop(ask.send(Notice::AllBusy)));
        let dispatcher = Arc::new(Dispatcher::new(&device, may_pin, grow)?);
        let adapter = Adapter {
            volume,
            gate: Arc::default(),
            meter,
            dispatcher: Some(dispatcher.clone()),
            panics: Arc::new(panics),
            terms,
        };
        let first = adapter.terms.join(&device, adapter.clone())?;
        if resend {
            device::resend(&device)?;
        }
        Ok(Self {
            first,
            starter: Starter { device, adapter, dispatcher, notify },
            notices,
            unanswered,
        })
    }

    /// Makes the kernel forget a node's attributes, but not its data, so that it takes no lock.
    pub fn invalidator(&self) -> impl Fn(NodeId) + Send + Sync + use<> {
        let notifier = self.first.notifier();
        move |node| drop(notifier.inval_inode(INodeNo(node), -1, 0))
    }

    pub fn thread_counter(&self) -> impl Fn() -> Threads + Send + Sync + use<> {
        let dispatcher = self.starter.dispatcher.clone();
        move || dispatcher.threads()
    }

    /// Tells whether requests get on. It is meant to be asked about once a second.
    pub fn pulse(&self) -> impl Fn() -> bool + Send + use<> {
        let dispatcher = self.starter.dispatcher.clone();
        move || dispatcher.makes_progress()
    }

    /// Serves until the filesystem is unmounted.
    pub fn run(self) -> io::Result<()> {
        // Only the request threads start from here on. A sandbox may refuse, which costs only speed.
        let _ = sched::ask_for_slice(SLICE);
        let Self { first, starter, notices, unanswered } = self;
        let Starter { device, adapter, .. } = &starter;
        starter.start(first)?;
        let dispatcher = starter.dispatcher.clone();
        let _ =
            std::thread::Builder::new().name("affinity".into()).spawn(move || dispatcher.watch());
        unanswered.into_iter().try_for_each(|request| starter.replay(request))?;
        let mut running = 1;
        while running > 0
            && let Ok(notice) = notices.recv()
        {
            match notice {
                Notice::AllBusy => {
                    match adapter
                        .terms
                        .join(device, adapter.clone())
                        .and_then(|it| starter.start(it))
                    {
                        Ok(()) => running += 1,
                        Err(error) => starter.dispatcher.note_not_started(&error),
                    }
                }
                Notice::Ended(result) => running -= result.map(|()| 1)?,
            }
        }
        Ok(())
    }
}

impl Starter {
    fn replay(&self, request: Unanswered) -> io::Result<()> {
        let (adapter, device) =
            (Adapter { dispatcher: None, ..self.adapter.clone() }, self.device.try_clone()?);
        let serve = move || {
            if let Err(error) = request.serve(adapter, &device) {
                log::error!("cannot answer a request that the last worker left: {error}");
            }
        };
        std::thread::Builder::new().name("replay".into()).spawn(serve).map(drop)
    }

    fn start(&self, session: Session<Adapter>) -> io::Result<()> {
        let (dispatcher, notify) = (self.dispatcher.clone(), self.notify.clone());
        let serve = move || drop(notify.send(Notice::Ended(dispatcher.attend(|| session.run()))));
        std::thread::Builder::new().name("session".into()).spawn(serve).map(drop)
    }
}
