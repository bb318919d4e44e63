//! Datagram sockets. The connection manager's service ID resolution (SIDR) finds the QP behind an
//! address, and datagrams wait here while it does.

mod port;

use std::collections::{BTreeMap, VecDeque};
use std::ffi::c_short;
use std::net::{Shutdown, SocketAddr};
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use softverbs_cm::{ConnParam, DatagramPeer, EventKind, Id, PortSpace};
use softverbs_device::{Ah, Device};
use softverbs_os::Errno;
use softverbs_proto::work::{Completion, Status};

use crate::base::Base;
use crate::protocol::DatagramHeader;
use crate::queues::{Done, Queues};
use crate::service::{Notice, Token};
use crate::vectored::{Sink, Source};
use crate::{Error, Result};
use port::{Port, max_payload};

/// How long an answer is trusted. Nothing tells us when another socket takes the address over.
const ROUTE_LIFETIME: Duration = Duration::from_secs(1);
/// Datagrams that may wait for their routes.
const MAX_HELD: usize = 256;

/// What a receiving call found.
#[derive(Clone, Copy, Debug, Default)]
pub struct Received {
    pub copied: usize,
    /// More than was copied, if a datagram did not fit.
    pub len: usize,
    pub source: Option<SocketAddr>,
}

struct Route {
    port: usize,
    ah: Ah,
    peer: DatagramPeer,
    header: DatagramHeader,
    found: Instant,
}

struct Lookup {
    id: Id,
    token: Token,
    destination: SocketAddr,
    held: Vec<Vec<u8>>,
}

struct Arrival {
    port: usize,
    slot: usize,
    source: SocketAddr,
    payload: Range<usize>,
}

pub struct Datagrams {
    ports: Vec<Port>,
    routes: BTreeMap<SocketAddr, Arc<Route>>,
    lookups: Vec<Lookup>,
    last_token: Token,
    /// Datagrams that were held, and now wait for room. Later ones wait for them.
    released: VecDeque<(Arc<Route>, Vec<u8>)>,
    arrivals: VecDeque<Arrival>,
    max_payload: usize,
    pub peer: Option<SocketAddr>,
    has_stopped_reading: bool,
    has_stopped_writing: bool,
}

impl Datagrams {
    pub fn new(base: &Base) -> Result<Box<Self>> {
        let mtu = Device::list()?.iter().map(|device| device.adapter().mtu()).min();
        Ok(Box::new(Self {
            ports: Vec::new(),
            routes: BTreeMap::new(),
            lookups: Vec::new(),
            last_token: base.token,
            released: VecDeque::new(),
            arrivals: VecDeque::new(),
            max_payload: max_payload(mtu.ok_or(Errno::NODEV)?),
            peer: None,
            has_stopped_reading: false,
            has_stopped_writing: false,
        }))
    }

    /// From now on, peers that look the socket up get an answer.
    pub fn bind(base: &mut Base, address: Option<SocketAddr>) -> Result {
        match address {
            Some(address) => base.bind(address)?,
            None if base.id.is_some() => return Ok(()),
            None => {}
        }
        let listening = base.ensure_bound()?.listen(0);
        Ok(listening.inspect_err(|_| base.id = None)?)
    }

    pub fn connect(&mut self, base: &mut Base, address: SocketAddr) -> Result {
        let peer = base.destination(address)?;
        Self::bind(base, None)?;
        self.peer = Some(peer);
        Ok(())
    }

    pub fn shut_down(&mut self, how: Shutdown) -> Result {
        self.peer.ok_or(Error::NotConnected)?;
        self.has_stopped_reading |= how != Shutdown::Write;
        self.has_stopped_writing |= how != Shutdown::Read;
        Ok(())
    }

    pub fn queues(&mut self) -> impl Iterator<Item = &mut Queues> {
        self.ports.iter_mut().map(|port| &mut port.queues)
    }

