//! Frames packets back to back, so that a run of them leaves in one system call.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use softverbs_os::Errno;
use softverbs_os::fabric::BLOCK_BITS;
use softverbs_os::sync::BriefGuard;
use softverbs_os::udp::{Marks, Socket};
use softverbs_proto::ids::{Gid, Qpn};
use softverbs_wire::packet::{Envelope, Headers, UDP_PORT};

use super::Wire;
use super::unsent::Run;
use crate::node::{Node, polling};
use crate::seam::wire::Datagrams;

/// Source ports, chosen by the process that a packet goes to. The receiving kernel may join packets
/// from one port, and then gives them all to the process that the first is for. The first
/// port is for QP1.
pub const FLOWS: usize = 17;
/// What one call takes, on every kernel that segments.
const MOST_BYTES: usize = 65_000;
const MOST_PACKETS: u16 = 64;

/// Where packets go.
#[derive(Clone, Copy)]
pub struct Destination {
    pub host: Gid,
    pub qpn: Qpn,
    pub marks: Marks,
}

/// Allocated on first use.
#[derive(Default)]
#[repr(align(128))]
pub struct Buffer(Vec<u8>);

/// Dropping it sends what it holds. A packet that the kernel does not take is lost.
pub struct Outbox<'a> {
    node: &'a Node,
    wire: &'a Wire,
    buffer: BriefGuard<'a, Buffer>,
    to: Destination,
    len: usize,
    packets: u16,
    /// The length of the first packet. All have it but the last, which may be shorter.
    segment: usize,
    /// A fault rule has taken the sender's port down, so nothing leaves.
    pub is_unplugged: bool,
}

impl Wire {
    /// The caller may hold a QP, but takes none until it has dropped the result.
    pub fn outbox<'a>(&'a self, node: &'a Node, to: Destination) -> Outbox<'a> {
        let buffer = self.buffers[polling::lane()].lock();
        Outbox { node, wire: self, buffer, to, len: 0, packets: 0, segment: 0, is_unplugged: false }
    }

    /// `None` if there is no descriptor to spare: then the port's own socket serves.
    fn flow(&self, qpn: Qpn) -> Option<&Arc<Socket>> {
        let block = (qpn.get() >> BLOCK_BITS).checked_sub(1);
        let open =
            || Socket::bind(self.source, false).ok().inspect(Socket::refuse_input).map(Arc::new);
        self.flows[block.map_or(0, |block| 1 + block as usize % (FLOWS - 1))]
            .get_or_init(open)
            .as_ref()
    }
}

impl Outbox<'_> {
    /// Adds a packet with `len` bytes of payload, unless `fill` fails to supply them.
    #[inline]
    pub fn push<E>(
        &mut self,
        headers: &Headers,
        len: usize,
        fill: impl FnOnce(&mut [u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        let size = headers.datagram_len(len);
        let joins = size <= self.segment
            && self.len == self.segment * usize::from(self.packets)
            && self.len + size <= MOST_BYTES
            && self.packets < MOST_PACKETS;
        if !joins {
            self.flush();
            self.segment = size;
        }
        if self.buffer.0.is_empty() {
            self.buffer.0 = vec![0; MOST_BYTES];
        }
        fill(headers.frame(len, &mut self.buffer.0[self.len..][..size]))?;
        (self.len, self.packets) = (self.len + size, self.packets + 1);
        Ok(())
    }

    fn flush(&mut self) {
        let (len, packets) = (std::mem::take(&mut self.len), std::mem::take(&mut self.packets));
        let segment = std::mem::take(&mut self.segment);
        if packets == 0 || self.is_unplugged {
            return;
        }
        let Some(port) = &*self.wire.port.load() else { return };
        let flow = self.wire.flow(self.to.qpn);
        let socket = flow.map_or(&port.socket, |flow| flow);
        let envelope = Envelope {
            source: self.wire.address,
            destination: self.to.host,
            source_port: socket.address().port(),
        };
        let to = socket.neighbour(self.to.host.ip(), UDP_PORT);
        let call = Call {
            node: self.node,
            wire: self.wire,
            flow,
            socket,
            envelope,
            to,
            marks: self.to.marks,
        };
        let bytes = &mut self.buffer.0[..len];
        let at_once = packets > 1 && self.wire.segments.load(Ordering::Relaxed);
        // These say that the route's device cannot segment; or that a packet is too long for it.
        if at_once && !matches!(call.send(bytes, segment), Err(Errno::IO | Errno::INVAL)) {
            return;
        }
        let mut all_went = true;
        for packet in bytes.chunks_mut(segment) {
            all_went &= call.send(packet, segment).is_ok();
        }
        if at_once && all_went {
            self.wire.segments.store(false, Ordering::Relaxed);
        }
    }
}

impl Drop for Outbox<'_> {
    fn drop(&mut self) {
        self.flush();
    }
}

struct Call<'a> {
    node: &'a Node,
    wire: &'a Wire,
    flow: Option<&'a Arc<Socket>>,
    socket: &'a Socket,
    envelope: Envelope,
    to: SocketAddr,
    marks: Marks,
}

impl Call<'_> {
    fn send(&self, bytes: &mut [u8], segment: usize) -> Result<(), Errno> {
        for (id, packet) in (0..).zip(bytes.chunks_mut(segment)) {
            self.envelope.seal(id, packet);
        }
        let datagrams = Datagrams { envelope: &self.envelope, marks: self.marks, bytes, segment };
        datagrams.capture(self.node);
        let run = Run { to: self.to, marks: self.marks, bytes: &*bytes, segment };
        let outcome = match self.flow {
            Some(flow) => self.wire.unsent.send(flow, run),
            None => run.send(self.socket),
        };
        if self.wire.is_congested() {
            self.node.progress.keep_watch();
        }
        datagrams.sent(self.node, outcome);
        outcome
    }
}
