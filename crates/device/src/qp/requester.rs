//! Sends a QP's requests in pieces.

mod answers;
mod buffers;
mod captured;
mod direct;
mod flight;
mod setbacks;
mod watched;
mod wired;

use std::sync::Arc;
use std::sync::atomic::AtomicU8;
use std::time::Instant;

use softverbs_proto::adapter::Route;
use softverbs_proto::address::Mtu;
use softverbs_proto::grh::GRH_LEN;
use softverbs_proto::ids::{Gid, Key, Psn, Qpn};
use softverbs_proto::qp::{QpState, Transport};
use softverbs_proto::read_depth::LONG_READ;
use softverbs_proto::responder::Request;
use softverbs_proto::work::{Opcode, SendFlags, Status};

use super::Core;
use super::path::Label;
use super::send_queue::Wqe;
use crate::carrier::link::FRAGMENT;
use crate::carrier::outbound::{NotSent, Sender};
use crate::node::progress::TICK;
use crate::node::{Node, polling};
use crate::seam::capture;
use crate::seam::explain::requester as explain;
pub use flight::Flight;
use flight::{Cursor, Pause};

impl Core {
    /// Sends all that the state, fences and the link's room allow.
    #[inline]
    pub fn transmit(&mut self, node: &Node) {
        if self.flight.connection.is_some() {
            return self.transmit_on_wire(node);
        }
        self.transmit_with(node, false);
    }

    /// The link has room again. False if the QP has to wait once more.
    pub fn take_turn(&mut self, node: &Node) -> bool {
        self.flight.pause = None;
        self.transmit_with(node, true);
        self.flight.pause != Some(Pause::ForRoom)
    }

    fn transmit_with(&mut self, node: &Node, has_turn: bool) {
        let is_watched = node.faults.are_on();
        self.flight.is_watched = is_watched;
        if is_watched {
            self.begin_watched(node);
        }
        if matches!(self.attr.state, QpState::Error | QpState::Sqe) {
            return self.flush_sends(node);
        }
        while let Some(&wqe) = self.next_to_send() {
            if self.must_wait_for_socket(node) {
                let _ = self.hold(node, TICK);
                break;
            }
            if is_watched && let Some(flow) = self.intercept(node, &wqe) {
                if flow.is_break() { break } else { continue }
            }
            match self.send_piece(node, &wqe, has_turn) {
                Ok(()) => {}
                Err(NotSent::Waiting) => self.flight.pause = Some(Pause::ForRoom),
                // Earlier requests complete first; we are back here when they have.
                Err(_) if self.flight.pieces > 0 => break,
                Err(NotSent::Local(status)) => return self.fail(node, status),
                Err(NotSent::Gone) => {
                    let why = self.paths.obstacle().unwrap_or(capture::UNANSWERED).to_owned();
                    self.lose(node, &wqe, &why)
                }
            }
        }
        self.check_drained();
    }

    /// The program has posted a request, which is not in the queue yet.
    #[inline]
    pub(super) fn note_post(&mut self, wqe: &mut Wqe) {
        self.flight.pause.take_if(|pause| *pause == Pause::UntilNak);
        if wqe.opcode.returns_data() && self.joins_read_series(wqe.len) {
            let (flight, queued) = (&mut self.flight, self.queue.len());
            // The requests of one call arrive together, however long this thread takes over them.
            let is_same_call = flight.pause.is_none() && flight.next.wqe < queued;
            let now = flight
                .reads
                .posted
                .filter(|_| is_same_call && flight.reads.goes_on_with(self.queue.number(queued)));
            let waits_for = if wqe.flags.contains(SendFlags::FENCE) { 0 } else { queued };
            let (number, now) = (self.queue.number(queued), now.unwrap_or_else(Instant::now));
            wqe.imm =
                flight.reads.add(number, wqe.len, now, waits_for, self.attr.max_rd_atomic).into();
        }
    }

    /// Whether a read or an atomic that is posted now counts towards the responder's depth.
    #[inline(always)]
    fn joins_read_series(&self, len: u64) -> bool {
        len >= LONG_READ || self.flight.reads.goes_on_with(self.queue.number(self.queue.len()))
    }

