//! Sends a QP's requests in pieces, and turns the answers into completions, retries or errors.

mod captured;
mod direct;
mod watched;
mod wired;

use std::sync::Arc;
use std::sync::atomic::AtomicU8;
use std::time::Duration;

use softverbs_os::memory;
use softverbs_proto::adapter::Route;
use softverbs_proto::address::Mtu;
use softverbs_proto::grh::GRH_LEN;
use softverbs_proto::ids::{Gid, Key, Psn, Qpn};
use softverbs_proto::limits::MAX_MESSAGE;
use softverbs_proto::qp::{QpState, Transport};
use softverbs_proto::responder::{Answer, Refusal, Request};
use softverbs_proto::retry::{self, Next, Retries, Setback};
use softverbs_proto::work::{ATOMIC_LEN, Completion, Opcode, SendFlags, Sge, Status, window};

use super::path::Label;
use super::send_queue::Wqe;
use super::{Core, Ticket};
use crate::carrier::link::FRAGMENT;
use crate::carrier::outbound::{NotSent, Sender};
use crate::node::completions::Credit;
use crate::node::multicast::Members;
use crate::node::{Node, polling};
use crate::seam::capture;
use crate::seam::explain::requester::{self as explain, Trouble};

/// A point in the send queue.
#[derive(Clone, Copy, Default)]
struct Cursor {
    /// Counted from the oldest request that has not completed.
    wqe: usize,
    offset: u32,
    psn: Psn,
}

impl Cursor {
    /// Moves past a piece, and says whether that was the end of its request.
    #[inline(always)]
    fn pass(&mut self, len: u32, total: u32, mtu: Mtu) -> bool {
        self.psn = self.psn.after(mtu.packets(len));
        self.offset += len;
        let ends = self.offset == total;
        if ends {
            (self.wqe, self.offset) = (self.wqe + 1, 0);
        }
        ends
    }
}

/// Why the requester is not sending.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Pause {
    ForRoom,
    /// Until a timer runs out. Then it fails with the status, or else tries again.
    ForTimer(Option<Status>),
}

/// The state of what has been sent.
pub struct Flight {
    pub ticket: Ticket,
    next: Cursor,
    answered: Cursor,
    /// Pieces without an answer, and how many of them bring data back.
    pieces: u32,
    fetches: u32,
    /// Requests that have been begun. Draining the send queue finishes these.
    pub begun: usize,
    pause: Option<Pause>,
    retries: Retries,
    lane: Option<usize>,
    /// The members that a multicast goes to, and how many have their copy.
    copies: Option<(Arc<Members>, usize)>,
    /// The fabric had a rule or a capture when the QP last sent.
    is_watched: bool,
    fates: Option<Box<watched::Fates>>,
    /// For explanations: the latest request to meet with any, by its count.
    pub trouble: Option<Box<(u32, Trouble)>>,
    /// Present if the peer is on another host.
    connection: Option<Box<wired::Connection>>,
}

impl Flight {
    pub fn new(ticket: Ticket) -> Self {
        let start = Cursor::default();
        let retries = Retries::default();
        Self {
            ticket,
            next: start,
            answered: start,
            pieces: 0,
            fetches: 0,
            begun: 0,
            pause: None,
            retries,
            lane: None,
            copies: None,
            is_watched: false,
            fates: None,
            trouble: None,
            connection: None,
        }
    }

    pub fn start_at(&mut self, psn: Psn) {
        (self.next.psn, self.answered.psn) = (psn, psn);
    }

    pub fn psn(&self) -> Psn {
        self.next.psn
    }

    /// Moves past a piece that awaits an answer.
    #[inline(always)]
    fn note_sent(&mut self, piece: &Request) {
        self.begun = self.begun.max(self.next.wqe + 1);
        self.next.pass(piece.len, piece.total, piece.mtu);
        self.pieces += 1;
        self.fetches += u32::from(piece.opcode.returns_data());
    }

