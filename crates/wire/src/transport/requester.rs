//! Sends a QP's packets, and sends them again until they are answered (IBA 9.7.6 and 9.7.8).

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use softverbs_proto::ids::Psn;
use softverbs_proto::qp::QpAttr;
use softverbs_proto::retry::{Next, Retries, Setback, ack_timeout};
use softverbs_proto::work::{Opcode, Status};

use super::Discard;
use super::framing::{Piece, is_fetch};
use super::pace::{Probe, Window};
use crate::packet::{Headers, Nak, Operation, Syndrome};

/// Within a long message, one packet in this many asks for an acknowledgement.
const ASK_EVERY: u32 = 16;
/// The responder may be software that waits for a processor, which cannot be seen from here. So there
/// is a floor, as adapters have.
const SHORTEST_TIMEOUT: Duration = Duration::from_millis(4);
/// A QP without a timeout reports silence once, after this long.
const LONG_SILENCE: Duration = Duration::from_secs(3);

/// Where a requester's bytes are, and where its packets go. `tag` is that of a [`Piece`], and
/// `offset` counts from the start of its message.
pub trait RequesterHost {
    /// Sends a packet with `len` of the message's bytes, or else nothing.
    fn send(&mut self, headers: &Headers, tag: u32, offset: u32, len: u32) -> Result<(), Status>;
    /// Stores what a read or an atomic has fetched.
    fn place(&mut self, tag: u32, offset: u32, data: &mut [u8]) -> Result<(), Status>;
}

/// What has become of the oldest piece.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Done,
    /// The requester does nothing more until it is cleared.
    Failed(Status),
}

/// After each call that is given the time, call [`Self::transmit`], drain [`Self::poll_outcome`] and
/// look at [`Self::deadline`].
#[derive(Debug)]
pub struct Requester {
    pieces: VecDeque<Piece>,
    /// The oldest packet without an answer, the next to send, and the first that was never sent.
    oldest: Psn,
    next: Psn,
    fresh: Psn,
    /// The piece that holds `next`, and how many of those before it are fetches.
    cursor: usize,
    fetches: u8,
    done: u32,
    failure: Option<Status>,
    window: Window,
    probe: Probe,
    retries: Retries,
    timeout_at: Option<Instant>,
    /// The end of the wait that an RNR NAK asked for, and that NAK's timer code.
    resume_at: Option<Instant>,
    rnr_timer: u8,
    /// It has gone back to `oldest` already, so more signs of the same loss mean nothing.
    recovering: bool,
    resent: u32,
}

impl Requester {
    /// It never has more than `largest_window` packets in flight, unless one read needs more.
    pub fn new(largest_window: u32) -> Self {
        Self {
            pieces: VecDeque::new(),
            oldest: Psn::default(),
            next: Psn::default(),
            fresh: Psn::default(),
            cursor: 0,
            fetches: 0,
            done: 0,
            failure: None,
            window: Window::new(largest_window),
            probe: Probe::default(),
            retries: Retries::default(),
            timeout_at: None,
            resume_at: None,
            rnr_timer: 0,
            recovering: false,
            resent: 0,
        }
    }

    /// Forgets every piece and outcome.
    pub fn clear(&mut self) {
        self.pieces.clear();
        (self.next, self.fresh, self.done, self.failure) = (self.oldest, self.oldest, 0, None);
        (self.timeout_at, self.resume_at, self.probe.due) = (None, None, None);
        self.rewind();
    }

    /// Whether it could soon send another piece.
    pub fn has_room(&self) -> bool {
        let end = self.pieces.back().map_or(self.oldest, |piece| piece.request.next_psn());
        end.since(self.oldest) < self.window.size()
    }

    /// The piece's PSN follows that of the one before, if that is still here.
    pub fn push(&mut self, piece: Piece) {
        if self.pieces.is_empty() {
            let psn = piece.request.psn;
            (self.oldest, self.next, self.fresh) = (psn, psn, psn);
        }
        self.pieces.push_back(piece);
    }

    pub fn poll_outcome(&mut self) -> Option<Outcome> {
        if self.done == 0 {
            return self.failure.map(Outcome::Failed);
        }
        self.done -= 1;
        Some(Outcome::Done)
    }