    /// The index of the port on the adapter of `id`, which is made on first use.
    fn port_for(ports: &mut Vec<Port>, base: &Base, id: &Id) -> Result<usize> {
        let context = id.context()?;
        if let Some(at) = ports.iter().position(|port| Arc::ptr_eq(&port.queues.context, &context))
        {
            return Ok(at);
        }
        ports.push(Port::new(base, id)?);
        Ok(ports.len() - 1)
    }

    pub fn handle_notice(&mut self, base: &mut Base, notice: &Notice) {
        if let Some(request) = &notice.request {
            // A peer that gets no answer is refused when the request is dropped.
            if let Ok(port) = Self::port_for(&mut self.ports, base, request) {
                let qpn = self.ports[port].queues.qp.number();
                let _ = request.accept(&ConnParam { qpn, ..ConnParam::default() }, &[]);
            }
        } else if let Some(at) = self.lookups.iter().position(|it| it.token == notice.token) {
            let Some(outcome) = self.advance(base, at, notice).transpose() else { return };
            let Lookup { destination, held, .. } = self.lookups.swap_remove(at);
            match outcome.map(Arc::new) {
                Ok(route) => {
                    self.released.extend(held.into_iter().map(|bytes| (route.clone(), bytes)));
                    self.routes.retain(|_, route| route.found.elapsed() < ROUTE_LIFETIME);
                    self.routes.insert(destination, route);
                }
                // As with UDP, only a connected socket gets the error.
                Err(error) if self.peer == Some(destination) => base.error = Some(error),
                Err(_) => {}
            }
        }
    }

    /// Takes a look-up a step further, and gives its result if that was the last.
    fn advance(&mut self, base: &Base, at: usize, notice: &Notice) -> Result<Option<Route>> {
        let Lookup { id, destination, .. } = &self.lookups[at];
        notice.failure().map_or(Ok(()), Err)?;
        match (notice.kind, notice.datagram) {
            (EventKind::AddressResolved, _) => id.resolve_route()?,
            (EventKind::RouteResolved, _) => id.connect(&ConnParam::default(), &[])?,
            (EventKind::Established, Some(peer)) => {
                let port = Self::port_for(&mut self.ports, base, id)?;
                let ah = Ah::new(&self.ports[port].queues.pd, &peer.address)?;
                let mut source = base.local_address();
                if source.ip().is_unspecified() {
                    let chosen = id.local_address().and_then(|address| address.ip());
                    source.set_ip(chosen.ok_or(Error::Unreachable)?.ip());
                }
                let header = DatagramHeader { source, destination_port: destination.port() };
                return Ok(Some(Route { port, ah, peer, header, found: Instant::now() }));
            }
            _ => {}
        }
        Ok(None)
    }

    /// Takes completions and sends what was released. True if anything happened.
    pub fn progress(&mut self, base: &mut Base) -> bool {
        let mut changed = false;
        for port in 0..self.ports.len() {
            while let Some(done) = self.ports[port].queues.poll() {
                changed = true;
                match done {
                    Done::Send => self.ports[port].complete_oldest(),
                    Done::Receive { slot, completion } => self.admit(base, port, slot, &completion),
                }
            }
        }
        while let Some((route, bytes)) =
            self.released.pop_front_if(|(route, _)| self.ports[route.port].has_room())
        {
            changed = true;
            if let Err(error) = self.transmit(&route, &mut Source::new(&[&bytes])) {
                base.error = Some(error);
            }
        }
        changed
    }

