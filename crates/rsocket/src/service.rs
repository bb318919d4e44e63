//! The thread that does for sockets what the kernel would: it makes connections, answers look-ups,
//! gives back receives and wakes sleepers. It runs only when an event arrives.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock, Weak};
use std::time::{Duration, Instant};

use softverbs_cm::{self as cm, DatagramPeer, EventKind, Id, PortSpace};
use softverbs_device::{Channel, Context};
use softverbs_os::Errno;
use softverbs_os::fork::{self, ProcessLocal};
use softverbs_os::poller::Poller;
use softverbs_os::sync::Lock;
use softverbs_os::thread::{self, Backoff};

use crate::{Error, Result};

/// How long the process's exit waits for data to reach peers. Their programs need not read it.
const EXIT_PATIENCE: Duration = Duration::from_secs(2);

static SERVICE: ProcessLocal<OnceLock<Service>> = ProcessLocal::new();

/// Names a client in events. The low bits tell its ids apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Token(pub usize);

impl Token {
    const PART: usize = (1 << 24) - 1;

    pub fn unique() -> Self {
        // Zero is the token of a request that no socket has taken yet.
        static NEXT: AtomicUsize = AtomicUsize::new(Token::PART + 1);
        Self(NEXT.fetch_add(Self::PART + 1, Ordering::Relaxed))
    }

    /// Another for the same client. They repeat only after millions.
    pub fn next_part(self) -> Self {
        Self(self.client().0 | ((self.0 & Self::PART) % Self::PART + 1))
    }

    fn client(self) -> Self {
        Self(self.0 & !Self::PART)
    }
}

/// An event of the connection manager that has been acknowledged, so that its id may be dropped.
pub struct Notice {
    pub kind: EventKind,
    pub token: Token,
    pub status: i32,
    pub private_data: Vec<u8>,
    pub datagram: Option<DatagramPeer>,
    pub request: Option<Id>,
}

impl Notice {
    fn new(mut event: cm::Event) -> Self {
        Self {
            kind: event.kind,
            token: Token(event.token),
            status: event.status,
            private_data: std::mem::take(&mut event.private_data),
            datagram: event.datagram,
            request: event.request.take(),
        }
    }

    /// Why the peer was not reached, if that is what this says.
    pub fn failure(&self) -> Option<Error> {
        match self.kind {
            EventKind::AddressError | EventKind::RouteError => Some(Error::Unreachable),
            EventKind::Rejected => Some(Error::Refused),
            // A positive status comes from the peer's side, and a negative one from ours.
            EventKind::Unreachable if self.status > 0 => Some(Error::Refused),
            EventKind::Unreachable => Some(Error::TimedOut),
            EventKind::ConnectError | EventKind::Disconnected => Some(Error::Reset),
            EventKind::DeviceRemoval => Some(Errno::NODEV.into()),
            _ => None,
        }
    }
}

pub trait Client: Send + Sync {
    fn handle_notice(&self, notice: Notice);
    /// One of its CQs has an event, and so is no longer armed.
    fn handle_completions(&self);
    /// Takes a step towards the process's exit, without blocking, and says whether it is ready.
    fn prepare_to_exit(&self) -> bool;
}

pub struct Service {
    poller: Poller,
    events: cm::Channel,
    /// A completion channel for each adapter in use.
    channels: Lock<Vec<(Arc<Context>, Arc<Channel>)>>,
    clients: Lock<BTreeMap<Token, Weak<dyn Client>>>,
    is_running: Lock<bool>,
}

impl Service {
    /// This process's, which starts on first use and is never stopped.
    pub fn get() -> Result<&'static Self> {
        let cell = SERVICE.get_or_init(OnceLock::new);
        let service = match cell.get() {
            Some(service) => service,
            None => Self::new().map(|service| cell.get_or_init(|| service))?,
        };
        let mut is_running = service.is_running.lock();
        if !*is_running {
            thread::spawn("softverbs-rs", || service.run())
                .map_err(|error| Errno::from_io_error(&error).unwrap_or(Errno::AGAIN))?;
            *is_running = true;
        }
        Ok(service)
    }

    fn new() -> Result<Self> {
        let (poller, events) = (Poller::new()?, cm::Channel::new()?);
        poller.watch(events.fd(), 0)?;
        let (channels, clients, is_running) = Default::default();
        Ok(Self { poller, events, channels, clients, is_running })
    }

    pub fn register(&self, token: Token, client: Weak<dyn Client>) {
        self.clients.lock().insert(token, client);
    }

    pub fn forget(&self, token: Token) {
        self.clients.lock().remove(&token);
    }

    pub fn new_id(&self, space: PortSpace, token: Token) -> Result<Id> {
        let id = Id::new(&self.events, space)?;
        id.set_token(token.0);
        Ok(id)
    }

    pub fn completion_channel(&self, context: &Arc<Context>) -> Result<Arc<Channel>> {
        let mut channels = self.channels.lock();
        if let Some((_, channel)) = channels.iter().find(|(known, _)| Arc::ptr_eq(known, context)) {
            return Ok(channel.clone());
        }
        let channel = Arc::new(Channel::new(context)?);
        rustix::io::ioctl_fionbio(channel.fd(), true)?;
        self.poller.watch(channel.fd(), 0)?;
        channels.push((context.clone(), channel.clone()));
        // The adapter is open by now, so this runs before its handler does.
        static HOOKED: AtomicBool = AtomicBool::new(false);
        if !HOOKED.swap(true, Ordering::Relaxed) {
            fork::at_exit(flush_at_exit);
        }
        Ok(channel)
    }

    fn run(&self) {
        loop {
            self.poller.wait(None, |_| {});
            while self.dispatch() {}
        }
    }

    /// Hands out an event of each channel, and says whether there was any.
    fn dispatch(&self) -> bool {
        let notice = self.events.try_next_event().map(Notice::new);
        let mut found = notice.is_some();
        if let Some(notice) = notice
            && let Some(client) = self.client(notice.token)
        {
            client.handle_notice(notice);
        }
        for index in 0.. {
            let event = self.channels.lock().get(index).map(|(_, channel)| channel.next_event());
            let Some(event) = event else { break };
            found |= event.is_ok();
            if let Some(client) = event.ok().and_then(|token| self.client(Token(token))) {
                client.handle_completions();
            }
        }
        found
    }

    fn client(&self, token: Token) -> Option<Arc<dyn Client>> {
        self.clients.lock().get(&token.client())?.upgrade()
    }
}

extern "C" fn flush_at_exit() {
    let Some(service) = SERVICE.get_or_init(OnceLock::new).get() else { return };
    let (start, mut backoff) = (Instant::now(), Backoff::default());
    // A signal handler may have called `exit` on top of any lock, so none is waited for.
    let is_ready = || {
        let Some(clients) = service.clients.try_lock() else { return false };
        let live: Vec<_> = clients.values().filter_map(Weak::upgrade).collect();
        drop(clients);
        live.iter().filter(|client| !client.prepare_to_exit()).count() == 0
    };
    while !is_ready() && start.elapsed() < EXIT_PATIENCE {
        backoff.pause();
    }
}