    /// Whether waiting a moment is likely to get more done.
    pub fn is_moving(&self) -> bool {
        self.pieces > 0 || self.pause == Some(Pause::ForRoom)
    }
}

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
                    self.lose(node, &wqe, self.paths.setback(), capture::UNANSWERED)
                }
            }
        }
        self.check_drained();
    }

    #[inline]
    fn transport(&self) -> Transport {
        self.setup.identity.transport
    }

    #[inline]
    fn next_to_send(&self) -> Option<&Wqe> {
        let Flight { next, begun, pieces, fetches, pause, .. } = self.flight;
        let wqe = self.queue.get(next.wqe).filter(|_| pause.is_none())?;
        // What is sent may be sent again, but a window must change only once.
        let fenced = wqe.opcode.is_local() && pieces > 0
            || wqe.flags.contains(SendFlags::FENCE) && next.offset == 0 && fetches > 0;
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
        match wqe.path.group {
            Some(group) => self.multicast(node, wqe, &request, group, has_turn)?,
            None => {
                self.put(node, wqe, &request, has_turn)?;
                self.paths.count(&request);
            }
        }
        if request.transport == Transport::Ud {
            self.flight.next.pass(request.len, request.total, request.mtu);
            self.complete_oldest(node, Status::Success);
        } else {
            self.flight.note_sent(&request);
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

    /// Puts a piece on the link to its target.
    #[inline]
    fn put(
        &mut self,
        node: &Node,
        wqe: &Wqe,
        request: &Request,
        has_turn: bool,
    ) -> Result<(), NotSent> {
        let (is_datagram, lane) = (request.transport == Transport::Ud, self.choose_lane());
        if matches!(request.route, Route::Nowhere | Route::Wire) {
            return self.put_on_wire(node, wqe, request);
        }
        if request.transport == Transport::XrcSend {
            self.follow_srq(node, request.srqn)?;
        } else if is_datagram || self.peer.is_none() {
            self.peer = node.owner_of(request.dest_qpn);
        }
        let peer = self.peer.as_deref().ok_or(NotSent::Gone)?;
        let link = peer.link(lane).inspect_err(|&errno| node.report_trouble(errno));
        let link = link.ok().filter(|link| request.transport.is_reliable() || !link.is_stalled());
        let sender = Sender { ticket: self.flight.ticket, awaits_answer: !is_datagram, has_turn };
        let fill = |payload: &[AtomicU8]| {
            self.gather(node, wqe, request.offset, payload)?;
            if self.flight.is_watched {
                self.capture_piece(node, wqe, request.dest_qpn, payload);
            }
            Ok(())
        };
        let sent = link.ok_or(NotSent::Gone)?.send(peer, sender, request, fill);
        peer.ring(node);
        node.progress.keep_watch();
        sent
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
                Ok(()) if at == 0 || members[at - 1].0 != adapter => self.paths.count(&copy),
                Ok(()) | Err(NotSent::Gone) => {}
                Err(cause) => {
                    self.flight.copies = Some((members, at));
                    return Err(cause);
                }
            }
        }
        Ok(())
    }

    /// A connected QP follows the thread that uses it, whenever no order is at stake. Datagrams get
    /// no answers, so there is no telling when that is.
    #[inline(always)]
    fn choose_lane(&mut self) -> usize {
        if self.flight.begun == 0 && self.transport() != Transport::Ud {
            self.flight.lane = None;
        }
        *self.flight.lane.get_or_insert_with(polling::lane)
    }

    /// Before the first byte goes, so that bad data has no effect on the peer. Adapters look at the
    /// buffers of a read or an atomic only when the answer comes, and so after it has been done.
    #[inline]
    fn check_buffers(&self, node: &Node, wqe: &Wqe) -> Result<(), Status> {
        let longest =
            if self.transport() == Transport::Ud { Mtu::MAX.bytes() } else { MAX_MESSAGE };
        if wqe.len > longest.into() || wqe.opcode.is_one_word() && wqe.len != ATOMIC_LEN.into() {
            return Err(Status::LocalLengthError);
        }
        let mut sources = self.queue.sges(wqe).filter(|_| !wqe.opcode.returns_data());
        sources.try_for_each(|sge| self.translate(node, wqe, sge).map(drop))
    }

    #[inline(always)]
    fn translate(&self, node: &Node, wqe: &Wqe, sge: Sge) -> Result<u64, Status> {
        let (pd, access) = (self.setup.identity.pd, wqe.opcode.local_access());
        (node.segment.region(sge.lkey))
            .and_then(|region| region.translate(pd, access, sge.addr, sge.length).ok())
            .ok_or(Status::LocalProtectionError)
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

    /// Fills a piece's payload. A request that has bytes of its own is never more than one piece.
    #[inline]
    fn gather(
        &self,
        node: &Node,
        wqe: &Wqe,
        offset: u32,
        payload: &[AtomicU8],
    ) -> Result<(), Status> {
        let (own, rest) = payload.split_at(payload.len().min(wqe.bytes.len as usize));
        if !own.is_empty() {
            self.queue.copy_bytes(wqe, own);
        }
        if wqe.opcode.returns_data() {
            return Ok(());
        }
        // SAFETY: the range is registered, and deregistration waits for the link's lock.
        self.copy(node, wqe, offset, rest, |address, bytes| unsafe { memory::load(bytes, address) })
    }

    /// Calls `copy` for each part of `payload`, with the address of its place in the SGEs.
    #[inline]
    fn copy(
        &self,
        node: &Node,
        wqe: &Wqe,
        offset: u32,
        mut payload: &[AtomicU8],
        copy: impl Fn(u64, &[AtomicU8]) -> Result<(), memory::Fault>,
    ) -> Result<(), Status> {
        for part in window(self.queue.sges(wqe), offset, payload.len() as u32) {
            let (bytes, rest) = payload.split_at(part.length as usize);
            copy(self.translate(node, wqe, part)?, bytes)
                .map_err(|_| Status::LocalProtectionError)?;
            payload = rest;
        }
        Ok(())
    }

    /// The oldest piece in flight has been executed, or refused with an RNR timer.
    #[inline]
    pub fn answered(
        &mut self,
        node: &Node,
        ticket: Ticket,
        payload: &[AtomicU8],
        refusal: Option<(Refusal, u8)>,
    ) {
        let Some(&wqe) = self.queue.get(0).filter(|_| ticket == self.flight.ticket) else { return };
        if self.transport() == Transport::XrcSend {
            node.relay_xrc_events(self.attr.dest_qpn);
        }
        if self.flight.is_watched {
            self.capture_answer(node, &wqe, payload, refusal);
        }
        // An unreliable requester never learns what became of its message.
        if let Some((refusal, rnr_timer)) = refusal.filter(|_| self.transport().is_reliable()) {
            explain::heard(self, refusal);
            return match refusal.answer(rnr_timer) {
                Answer::Retry(setback) => self.set_back(node, setback),
                Answer::Nak(status) => self.fail(node, status),
            };
        }
        if wqe.opcode.returns_data() {
            let offset = self.flight.answered.offset;
            let data = payload.get(..self.unanswered_len(&wqe) as usize).unwrap_or_default();
            memory::mark_payload_initialised(data);
            // SAFETY: the range is registered for writing, and deregistration waits for the link.
            let store =
                |address, bytes: &_| unsafe { memory::store_last_byte_last(address, bytes) };
            if let Err(status) = self.copy(node, &wqe, offset, data, store) {
                return self.fail(node, status);
            }
        }
        self.pass_answered(node, &wqe);
    }

    /// The length of the oldest piece in flight, which is of `wqe`.
    #[inline]
    fn unanswered_len(&self, wqe: &Wqe) -> u32 {
        (wqe.len as u32 - self.flight.answered.offset).min(FRAGMENT)
    }

    /// That piece is done.
    #[inline]
    fn pass_answered(&mut self, node: &Node, wqe: &Wqe) {
        self.flight.fetches -= u32::from(wqe.opcode.returns_data());
        self.flight.pieces -= 1;
        self.flight.retries = Retries::default();
        if self.flight.answered.pass(self.unanswered_len(wqe), wqe.len as u32, self.attr.path_mtu) {
            self.complete_oldest(node, Status::Success);
        }
    }

    #[inline(never)]
    pub(super) fn complete_oldest(&mut self, node: &Node, status: Status) {
        self.retire_oldest(node, status);
    }

    #[inline(always)]
    fn retire_oldest(&mut self, node: &Node, status: Status) {
        let Some(&Wqe { wr_id, opcode, flags, len, is_own, .. }) = self.queue.get(0) else {
            return;
        };
        let upto = self.queue.pop();
        let Flight { next, answered, begun, .. } = &mut self.flight;
        for place in [&mut next.wqe, &mut answered.wqe, begun] {
            *place = place.saturating_sub(1);
        }
        if let Some(counters) = self.counters.as_ref().filter(|_| !is_own) {
            counters.count_request(opcode.completion(), status, len as u32);
        }
        if is_own {
            if opcode == Opcode::Read {
                self.complete_tagged(node, wr_id, status, len as u32);
            }
        } else if status != Status::Success
            || self.setup.signal_all
            || flags.contains(SendFlags::SIGNALED)
        {
            let completion = Completion {
                wr_id,
                status,
                opcode: opcode.completion(),
                byte_len: len as u32,
                qpn: self.setup.identity.qpn,
                ..Completion::default()
            };
            node.complete(
                self.setup.send_cq,
                &completion,
                false,
                Credit::Sends { qp: self.setup.index, upto },
            );
        }
    }

    /// Calls off what is in flight, and goes back to the first piece that has no answer.
    fn rewind(&mut self, node: &Node) {
        let flight = &mut self.flight;
        if let Some(peer) = self.peer.as_ref().filter(|_| flight.pieces > 0) {
            peer.outbound().for_each(|link| link.cancel(flight.ticket));
        }
        flight.connection.iter_mut().for_each(|connection| connection.requester.clear());
        flight.ticket = Ticket::new(node, self.setup.index);
        (flight.next, flight.pieces, flight.fetches, flight.pause) = (flight.answered, 0, 0, None);
    }

    /// Forgets, as well, how far the oldest request had got.
    pub(super) fn abandon_oldest(&mut self, node: &Node) {
        self.flight.answered = Cursor { psn: self.flight.next.psn, ..Cursor::default() };
        self.flight.copies = None;
        self.rewind(node);
    }

    /// The next piece, which is the oldest, does not arrive. If it is unreliable, its message has
    /// been sent all the same.
    #[cold]
    fn lose(&mut self, node: &Node, wqe: &Wqe, setback: Setback, why: &str) {
        if self.flight.is_watched {
            self.capture_loss(node, wqe, why);
        }
        if self.transport().is_reliable() {
            return self.set_back(node, setback);
        }
        explain::lost(node, self);
        self.abandon_oldest(node);
        self.complete_oldest(node, Status::Success);
    }

    #[cold]
    fn set_back(&mut self, node: &Node, setback: Setback) {
        self.rewind(node);
        self.flight.begun = self.flight.begun.max(1);
        let (delay, failure) = match self.flight.retries.after(setback, &self.attr) {
            Next::RetryAfter(delay) => (delay, None),
            Next::FailAfter(Duration::ZERO, status) => return self.fail(node, status),
            Next::FailAfter(delay, status) => (delay, Some(status)),
        };
        explain::set_back(node, self, setback, delay);
        self.flight.pause = Some(Pause::ForTimer(failure));
        node.progress.set_timer(delay, self.flight.ticket);
    }

    pub fn timer_expired(&mut self, node: &Node) {
        match self.flight.pause.take() {
            Some(Pause::ForTimer(Some(status))) => self.fail(node, status),
            _ => self.transmit(node),
        }
    }

    /// The link has not moved for `stalled_for`. True if the QP has given up on what it has there.
    pub fn time_out(&mut self, node: &Node, stalled_for: Duration) -> bool {
        explain::stalled(node, self, stalled_for);
        if !self.transport().is_reliable() {
            // Sent again, it is dropped at the stalled link. Other members still get a multicast.
            self.rewind(node);
            self.transmit(node);
        } else if retry::patience(&self.attr).is_some_and(|patience| stalled_for >= patience) {
            self.fail(node, Status::RetryExceeded);
        } else {
            return false;
        }
        true
    }
}