    #[inline]
    fn transport(&self) -> Transport {
        self.setup.identity.transport
    }

    #[inline]
    fn next_to_send(&self) -> Option<&Wqe> {
        let Flight { next, begun, pieces, fetches, pause, retries, .. } = self.flight;
        let wqe = self.queue.get(next.wqe).filter(|_| pause.is_none())?;
        // What is sent may be sent again, but a window must change only once.
        let fenced = wqe.opcode.is_local() && pieces > 0
            || wqe.flags.contains(SendFlags::FENCE) && next.offset == 0 && fetches > 0
            // Whatever followed a piece that is refused again would be sent in vain.
            || pieces > 0 && retries.rnr_naks() > 0;
        (!fenced && (self.attr.state == QpState::Rts || next.wqe < begun)).then_some(wqe)
    }

    #[inline]
    fn send_piece(&mut self, node: &Node, wqe: &Wqe, has_turn: bool) -> Result<(), NotSent> {
        if wqe.opcode.is_local() {
            return self.change_window(node, wqe).map_err(NotSent::Local);
        }
        if self.flight.next.offset == 0 {
            self.check_buffers(node, wqe).map_err(NotSent::Local)?;
        }
        if wqe.path.group.is_none() {
            let is_datagram = self.transport() == Transport::Ud;
            self.take_path(
                node,
                if is_datagram { wqe.path.destination } else { self.destination },
                false,
            );
        }
        let request = self.next_piece(wqe);
        let mut awaits_answer = false;
        match wqe.path.group {
            Some(group) => self.multicast(node, wqe, &request, group, has_turn)?,
            None => {
                awaits_answer = self.put(node, wqe, &request, has_turn)?;
                self.paths.count(&request);
            }
        }
        if request.transport == Transport::Ud {
            self.flight.next.pass(request.len, request.total, request.mtu);
            self.complete_oldest(node, Status::Success);
        } else {
            self.flight.note_sent(&request);
            if !awaits_answer {
                self.pass_answered(node, wqe);
            }
        }
        Ok(())
    }

    /// Carries out the oldest request, which is a bind or a local invalidation.
    #[cold]
    pub(super) fn change_window(&mut self, node: &Node, wqe: &Wqe) -> Result<(), Status> {
        let qp = &self.setup.identity;
        let outcome = match self.queue.next_binding().filter(|_| wqe.opcode == Opcode::BindWindow) {
            Some(binding) => node.bind_window(qp, binding),
            None => node.invalidate_window(qp, Key(wqe.imm)),
        };
        outcome.map(|()| self.complete_oldest(node, Status::Success)).map_err(|error| {
            explain::blame(self, error);
            Status::BindError
        })
    }

    /// Puts a piece on the link to its target, and says whether an answer will come.
    #[inline]
    fn put(
        &mut self,
        node: &Node,
        wqe: &Wqe,
        request: &Request,
        has_turn: bool,
    ) -> Result<bool, NotSent> {
        let (is_datagram, lane) = (request.transport == Transport::Ud, self.choose_lane());
        if matches!(request.route, Route::Nowhere | Route::Wire) {
            return self.put_on_wire(node, wqe, request).map(|()| !is_datagram);
        }
        if request.transport == Transport::XrcSend {
            self.follow_srq(node, request.srqn)?;
        } else if is_datagram || self.peer.is_none() {
            self.peer = node.owner_of(request.dest_qpn);
        }
        let peer = self.peer.as_deref().ok_or(NotSent::Gone)?;
        let link = peer.link(lane).inspect_err(|&errno| node.report_trouble(errno));
        let link = link.map_err(|_| NotSent::Gone)?;
        // A cable delivers within microseconds, and programs count on that. So a UC request completes
        // when it has been executed, unless that would mean waiting for its receiver.
        let awaits_answer = request.transport.is_reliable()
            || !is_datagram && (self.flight.pieces > 0 || !link.is_stalled());
        let sender = Sender { ticket: self.flight.ticket, awaits_answer, has_turn };
        let fill = |payload: &[AtomicU8]| {
            self.gather(node, wqe, request.offset, payload)?;
            if self.flight.is_watched {
                self.capture_piece(node, wqe, request.dest_qpn, payload);
            }
            Ok(())
        };
        let sent = link.send(peer, sender, request, fill);
        peer.ring(node);
        node.progress.keep_watch();
        sent.map(|()| awaits_answer)
    }

