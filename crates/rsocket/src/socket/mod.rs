//! Sockets as programs see them.

mod listener;
mod state;

use std::ffi::c_short;
use std::net::{Shutdown, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use softverbs_cm::PortSpace;
use softverbs_device::Mr;
use softverbs_os::sync::Lock;
use softverbs_os::{Errno, cancellation};
use softverbs_proto::region::Access;

use crate::base::Base;
use crate::datagram::Datagrams;
use crate::protocol::Hello;
use crate::service::{Client, Notice, Service};
use crate::stream::Stream;
use crate::stream::connection::Region;
use crate::vectored::{ReceiveFlags, Sink, Source};
use crate::wait::{Sleeper, Wait};
use crate::{Error, Family, Options, Received, Result};
use listener::{Accept, Listener};
use state::{Kind, State};

/// How long closing waits for data to reach the peer's adapter, unless `SO_LINGER` says. The peer's
/// program need not read it.
const LINGER: Duration = Duration::from_secs(5);
/// How long accepting waits for the handshake's last message, so that the socket starts writable.
const HANDSHAKE: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Style {
    Stream,
    Datagram,
}

/// Any number of threads may call it at once. None holds its lock while it waits.
pub struct Socket {
    state: Lock<State<Self>>,
    style: Style,
    nonblocking: AtomicBool,
}

impl Socket {
    pub fn new(family: Family, style: Style) -> Result<Arc<Self>> {
        let space = if style == Style::Stream { PortSpace::Tcp } else { PortSpace::Udp };
        cancellation::postponed(|| {
            let base = Base::new(Service::get()?, family, space);
            let kind = match style {
                Style::Stream => Kind::Stream(Stream::Idle),
                Style::Datagram => Kind::Datagrams(Datagrams::new(&base)?),
            };
            Ok(Self::register(State::new(base, kind), style))
        })
    }

    fn register(state: State<Self>, style: Style) -> Arc<Self> {
        let (service, token) = (state.base.service, state.base.token);
        let socket = Arc::new(Self { state: Lock::new(state), style, nonblocking: false.into() });
        service.register(token, Arc::<Self>::downgrade(&socket));
        socket
    }

    fn visit<T>(&self, call: impl FnOnce(&mut State<Self>) -> T) -> T {
        self.state.lock().visit(None, call)
    }

    /// Repeats `call` for as long as it would block and time is left.
    fn retry<T>(
        &self,
        timeout: Option<Duration>,
        mut call: impl FnMut(&mut State<Self>) -> Result<T>,
    ) -> Result<T> {
        Wait::for_one(timeout).until(|sleeper| self.state.lock().visit(sleeper, &mut call))
    }

    fn timeout(&self, dont_wait: bool, pick: fn(&Options) -> Option<Duration>) -> Option<Duration> {
        if dont_wait || self.is_nonblocking() {
            Some(Duration::ZERO)
        } else {
            pick(&self.state.lock().base.options)
        }
    }

    /// The events of `poll`, and a count that differs whenever they may have.
    pub(crate) fn readiness(&self, sleeper: Option<&Arc<Sleeper>>) -> (c_short, u64) {
        self.state.lock().visit(sleeper, |state| (state.readiness(), state.changes))
    }

    pub fn bind(&self, address: SocketAddr) -> Result {
        let base = &mut self.state.lock().base;
        match self.style {
            Style::Stream => base.bind(address),
            Style::Datagram => Datagrams::bind(base, Some(address)),
        }
    }

    pub fn listen(&self, backlog: usize) -> Result {
        self.visit(|State { kind, base, .. }| {
            if let Kind::Stream(Stream::Idle) = kind {
                base.ensure_bound()?.listen(0)?;
                *kind = Kind::Listener(Listener::new());
            }
            match kind {
                Kind::Listener(listener) => listener.set_backlog(base, backlog),
                Kind::Datagrams(_) => return Err(Error::Unsupported),
                _ => return Err(Error::Invalid("a connected socket cannot listen")),
            }
            Ok(())
        })
    }

    /// The next connection, which blocks whether or not this socket does.
    pub fn accept(&self) -> Result<Arc<Self>> {
        let timeout = self.timeout(false, |options| options.receive_timeout);
        let socket = self.retry(timeout, |State { kind, base, .. }| match kind {
            Kind::Listener(listener) => {
                base.take_error()?;
                listener.pop(base).ok_or(Error::WouldBlock)
            }
            Kind::Stream(_) => Err(Error::Invalid("the socket is not listening")),
            Kind::Datagrams(_) => Err(Error::Unsupported),
            Kind::Closed => Err(Error::Closed),
        })?;
        socket.wait_until(HANDSHAKE, |kind| !kind.connection().is_ok_and(|it| it.is_handshaking()));
        Ok(socket)
    }

    /// Waits for `is_done`, for no longer than `limit`, whatever signals arrive.
    fn wait_until(&self, limit: Duration, is_done: fn(&mut Kind<Self>) -> bool) {
        let start = Instant::now();
        let check = |state: &mut State<Self>| {
            is_done(&mut state.kind).then_some(()).ok_or(Error::WouldBlock)
        };
        while self.retry(Some(limit.saturating_sub(start.elapsed())), check)
            == Err(Error::System(Errno::INTR))
        {}
    }

    pub fn connect(&self, address: SocketAddr) -> Result {
        let timeout = self.timeout(false, |options| options.send_timeout);
        let begun = self.visit(|State { kind, base, .. }| match kind {
            Kind::Stream(stream) => stream.connect(base, address),
            Kind::Datagrams(datagrams) => datagrams.connect(base, address),
            Kind::Listener(_) => Err(Error::AlreadyConnected),
            Kind::Closed => Err(Error::Closed),
        });
        match (begun, timeout) {
            _ if self.style == Style::Datagram => return begun,
            (Ok(()), Some(Duration::ZERO)) => return Err(Error::InProgress),
            (Err(_), Some(Duration::ZERO)) => return begun,
            // A signal interrupted the earlier call.
            (Err(Error::AlreadyConnecting), _) => {}
            _ => begun?,
        }
        let outcome = self.retry(timeout, |State { kind, base, .. }| match kind.connection() {
            Err(Error::NotConnected) => base.take_error().and(Err(Error::Refused)),
            other => other.map(drop),
        });
        if outcome == Err(Error::WouldBlock) { Err(Error::InProgress) } else { outcome }
    }

    /// Makes a datagram socket forget its peer.
    pub fn disconnect(&self) -> Result {
        let Kind::Datagrams(datagrams) = &mut self.state.lock().kind else {
            return Err(Error::WrongFamily);
        };
        datagrams.peer = None;
        Ok(())
    }

    pub fn shut_down(&self, how: Shutdown) -> Result {
        self.visit(|state| {
            match &mut state.kind {
                Kind::Stream(Stream::Connected(connection)) => connection.shut_down(how),
                Kind::Datagrams(datagrams) => datagrams.shut_down(how)?,
                Kind::Listener(_) if how == Shutdown::Write => {}
                // This is how a program ends another thread's `accept`.
                Kind::Listener(_) => {
                    (state.kind, state.base.id) = (Kind::Stream(Stream::Idle), None)
                }
                Kind::Stream(_) => return Err(Error::NotConnected),
                Kind::Closed => return Err(Error::Closed),
            }
            state.announce_change();
            Ok(())
        })
    }

    /// Returns once what was sent is in the peer's memory. Calls in other threads then fail.
    pub fn close(&self) {
        let linger = self.options().linger.unwrap_or(LINGER);
        if !linger.is_zero() {
            let _ = self.visit(|state| {
                state.kind.connection().map(|connection| connection.shut_down(Shutdown::Write))
            });
            self.wait_until(linger, |kind| kind.is_flushed());
        }
        self.visit(|state| {
            (state.kind, state.base.id) = (Kind::Closed, None);
            state.announce_change();
        });
    }

    pub fn local_address(&self) -> SocketAddr {
        let base = &self.state.lock().base;
        base.family.present(base.local_address())
    }

    pub fn peer_address(&self) -> Result<SocketAddr> {
        self.state.lock().peer_address().ok_or(Error::NotConnected)
    }

    pub fn family(&self) -> Family {
        self.state.lock().base.family
    }

    pub fn style(&self) -> Style {
        self.style
    }

    pub fn is_listening(&self) -> bool {
        matches!(self.state.lock().kind, Kind::Listener(_))
    }

    /// Whether the queues of a stream have their final sizes.
    pub fn has_final_queues(&self) -> bool {
        matches!(&self.state.lock().kind, Kind::Stream(stream) if !matches!(stream, Stream::Idle))
    }

    pub fn take_error(&self) -> Option<Error> {
        self.visit(|state| state.base.error.take())
    }

    pub fn options(&self) -> Options {
        self.state.lock().base.options
    }

    pub fn configure<T>(&self, change: impl FnOnce(&mut Options) -> T) -> T {
        change(&mut self.state.lock().base.options)
    }

    pub fn is_nonblocking(&self) -> bool {
        self.nonblocking.load(Ordering::Relaxed)
    }

    pub fn set_nonblocking(&self, nonblocking: bool) {
        self.nonblocking.store(nonblocking, Ordering::Relaxed);
    }

    /// A stream ignores `to`. Failing after some bytes have gone gives their count instead.
    pub fn send(&self, parts: &[&[u8]], to: Option<SocketAddr>, dont_wait: bool) -> Result<usize> {
        self.transmit(parts, dont_wait, |state, source| match &mut state.kind {
            Kind::Datagrams(datagrams) => datagrams.send(&mut state.base, source, to),
            _ => send_to_stream(state, source, None),
        })
    }

    /// Writes to the memory that the peer mapped at `offset`, in order with the stream.
    pub fn write_mapped(&self, bytes: &[u8], offset: u64, dont_wait: bool) -> Result<usize> {
        offset.checked_add(bytes.len() as u64).ok_or(Error::Invalid("the offset is too large"))?;
        self.transmit(&[bytes], dont_wait, |state, source| {
            send_to_stream(state, source, Some(offset))
        })
    }

    fn transmit(
        &self,
        parts: &[&[u8]],
        dont_wait: bool,
        step: impl Fn(&mut State<Self>, &mut Source<'_>) -> Result,
    ) -> Result<usize> {
        let mut source = Source::new(parts);
        let timeout = self.timeout(dont_wait, |options| options.send_timeout);
        match self.retry(timeout, |state| step(state, &mut source)) {
            Err(error) if source.done() == 0 => Err(error),
            _ => Ok(source.done()),
        }
    }

    pub fn receive(&self, parts: &mut [&mut [u8]], flags: ReceiveFlags) -> Result<Received> {
        let mut sink = Sink::new(parts);
        let timeout = self.timeout(flags.dont_wait, |options| options.receive_timeout);
        let outcome = self.retry(timeout, |State { kind, base, .. }| {
            if let Kind::Datagrams(datagrams) = kind {
                return datagrams.receive(base, &mut sink, flags.peek).map(Some);
            }
            let outcome = kind.connection().and_then(|it| it.receive(&mut sink, flags));
            // Data that arrived before a failure is delivered first.
            if sink.done() == 0 {
                base.take_error()?;
            }
            outcome.map(|()| None)
        });
        match outcome {
            Ok(Some(datagram)) => Ok(datagram),
            Err(error) if sink.done() == 0 => Err(error),
            _ => Ok(Received { copied: sink.done(), len: sink.done(), source: None }),
        }
    }

    /// Registers `len` bytes at `address`. With an offset, the peer may write them there.
    ///
    /// # Safety
    /// With an offset, those bytes may change at any time until they are unmapped or the socket is
    /// closed.
    #[allow(unsafe_code)]
    pub unsafe fn map(&self, address: u64, len: u64, offset: Option<u64>) -> Result {
        let access = offset.map_or(Access::empty(), |_| Access::LOCAL_WRITE | Access::REMOTE_WRITE);
        self.visit(|state| {
            let connection = state.kind.connection()?;
            // SAFETY: the caller's promise. No request of ours reads the region.
            let mr = unsafe { Mr::new(&connection.queues().pd, address, len, address, access) }?;
            connection.map(Region { mr, address, len, offset })
        })
    }

    pub fn unmap(&self, address: u64, len: u64) -> Result {
        self.visit(|state| state.kind.connection()?.unmap(address, len))
    }
}

impl Accept for Socket {
    /// The socket is registered before the answer can cause an event.
    fn answer(base: Base, peer: Hello) -> Result<Arc<Self>> {
        let socket = Self::register(State::new(base, Kind::Closed), Style::Stream);
        let mut state = socket.state.lock();
        state.kind = Kind::Stream(Stream::accept(&state.base, peer)?);
        drop(state);
        Ok(socket)
    }
}

impl Client for Socket {
    fn handle_notice(&self, notice: Notice) {
        self.state.lock().handle_notice(notice);
    }

    fn handle_completions(&self) {
        self.state.lock().handle_completions();
    }

    fn prepare_to_exit(&self) -> bool {
        let Some(mut state) = self.state.try_lock() else { return false };
        state.visit(None, |state| {
            if let Ok(connection) = state.kind.connection() {
                connection.announce_exit();
            }
            state.kind.is_flushed()
        })
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        let base = &self.state.lock().base;
        base.service.forget(base.token);
    }
}

fn send_to_stream(
    state: &mut State<Socket>,
    source: &mut Source<'_>,
    offset: Option<u64>,
) -> Result {
    // After some bytes, the call returns their count, and the error is for the next.
    if source.done() == 0 {
        state.base.take_error()?;
    }
    state.kind.connection()?.send(source, offset)
}
