//! Reads the socket, checks what it holds, and gives each packet to its QP.

use std::iter::Peekable;
use std::sync::atomic::Ordering;

use softverbs_os::mapping::as_atomic;
use softverbs_os::udp::{Arrival, Batch, Marks};
use softverbs_proto::address::{LinkLayer, Mtu};
use softverbs_proto::grh::GRH_LEN;
use softverbs_proto::ids::{Gid, Pkey, Qpn};
use softverbs_proto::responder::Request;
use softverbs_wire::cm::Message;
use softverbs_wire::mad::{GSI_QKEY, QP1};
use softverbs_wire::packet::{Envelope, Headers, Packet, Service};
use softverbs_wire::transport::datagram_request;

use super::{Wire, target};
use crate::node::{Node, polling};
use crate::seam::wire::{self as seam, Datagrams, Dropped};

/// Packets that a QP takes before it answers them.
const RUN: usize = 32;

/// A packet that is well formed and undamaged.
pub struct Incoming<'a> {
    pub source: Gid,
    pub marks: Marks,
    pub headers: Headers,
    pub payload: &'a mut [u8],
}

/// Who reads the socket.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reader {
    /// Takes one batch, unless another thread is reading.
    Poller,
    /// Waits for any other, and takes up to this many batches.
    Thorough(usize),
}

/// What a read of the socket found.
#[derive(Clone, Copy, Default)]
pub struct Haul {
    pub any: bool,
    /// Requests that leave no completion for the program to wait for.
    pub one_sided: bool,
}

impl Wire {
    /// Sends the responses that are owed, and deals with new packets. The caller holds no lock.
    #[inline(never)]
    pub fn receive(&self, node: &Node, reader: Reader) -> Haul {
        self.unsent.flush();
        let mut haul = Haul { any: self.pay_debts(node), one_sided: false };
        let (batch, rounds) = match reader {
            Reader::Poller => (self.batch.try_lock(), 1),
            Reader::Thorough(rounds) => (Some(self.batch.lock()), rounds),
        };
        if let Some(mut batch) = batch {
            for _ in 0..rounds {
                if !self.take_batch(node, &mut batch, &mut haul) {
                    break;
                }
            }
        }
        haul
    }

    /// For a process that is about to end, perhaps from a signal handler: it waits for no lock.
    pub fn settle_debts(&self, node: &Node) {
        let debtors = self.debtors.try_lock().map(|debtors| debtors.clone()).unwrap_or_default();
        for index in debtors {
            let is_free = self.buffers[polling::lane()].try_lock().is_some();
            if let Some(mut qp) = node.qps.at(index).core.try_lock().filter(|_| is_free) {
                qp.iter_mut().for_each(|qp| qp.pay_debt(node));
            }
        }
        self.unsent.finish();
    }

    /// Says whether there were any.
    fn pay_debts(&self, node: &Node) -> bool {
        if !self.has_debtors.load(Ordering::Relaxed) {
            return false;
        }
        self.has_debtors.store(false, Ordering::Relaxed);
        // A QP that still owes afterwards joins the end of the list again.
        let count = self.debtors.lock().len();
        for _ in 0..count {
            let Some(index) = self.debtors.lock().pop_front() else { break };
            node.qps.at(index).with(|qp| qp.pay_debt(node));
        }
        true
    }

    /// False if the socket was empty.
    fn take_batch(&self, node: &Node, batch: &mut Batch, haul: &mut Haul) -> bool {
        let Some(port) = &*self.port.load() else { return false };
        let arrivals = batch.fill(&port.socket);
        if arrivals.len() == 0 {
            return false;
        }
        self.traffic.store(self.traffic().wrapping_add(1), Ordering::Relaxed);
        haul.any = true;
        let is_one_sided = |it: &Headers| !it.operation.is_send() && !it.operation.is_response();
        let packets = arrivals.flat_map(|arrival| self.unpack(node, arrival));
        let packets = packets.inspect(|packet| haul.one_sided |= is_one_sided(&packet.headers));
        let packets = &mut packets.peekable();
        while let Some(packet) = packets.next() {
            match packet.headers.service {
                Service::Ud => self.deliver_datagram(node, packet),
                _ => deliver_run(node, packet, packets),
            }
        }
        true
    }

