//! A QP whose peer is on another host. Its pieces go to a packet requester in place of a link.

use std::iter::Peekable;
use std::time::Instant;

use softverbs_os::mapping::as_atomic;
use softverbs_os::udp::Marks;
use softverbs_proto::adapter::Route;
use softverbs_proto::address::Mtu;
use softverbs_proto::grh::{GRH_LEN, Grh};
use softverbs_proto::ids::Gid;
use softverbs_proto::qp::{QpAttr, QpState, Transport};
use softverbs_proto::responder::Request;
use softverbs_proto::work::Status;
use softverbs_wire::mad::QP1;
use softverbs_wire::packet::{Headers, Service};
use softverbs_wire::transport::{Outcome, Piece, Requester, RequesterHost, Responder, service_of};

use super::Pause;
use crate::carrier::outbound::NotSent;
use crate::node::Node;
use crate::node::timers::Timer;
use crate::qp::Core;
use crate::qp::send_queue::Wqe;
use crate::seam::wire::{self as seam, Dropped};
use crate::wire::Incoming;
use crate::wire::outbox::{Destination, Outbox};
use crate::wire::target::{self, Target};

pub struct Connection {
    pub(super) requester: Requester,
    responder: Responder,
    destination: Destination,
    /// The earliest timer that is set.
    timer: Option<Instant>,
    is_debtor: bool,
}

impl Core {
    /// The QP is about to take `attr`, with a new address or a new peer.
    pub(in crate::qp) fn aim_wire(&mut self, node: &Node, attr: &QpAttr) {
        let is_wired = self.destination.route == Route::Wire;
        let Some((wire, grh)) = node.wire.as_ref().zip(attr.address.grh).filter(|_| is_wired)
        else {
            self.flight.connection = None;
            return;
        };
        let marks = Marks { traffic_class: grh.traffic_class, hop_limit: grh.hop_limit };
        let destination = Destination { host: grh.dgid, qpn: attr.dest_qpn, marks };
        let service = service_of(self.transport());
        let connection = self.flight.connection.get_or_insert_with(|| {
            Box::new(Connection {
                requester: Requester::new(wire.largest_window(attr.path_mtu)),
                responder: Responder::new(service, attr.rq_psn),
                destination,
                timer: None,
                is_debtor: false,
            })
        });
        connection.destination = destination;
    }

    /// Sends a piece whose target is not on this host.
    #[inline(never)]
    pub(super) fn put_on_wire(
        &mut self,
        node: &Node,
        wqe: &Wqe,
        request: &Request,
    ) -> Result<(), NotSent> {
        if request.route != Route::Wire {
            return Err(NotSent::Gone);
        } else if request.transport == Transport::Ud {
            return self.send_datagram(node, wqe, request);
        }
        let mut words = [[0; 8]; 2];
        if wqe.opcode.is_atomic() {
            self.queue.copy_bytes(wqe, as_atomic(words.as_flattened_mut()));
        }
        let (tag, operands) =
            (self.queue.number(self.flight.next.wqe), words.map(u64::from_ne_bytes));
        let connection = self.flight.connection.as_mut().ok_or(NotSent::Gone)?;
        if !connection.requester.has_room() {
            return Err(NotSent::Waiting);
        }
        connection.requester.push(Piece { request: *request, tag, operands });
        Ok(())
    }

    fn send_datagram(&self, node: &Node, wqe: &Wqe, request: &Request) -> Result<(), NotSent> {
        if wqe.len > self.setup.adapter.mtu().bytes().into() {
            return Err(NotSent::Local(Status::LocalLengthError));
        }
        let mut header = [0; GRH_LEN];
        self.queue.copy_bytes(wqe, as_atomic(&mut header));
        let (wire, grh) = node.wire.as_ref().zip(Grh::parse(&header)).ok_or(NotSent::Gone)?;
        let marks = Marks { traffic_class: grh.traffic_class, hop_limit: grh.hop_limit };
        let to = Destination { host: grh.dgid, qpn: request.dest_qpn, marks };
        let src_qpn = if request.src_qpn == wire.manager() { QP1 } else { request.src_qpn };
        let len = wqe.len as u32;
        let request = Request { src_qpn, len, total: len, mtu: Mtu::MAX, ..*request };
        let headers = Piece { request, tag: 0, operands: [0; 2] }.headers(request.psn);
        let mut source = Source { node, qp: self, outbox: &mut wire.outbox(node, to) };
        source.send_from(&headers, wqe, GRH_LEN as u32, len).map_err(NotSent::Local)
    }