    fn admit(&mut self, base: &Base, port: usize, slot: usize, completion: &Completion) {
        let is_wanted = |header: &DatagramHeader| {
            header.destination_port == base.local_address().port()
                && self.peer.is_none_or(|peer| peer == header.source)
        };
        match self.ports[port].open(slot, completion).filter(|(header, _)| is_wanted(header)) {
            Some((DatagramHeader { source, .. }, payload)) => {
                // Another socket has the address now, and replies must not go to the old one.
                if self.routes.get(&source).is_some_and(|it| it.peer.qpn != completion.src_qpn) {
                    self.routes.remove(&source);
                }
                self.arrivals.push_back(Arrival { port, slot, source, payload });
            }
            // A failed QP flushes each receive at once, so posting it again would never end.
            None if completion.status == Status::Flushed => {}
            None => self.ports[port].post_receive(slot),
        }
    }

    fn transmit(&mut self, route: &Route, source: &mut Source<'_>) -> Result {
        self.ports[route.port].send((&route.ah, &route.peer), &route.header, source)
    }

    /// Whether something is due that has to wait for a completion.
    pub fn is_behind(&self) -> bool {
        !self.released.is_empty()
    }

    pub fn is_flushed(&self) -> bool {
        self.lookups.is_empty() && !self.is_behind() && self.ports.iter().all(Port::is_flushed)
    }

    fn is_writable(&self) -> bool {
        let held: usize = self.lookups.iter().map(|lookup| lookup.held.len()).sum();
        held < MAX_HELD && !self.is_behind() && self.ports.iter().all(Port::has_room)
    }

    pub fn readiness(&self) -> c_short {
        let is_readable = !self.arrivals.is_empty() || self.has_stopped_reading;
        let events = |holds, events| if holds { events } else { 0 };
        events(is_readable, libc::POLLIN) | events(self.is_writable(), libc::POLLOUT)
    }

    pub fn send(
        &mut self,
        base: &mut Base,
        source: &mut Source<'_>,
        to: Option<SocketAddr>,
    ) -> Result {
        let to = to.map(|address| base.destination(address)).transpose()?;
        let destination = to.or(self.peer).ok_or(Error::NoDestination)?;
        base.take_error()?;
        if self.has_stopped_writing {
            return Err(Error::BrokenPipe);
        } else if source.left() > self.max_payload {
            return Err(Error::TooLong);
        } else if !self.is_writable() {
            return Err(Error::WouldBlock);
        }
        let known = self.routes.get(&destination).filter(|it| it.found.elapsed() < ROUTE_LIFETIME);
        if let Some(route) = known.cloned() {
            return self.transmit(&route, source);
        }
        let at = match self.lookups.iter().position(|it| it.destination == destination) {
            Some(at) => at,
            None => self.look_up(base, destination)?,
        };
        let pieces: Vec<_> = std::iter::from_fn(|| source.take(usize::MAX)).collect();
        self.lookups[at].held.push(pieces.concat());
        Ok(())
    }

    fn look_up(&mut self, base: &mut Base, destination: SocketAddr) -> Result<usize> {
        Self::bind(base, None)?;
        self.last_token = self.last_token.next_part();
        let id = base.service.new_id(PortSpace::Udp, self.last_token)?;
        let ip = base.local_address().ip();
        let source = (!ip.is_unspecified()).then(|| SocketAddr::new(ip, 0).into());
        id.resolve_address(source, destination.into())?;
        self.lookups.push(Lookup { id, token: self.last_token, destination, held: Vec::new() });
        Ok(self.lookups.len() - 1)
    }

    pub fn receive(
        &mut self,
        base: &mut Base,
        sink: &mut Sink<'_, '_>,
        peek: bool,
    ) -> Result<Received> {
        base.take_error()?;
        let Some(Arrival { port, slot, source, payload }) = self.arrivals.front() else {
            return self.has_stopped_reading.then(Received::default).ok_or(Error::WouldBlock);
        };
        let (port, source) = (&self.ports[*port], Some(base.family.present(*source)));
        let (len, copied) = (payload.len(), sink.copy_from(&port.incoming, payload.clone()));
        if !peek {
            port.post_receive(*slot);
            self.arrivals.pop_front();
        }
        Ok(Received { copied, len, source })
    }
}