    fn unpack<'a>(&self, node: &Node, arrival: Arrival<'a>) -> impl Iterator<Item = Incoming<'a>> {
        let Arrival { source, marks, bytes, segment } = arrival;
        let (source_port, source) = (source.port(), Gid::from(source.ip()));
        let envelope = Envelope { source, destination: self.address, source_port };
        Datagrams { envelope: &envelope, marks, bytes, segment }.arrived(node);
        if bytes.is_empty() {
            seam::dropped(node, source, Dropped::Malformed);
        }
        (0..=u16::MAX).zip(bytes.chunks_mut(segment)).filter_map(move |(likely_id, datagram)| {
            let checked = check(&envelope, likely_id, datagram);
            let (headers, len) =
                checked.inspect_err(|&why| seam::dropped(node, source, why)).ok()?;
            let payload = &mut datagram[headers.encoded_len()..][..len];
            Some(Incoming { source, marks, headers, payload })
        })
    }

    fn deliver_datagram(&self, node: &Node, packet: Incoming<'_>) {
        let Incoming { source, marks, headers, payload } = packet;
        let dest_qpn =
            if headers.bth.dest_qpn == QP1 { self.manager() } else { headers.bth.dest_qpn };
        if qp_index(node, dest_qpn).is_none() {
            return seam::dropped(node, source, Dropped::Misaddressed);
        } else if dest_qpn == self.manager() && !is_for_manager(&headers, payload) {
            // One that is too long would break the manager's QP.
            return seam::dropped(node, source, Dropped::Malformed);
        }
        let grh = marks.header(source, self.address);
        let len = payload.len() + if headers.operation.has_immediate() { 4 } else { 0 };
        let mut message = [0; GRH_LEN + Mtu::MAX.bytes() as usize];
        let message = &mut message[..GRH_LEN + payload.len()];
        message[..GRH_LEN].copy_from_slice(&grh.encode(LinkLayer::Ethernet, len as u16));
        message[GRH_LEN..].copy_from_slice(payload);
        let sl = grh.reported_sl(LinkLayer::Ethernet, 0);
        let request = Request { dest_qpn, sl, ..datagram_request(&headers, payload.len() as u32) };
        let _copying = self.buffers[polling::lane()].lock();
        let _ = target::execute(node, &request, as_atomic(message));
    }
}

/// The headers of a datagram that passes, and the length of its payload.
fn check(
    envelope: &Envelope,
    likely_id: u16,
    datagram: &[u8],
) -> Result<(Headers, usize), Dropped> {
    let Packet { headers, payload } = Packet::parse(datagram).map_err(|_| Dropped::Malformed)?;
    if payload.len() > Mtu::MAX.bytes() as usize {
        return Err(Dropped::Malformed);
    }
    envelope.verify(likely_id, datagram).ok_or(Dropped::BadIcrc)?;
    // Processes of this host use shared memory, and the connection manager trusts their address.
    if envelope.source == envelope.destination || !Pkey(headers.bth.pkey).admits(Pkey::DEFAULT) {
        return Err(Dropped::Misaddressed);
    }
    Ok((headers, payload.len()))
}

fn is_for_manager(headers: &Headers, payload: &[u8]) -> bool {
    headers.deth.qkey == GSI_QKEY && payload.try_into().is_ok_and(|mad| Message::parse(mad).is_ok())
}

/// `None` also if a fault rule has taken the QP's port down.
fn qp_index(node: &Node, qpn: Qpn) -> Option<u32> {
    let (index, record) = node.segment.qp(qpn)?;
    record.identity().filter(|qp| !node.port_is_down(qp.adapter as u8)).map(|_| index)
}

/// Delivers `first`, and those that follow it to the same connected QP.
fn deliver_run<'a>(
    node: &Node,
    first: Incoming<'a>,
    rest: &mut Peekable<impl Iterator<Item = Incoming<'a>>>,
) {
    let address = |packet: &Incoming<'_>| {
        (packet.headers.service, packet.headers.bth.dest_qpn, packet.source)
    };
    let shared @ (service, qpn, source) = address(&first);
    let more = std::iter::from_fn(|| rest.next_if(|packet| address(packet) == shared));
    let mut run = std::iter::once(first).chain(more).take(RUN);
    let slot = qp_index(node, qpn).and_then(|index| node.qps.get(index));
    let taken = slot.and_then(|slot| {
        slot.with(|qp| {
            qp.check_sender(node, service, source).map(|()| qp.take_packets(node, &mut run))
        })
    });
    if let Err(why) = taken.unwrap_or(Err(Dropped::Misaddressed)) {
        run.for_each(|_| seam::dropped(node, source, why));
    }
}