    /// Runs `action` with the QP's connection and an outbox for its peer, if it has one.
    fn with_connection<T>(
        &mut self,
        node: &Node,
        action: impl FnOnce(&mut Connection, &Self, &mut Outbox<'_>) -> T,
    ) -> Option<T> {
        let (wire, mut connection) = node.wire.as_ref().zip(self.flight.connection.take())?;
        let outbox = &mut wire.outbox(node, connection.destination);
        outbox.is_unplugged = node.port_is_down(self.setup.adapter.index);
        let outcome = action(&mut connection, self, outbox);
        if connection.responder.owes() && !std::mem::replace(&mut connection.is_debtor, true) {
            wire.note_debt(self.setup.index);
            node.progress.keep_watch();
        }
        self.flight.connection = Some(connection);
        Some(outcome)
    }

    /// Nothing else keeps an unreliable sender from outrunning the link that its socket is on.
    #[inline]
    pub(super) fn must_wait_for_socket(&self, node: &Node) -> bool {
        !self.transport().is_reliable()
            && node.wire.as_ref().is_some_and(|wire| wire.is_congested())
    }

    /// As [`Self::transmit`]. What the responder owes goes along.
    #[inline(never)]
    pub(super) fn transmit_on_wire(&mut self, node: &Node) {
        self.drive(node, Instant::now());
    }

    /// Sends, and turns outcomes into completions, for as long as one makes room for the other.
    fn drive(&mut self, node: &Node, now: Instant) {
        self.collect_outcomes(node);
        loop {
            self.flight.pause.take_if(|pause| *pause == Pause::ForRoom);
            self.transmit_with(node, false);
            self.with_connection(node, |connection, qp, outbox| {
                // An acknowledgement goes ahead of the reply.
                if connection.responder.owes() {
                    let record = qp.record(node);
                    connection.responder.respond(&qp.attr, &mut Target { node, record, outbox });
                    target::expect(record, connection.responder.expected_psn());
                }
                connection.requester.transmit(now, &qp.attr, &mut Source { node, qp, outbox });
            });
            if !self.collect_outcomes(node) {
                break;
            }
        }
        let Some(connection) = &mut self.flight.connection else { return };
        seam::resent(node, connection.requester.take_resent());
        let deadline = connection.requester.deadline();
        if let Some(due) = deadline.filter(|&due| connection.timer.is_none_or(|set| due < set)) {
            connection.timer = Some(due);
            let (timer, retries) = (Timer::Wire(self.setup.index), connection.requester.retries());
            node.progress.set_retry_timer(due - now, timer, retries);
        }
    }

    /// Says whether there were any.
    fn collect_outcomes(&mut self, node: &Node) -> bool {
        let mut any = false;
        while let Some(outcome) =
            self.flight.connection.as_mut().and_then(|it| it.requester.poll_outcome())
        {
            any = true;
            match (outcome, self.queue.get(0).copied()) {
                (Outcome::Done, Some(wqe)) => self.pass_answered(node, &wqe),
                (Outcome::Done, None) => {}
                (Outcome::Failed(status), _) => {
                    seam::failed(self, status);
                    self.fail(node, status);
                }
            }
        }
        any
    }

    pub fn wire_timer_expired(&mut self, node: &Node) {
        let now = Instant::now();
        let Some(connection) = &mut self.flight.connection else { return };
        if connection.timer.take_if(|due| *due <= now).is_some() {
            if let Some(setback) = connection.requester.handle_timeout(now, &self.attr) {
                seam::set_back(node, self, setback);
            }
            self.drive(node, now);
        }
    }

    /// Sends what the responder owes.
    pub fn pay_debt(&mut self, node: &Node) {
        if let Some(connection) = &mut self.flight.connection {
            connection.is_debtor = false;
            if connection.responder.owes() {
                self.drive(node, Instant::now());
            }
        }
    }

    /// Whether the QP takes such packets from `source`.
    pub fn check_sender(&self, node: &Node, service: Service, source: Gid) -> Result<(), Dropped> {
        let connection = self.flight.connection.as_ref();
        match self.record(node).progress().state {
            QpState::Reset | QpState::Init | QpState::Error => Err(Dropped::Misaddressed),
            _ if service != service_of(self.transport()) => Err(Dropped::Misaddressed),
            _ if connection.is_none_or(|it| it.destination.host != source) => {
                Err(Dropped::WrongSource(self.setup.identity.qpn))
            }
            _ => Ok(()),
        }
    }

    /// The packets have passed [`Self::check_sender`].
    pub fn take_packets<'a>(&mut self, node: &Node, packets: impl Iterator<Item = Incoming<'a>>) {
        let (now, mut packets) = (Instant::now(), packets.peekable());
        // A request that follows a response may be the reply to what that completes.
        while packets.peek().is_some() && self.take_until_request(node, now, &mut packets).is_some()
        {
            self.collect_outcomes(node);
        }
        self.drive(node, now);
    }