    /// Turns to the process that has an XRC SRQ. If none has, our own responder finds what is wrong.
    fn follow_srq(&mut self, node: &Node, srqn: Qpn) -> Result<(), NotSent> {
        let owner = node.owner_of(srqn).or_else(|| node.owner_of(self.setup.identity.qpn));
        // Two links keep no order between them, so this waits for the answers from the last.
        if self.flight.pieces > 0
            && owner.as_ref().map(Arc::as_ptr) != self.peer.as_ref().map(Arc::as_ptr)
        {
            return Err(NotSent::Gone);
        }
        self.peer = owner;
        Ok(())
    }

    /// Puts a copy on the way to each member, starting where a full link interrupted that.
    fn multicast(
        &mut self,
        node: &Node,
        wqe: &Wqe,
        request: &Request,
        group: Gid,
        has_turn: bool,
    ) -> Result<(), NotSent> {
        let begun = self.flight.copies.take();
        let (members, sent) =
            begun.or_else(|| Some((node.members_of(group)?, 0))).ok_or(NotSent::Gone)?;
        for (at, &(adapter, dest_qpn)) in members.iter().enumerate().skip(sent) {
            if self.flight.is_watched && node.is_unplugged(dest_qpn, None) {
                continue;
            }
            self.take_path(node, wqe.path.destination.of_member(adapter), true);
            let Label { route, slid, pkey } = self.paths.label;
            let copy = Request { route, slid, pkey, dest_qpn, ..*request };
            match self.put(node, wqe, &copy, has_turn) {
                // One packet reaches all members on an adapter.
                Ok(_) if at == 0 || members[at - 1].0 != adapter => self.paths.count(&copy),
                Ok(_) | Err(NotSent::Gone) => {}
                Err(cause) => {
                    self.flight.copies = Some((members, at));
                    return Err(cause);
                }
            }
        }
        Ok(())
    }

    /// A reliable QP follows the thread that uses it, whenever no order is at stake. Others may get
    /// no answers, so there is no telling when that is.
    #[inline(always)]
    fn choose_lane(&mut self) -> usize {
        if self.flight.begun == 0 && self.transport().is_reliable() {
            self.flight.lane = None;
        }
        *self.flight.lane.get_or_insert_with(polling::lane)
    }

    #[inline]
    fn next_piece(&self, wqe: &Wqe) -> Request {
        self.piece(wqe, self.flight.next)
    }

    /// `wqe` is the oldest request.
    pub(super) fn unanswered_piece(&self, wqe: &Wqe) -> Request {
        self.piece(wqe, self.flight.answered)
    }

    #[inline]
    fn piece(&self, wqe: &Wqe, Cursor { offset, psn, .. }: Cursor) -> Request {
        self.piece_on(self.transport(), wqe, offset, psn)
    }

    /// `transport` is the QP's own: a caller that knows it gets less code.
    #[inline(always)]
    fn piece_on(&self, transport: Transport, wqe: &Wqe, offset: u32, psn: Psn) -> Request {
        let total =
            (wqe.len as u32).wrapping_add(if wqe.path.has_grh { GRH_LEN as u32 } else { 0 });
        let Label { route, slid, pkey } = self.paths.label;
        let (dest_qpn, sl, mtu) = match transport {
            Transport::Ud => (wqe.path.qpn, wqe.path.sl, Mtu::MAX),
            _ => (self.attr.dest_qpn, self.attr.address.sl, self.attr.path_mtu),
        };
        Request {
            transport,
            opcode: wqe.opcode,
            solicited: wqe.flags.contains(SendFlags::SOLICITED),
            has_grh: wqe.path.has_grh,
            mtu,
            sl,
            slid,
            route,
            pkey,
            src_qpn: self.setup.identity.qpn,
            dest_qpn,
            psn,
            offset,
            len: (total - offset).min(FRAGMENT),
            total,
            key: wqe.key,
            va: wqe.va,
            imm: wqe.imm,
            srqn: wqe.srqn,
            placement: wqe.placement,
        }
    }
}