    /// When to call [`Self::handle_timeout`].
    pub fn deadline(&self) -> Option<Instant> {
        self.resume_at.or_else(|| self.timeout_at.into_iter().chain(self.probe.due).min())
    }

    pub fn retries(&self) -> Retries {
        self.retries
    }

    /// How many packets it has sent again since the last call.
    pub fn take_resent(&mut self) -> u32 {
        std::mem::take(&mut self.resent)
    }

    /// Sends what the window and the limit on reads allow.
    pub fn transmit(&mut self, now: Instant, attr: &QpAttr, host: &mut impl RequesterHost) {
        while self.failure.is_none()
            && self.resume_at.is_none()
            && let Some(piece) = self.pieces.get(self.cursor)
        {
            let (request, psn) = (&piece.request, self.next);
            let (is_fetch, end) = (is_fetch(request.opcode), request.next_psn());
            let is_reliable = request.transport.is_reliable();
            let (ahead, span) = (psn.since(self.oldest), if is_fetch { end.since(psn) } else { 1 });
            let is_full = ahead > 0 && ahead + span > self.window.size();
            if is_full || is_fetch && self.fetches >= attr.max_rd_atomic.max(1) {
                return;
            }
            let ends = psn.after(span) == end;
            let asks = ends || ahead + span == self.window.size() || psn.get() % ASK_EVERY == 0;
            let (mut headers, (offset, len)) = (piece.headers(psn), piece.extent(psn));
            headers.bth.ack_request = is_reliable && asks;
            let len = if headers.operation.has_payload() { len } else { 0 };
            if let Err(status) = host.send(&headers, piece.tag, offset, len) {
                // Earlier packets are answered first, and then this one is tried again.
                self.failure = (ahead == 0).then_some(status);
                return;
            }
            self.next = psn.after(span);
            self.cursor += usize::from(ends);
            self.fetches += u8::from(is_fetch);
            if psn != self.fresh {
                self.resent += 1;
            } else {
                self.fresh = self.next;
                if headers.bth.ack_request {
                    self.probe.time(psn, now);
                }
            }
            if !is_reliable {
                self.pass(1, now, attr);
            } else if ahead == 0 {
                self.timeout_at = self.timeout_at.or_else(|| timeout(now, attr));
                self.probe.arm(now);
            }
        }
    }

    pub fn handle_response(
        &mut self,
        now: Instant,
        attr: &QpAttr,
        headers: &Headers,
        payload: &mut [u8],
        host: &mut impl RequesterHost,
    ) -> Result<(), Discard> {
        let psn = headers.bth.psn;
        if self.failure.is_some() || psn.since(self.oldest) >= self.fresh.since(self.oldest) {
            return Err(Discard::Duplicate);
        }
        let syndrome = headers.aeth.meaning().ok_or(Discard::Refused)?;
        let has_data = headers.operation != Operation::Acknowledge;
        if has_data && syndrome != Syndrome::Ack {
            return Err(Discard::Refused);
        }
        // Any response acknowledges what came before it (9.7.5.1.2).
        let is_plain = syndrome == Syndrome::Ack && !has_data;
        if !self.acknowledge(psn.after(is_plain.into()), now, attr) {
            self.go_back();
            return Err(Discard::OutOfSequence);
        }
        match syndrome {
            Syndrome::Ack if is_plain => {}
            Syndrome::Ack => match self.take_data(headers, payload, host) {
                Ok(()) => self.pass(1, now, attr),
                Err(status) => self.fail(status),
            },
            Syndrome::ReceiverNotReady(timer) => self.wait_for_receiver(timer, now, attr),
            Syndrome::Nak(Nak::Sequence) => self.go_back(),
            Syndrome::Nak(Nak::InvalidRequest) => self.fail(Status::RemoteInvalidRequest),
            Syndrome::Nak(Nak::RemoteAccess) => self.fail(Status::RemoteAccessError),
            Syndrome::Nak(Nak::RemoteOperation) => self.fail(Status::RemoteOperationError),
        }
        Ok(())
    }