    /// Takes requests, and then the responses that follow them.
    fn take_until_request<'a>(
        &mut self,
        node: &Node,
        now: Instant,
        packets: &mut Peekable<impl Iterator<Item = Incoming<'a>>>,
    ) -> Option<()> {
        let is_response = |packet: &Incoming<'_>| packet.headers.operation.is_response();
        self.with_connection(node, |connection, qp, outbox| {
            let (Connection { requester, responder, .. }, record) = (connection, qp.record(node));
            let target = &mut Target { node, record, outbox };
            while let Some(Incoming { headers, payload, .. }) =
                packets.next_if(|it| !is_response(it))
            {
                let taken = responder.handle_request(&qp.attr, &headers, payload, target);
                taken.unwrap_or_else(|why| seam::discarded(node, why));
            }
            responder.respond(&qp.attr, target);
            target::expect(record, responder.expected_psn());
            let source = &mut Source { node, qp, outbox };
            while let Some(Incoming { headers, payload, .. }) = packets.next_if(is_response) {
                let taken = requester.handle_response(now, &qp.attr, &headers, payload, source);
                taken.unwrap_or_else(|why| seam::discarded(node, why));
            }
        })
    }
}

/// Gives the packet requester the buffers of the send queue.
struct Source<'a, 'b> {
    node: &'a Node,
    qp: &'a Core,
    outbox: &'a mut Outbox<'b>,
}

impl Source<'_, '_> {
    fn wqe(&self, tag: u32) -> Result<Wqe, Status> {
        let place = tag.wrapping_sub(self.qp.queue.number(0));
        self.qp.queue.get(place as usize).copied().ok_or(Status::LocalProtectionError)
    }

    /// `offset` counts the request's own bytes, and then those of its SGEs.
    fn send_from(
        &mut self,
        headers: &Headers,
        wqe: &Wqe,
        offset: u32,
        len: u32,
    ) -> Result<(), Status> {
        let own = offset.min(wqe.bytes.len);
        let (node, qp, rest) = (self.node, self.qp, Wqe { bytes: wqe.bytes.skip(own), ..*wqe });
        let fill = |payload: &mut [u8]| qp.gather(node, &rest, offset - own, as_atomic(payload));
        self.outbox.push(headers, len as usize, fill)
    }
}

impl RequesterHost for Source<'_, '_> {
    fn send(&mut self, headers: &Headers, tag: u32, offset: u32, len: u32) -> Result<(), Status> {
        self.send_from(headers, &self.wqe(tag)?, offset, len)
    }

    fn place(&mut self, tag: u32, offset: u32, data: &mut [u8]) -> Result<(), Status> {
        self.qp.scatter(self.node, &self.wqe(tag)?, offset, as_atomic(data))
    }
}