    /// Says what it has waited out, if that was an RNR timer or the QP's timeout and it goes on.
    pub fn handle_timeout(&mut self, now: Instant, attr: &QpAttr) -> Option<Setback> {
        self.deadline().filter(|&deadline| deadline <= now)?;
        if self.resume_at.take().is_some() {
            return Some(Setback::NotReady { timer: self.rnr_timer });
        }
        let is_timeout = self.timeout_at.is_some_and(|timeout| timeout <= now);
        if is_timeout {
            match self.retries.after(Setback::Silence, attr) {
                Next::RetryAfter(_) => self.timeout_at = timeout(now, attr),
                Next::FailAfter(_, status) => {
                    self.fail(status);
                    return None;
                }
                Next::Wait => {
                    self.timeout_at = None;
                    return Some(Setback::Silence);
                }
            }
        }
        self.probe.back_off();
        self.recovering = false;
        self.go_back();
        is_timeout.then_some(Setback::Silence)
    }

    /// Takes the packets before `end` as done. False if a fetch among them lacks its response.
    fn acknowledge(&mut self, end: Psn, now: Instant, attr: &QpAttr) -> bool {
        while let Some(Piece { request, .. }) = self.pieces.front().filter(|_| self.oldest != end) {
            if is_fetch(request.opcode) {
                return false;
            }
            self.pass(end.since(self.oldest).min(request.next_psn().since(self.oldest)), now, attr);
        }
        true
    }

    fn take_data(
        &self,
        headers: &Headers,
        payload: &mut [u8],
        host: &mut impl RequesterHost,
    ) -> Result<(), Status> {
        let piece = self.pieces.front().ok_or(Status::BadResponse)?;
        let (opcode, (offset, len)) = (piece.request.opcode, piece.extent(self.oldest));
        if !is_fetch(opcode) || opcode.is_atomic() == headers.operation.is_read_response() {
            return Err(Status::BadResponse);
        }
        match opcode {
            Opcode::Read if payload.len() != len as usize => Err(Status::LocalLengthError),
            Opcode::Read => host.place(piece.tag, offset, payload),
            Opcode::Flush | Opcode::AtomicWrite => Ok(()),
            _ => host.place(piece.tag, 0, &mut headers.original.to_ne_bytes()),
        }
    }

    /// `count` packets of the oldest piece are done.
    fn pass(&mut self, count: u32, now: Instant, attr: &QpAttr) {
        self.window.grow(count);
        self.probe.note_progress(self.oldest, count, now);
        self.probe.is_lossy |= std::mem::take(&mut self.recovering);
        if self.next.since(self.oldest) < count {
            self.next = self.oldest.after(count);
        }
        self.oldest = self.oldest.after(count);
        let oldest = self.oldest;
        if let Some(piece) = self.pieces.pop_front_if(|piece| piece.request.next_psn() == oldest) {
            self.done += 1;
            if self.cursor > 0 {
                self.cursor -= 1;
                self.fetches -= u8::from(is_fetch(piece.request.opcode));
            }
        }
        (self.retries, self.resume_at) = (Retries::default(), None);
        (self.timeout_at, self.probe.due) = (None, None);
        if self.oldest != self.next {
            self.timeout_at = timeout(now, attr);
            self.probe.arm(now);
        }
    }

    fn go_back(&mut self) {
        if self.resume_at.is_none() && !std::mem::replace(&mut self.recovering, true) {
            self.window.halve();
            self.rewind();
        }
    }

    fn rewind(&mut self) {
        (self.next, self.cursor, self.fetches) = (self.oldest, 0, 0);
        self.probe.forget_sample();
    }

    fn wait_for_receiver(&mut self, timer: u8, now: Instant, attr: &QpAttr) {
        if self.resume_at.is_some() {
            return;
        }
        match self.retries.after(Setback::NotReady { timer }, attr) {
            Next::RetryAfter(delay) => {
                (self.resume_at, self.rnr_timer) = (Some(now + delay), timer);
                (self.timeout_at, self.probe.due) = (None, None);
                self.window.halve();
                self.rewind();
            }
            Next::FailAfter(_, status) => self.fail(status),
            Next::Wait => {}
        }
    }

    fn fail(&mut self, status: Status) {
        self.failure = Some(status);
        (self.timeout_at, self.resume_at, self.probe.due) = (None, None, None);
    }
}

fn timeout(now: Instant, attr: &QpAttr) -> Option<Instant> {
    Some(now + ack_timeout(attr.timeout).map_or(LONG_SILENCE, |it| it.max(SHORTEST_TIMEOUT)))
}
