//! The requester's state, and what each event does to it (IBA 9.7.6 and 9.7.8).

use std::sync::atomic::AtomicU8;
use std::time::{Duration, Instant};

use softverbs_proto::address::Mtu;
use softverbs_proto::ids::Psn;
use softverbs_proto::qp::{QpAttr, QpState, Transport};
use softverbs_proto::retry::{Next, Retries, RetryReason, ack_timeout};
use softverbs_proto::work::Status;

use super::cursor::{Cursor, cut};
use super::flow::FlowControl;
use super::host::{Carrier, Fragment, NotSent, RequesterHost, Sent, Work};

/// After this many RNR NAKs, a request's timer is no longer urgent.
const MANY_RNR_NAKS: u8 = 64;

/// Why the requester is not sending.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Pause {
    ForRoom,
    /// Until `resume_at`. Then it fails with the status, or else goes on.
    ForTimer(Option<Status>),
    /// A fragment is lost and the QP has no timeout. Only a later request, which draws a sequence
    /// NAK, makes it try again.
    UntilNak,
    Failed(Status),
}

/// After a work request is posted and after each `handle_` call, call [`Self::transmit`] and then
/// look at [`Self::failure`].
#[derive(Debug)]
pub struct Requester {
    /// The first byte that has no response. It always belongs to the oldest work request.
    oldest: Cursor,
    /// The next byte to send.
    next: Cursor,
    /// How many work requests have been begun. Draining the send queue finishes these.
    begun: usize,
    /// The fragments in flight that need a response of their own.
    fetches: u32,
    pause: Option<Pause>,
    retries: Retries,
    transport: Transport,
    mtu: Mtu,
    /// The most data that the carrier moves at once, and the most that one read asks for.
    data_len: u32,
    read_len: u32,
    /// Present if the QP is reliable and its carrier is lossy.
    flow: Option<Box<FlowControl>>,
    resume_at: Option<Instant>,
    /// The earliest timer that the host has been asked for.
    timer: Option<Instant>,
}

impl Requester {
    /// It sends nothing before [`Self::set_path`].
    pub fn new(transport: Transport) -> Self {
        Self {
            oldest: Cursor::default(),
            next: Cursor::default(),
            begun: 0,
            fetches: 0,
            pause: None,
            retries: Retries::default(),
            transport,
            mtu: Mtu::MAX,
            data_len: Mtu::MAX.bytes(),
            read_len: Mtu::MAX.bytes(),
            flow: None,
            resume_at: None,
            timer: None,
        }
    }

    /// Nothing may be in flight.
    pub fn set_path(&mut self, carrier: Carrier, mtu: Mtu) {
        let window;
        (self.mtu, (self.data_len, self.read_len, window)) = match carrier {
            Carrier::Lossless { fragment_len } => (mtu, (fragment_len, fragment_len, None)),
            Carrier::Lossy { read_len, largest_window } => (
                mtu,
                (mtu.bytes(), read_len, self.transport.is_reliable().then_some(largest_window)),
            ),
        };
        self.flow =
            window.map(|window| Box::new(FlowControl::new(self.transport, window, self.next.psn)));
    }

    /// Sets the PSN of the next packet. Nothing may be in flight.
    pub fn start_at(&mut self, psn: Psn) {
        (self.oldest.psn, self.next.psn) = (psn, psn);
        self.flow.iter_mut().for_each(|flow| flow.restart(psn));
    }

    pub fn next_psn(&self) -> Psn {
        self.next.psn
    }

    /// Whether every work request that was begun has completed.
    #[inline]
    pub fn is_drained(&self) -> bool {
        self.begun == 0
    }

    #[inline]
    pub fn has_fragments_in_flight(&self) -> bool {
        self.next.psn != self.oldest.psn
    }

    /// Whether waiting a moment is likely to get more done.
    pub fn is_moving(&self) -> bool {
        self.has_fragments_in_flight() || self.pause == Some(Pause::ForRoom)
    }

    /// Whether [`Self::transmit`] would do nothing, for a send queue of this length on a lossless
    /// carrier.
    #[inline]
    pub fn has_sent(&self, queued: usize) -> bool {
        self.next.place == queued && self.pause.is_none()
    }

    #[inline]
    pub fn is_paused(&self) -> bool {
        self.pause.is_some()
    }

    #[inline]
    pub fn waits_for_room(&self) -> bool {
        self.pause == Some(Pause::ForRoom)
    }

    /// The status with which the oldest work request has failed. The requester then does nothing
    /// until [`Self::abandon`] is called.
    #[inline]
    pub fn failure(&self) -> Option<Status> {
        if let Some(Pause::Failed(status)) = self.pause { Some(status) } else { None }
    }

    /// The same for a transport on which that ends one request, and the others go on.
    pub fn take_failure(&mut self) -> Option<Status> {
        self.failure().inspect(|_| self.pause = None)
    }

    /// On a lossy carrier, whether a response with this PSN can still mean anything.
    pub fn awaits_response_to(&self, psn: Psn) -> bool {
        let is_outstanding = |flow: &FlowControl| flow.is_outstanding(psn, self.oldest.psn);
        self.failure().is_none() && self.flow.as_deref().is_some_and(is_outstanding)
    }

    /// The first data without a response, as much of it as the carrier moves at once. `work` is the
    /// oldest work request.
    #[inline]
    pub fn oldest_fragment(&self, work: Work) -> Fragment {
        let Cursor { offset, psn, .. } = self.oldest;
        let len = cut(work, offset, self.data_len);
        Fragment { work, place: 0, offset, len, psn, is_oldest: true, asks_for_ack: false }
    }

    /// Sends all that the QP's state, fences, flow control and the carrier allow.
    #[inline(always)]
    pub fn transmit(&mut self, host: &mut impl RequesterHost) {
        while self.pause.is_none()
            && let Some(work) = host.work(self.next.place)
            && self.step(host, work)
        {}
        if self.flow.is_some() {
            self.update_timer(host);
        }
    }

    /// Whether it has sent all of a queue of this length on a lossless carrier, and would send more at
    /// once. Sending a [`Self::whole_fragment`] leaves that so.
    #[inline(always)]
    pub fn is_caught_up(&self, attr: &QpAttr, queued: usize) -> bool {
        self.has_sent(queued)
            && self.flow.is_none()
            && self.retries.rnr_naks() == 0
            && attr.state == QpState::Rts
    }

    /// For a requester that was caught up before `work` was posted: whether [`Self::transmit`] would
    /// send it at once, as one fragment. A caller that knows the opcode can do that in fewer
    /// instructions. It then calls [`Self::note_whole_in_flight`], or else `transmit`.
    #[inline(always)]
    pub fn sends_whole(&self, work: Work) -> bool {
        work.len <= self.data_len && !work.opcode.is_local() && !work.is_fenced
    }

    #[inline(always)]
    pub fn whole_fragment(&self, work: Work) -> Fragment {
        let (Cursor { place, psn, .. }, is_oldest) = (self.next, !self.has_fragments_in_flight());
        Fragment { work, place, offset: 0, len: work.len, psn, is_oldest, asks_for_ack: false }
    }

    #[inline(always)]
    pub fn note_whole_in_flight(&mut self, work: Work) {
        self.next.place += 1;
        self.next.psn = self.next.psn.after(self.mtu.packets(work.len));
        self.begun = self.next.place;
        self.fetches += u32::from(work.opcode.needs_response());
    }

    /// Tries to send the next fragment, which is of `work`. Returns whether to try for another.
    #[inline(always)]
    fn step(&mut self, host: &mut impl RequesterHost, work: Work) -> bool {
        let Some(fragment) = self.next_fragment(host.attr(), work) else { return false };
        if work.opcode.is_local() {
            return self.execute_locally(host, fragment);
        }
        match host.send(&fragment) {
            Ok(sent) => self.note_sent(host, &fragment, sent),
            Err(cause) => return self.note_not_sent(host, cause),
        }
        true
    }

    /// `None` if the next fragment of `work` must wait.
    #[inline(always)]
    fn next_fragment(&self, attr: &QpAttr, work: Work) -> Option<Fragment> {
        let Cursor { place, offset, psn } = self.next;
        let is_oldest = !self.has_fragments_in_flight();
        // What is sent may be sent again, but a memory window must change only once. And after an
        // RNR NAK, whatever followed a fragment that is refused again would be sent in vain.
        let goes_alone = work.opcode.is_local() || self.retries.rnr_naks() > 0;
        let is_fenced = work.is_fenced && offset == 0 && self.fetches > 0;
        let may_begin = attr.state == QpState::Rts || place < self.begun;
        if !may_begin || !is_oldest && (goes_alone || is_fenced) {
            return None;
        }
        let is_fetch = work.opcode.needs_response();
        let len = cut(work, offset, if is_fetch { self.read_len } else { self.data_len });
        let mut asks_for_ack = false;
        if let Some(flow) = &self.flow {
            let most_fetches = FlowControl::attr(Some(flow), attr).max_rd_atomic.max(1);
            if is_fetch && self.fetches >= most_fetches.into() {
                return None;
            }
            asks_for_ack = flow.admit(psn, psn.since(self.oldest.psn), self.mtu.packets(len))?;
            asks_for_ack |= goes_alone || is_fetch || offset + len == work.len;
        }
        Some(Fragment { work, place, offset, len, psn, is_oldest, asks_for_ack })
    }

    /// Returns whether to try for another fragment.
    #[cold]
    fn execute_locally(&mut self, host: &mut impl RequesterHost, fragment: Fragment) -> bool {
        match host.execute_locally(&fragment) {
            Ok(()) => self.complete_oldest(host, Status::Success),
            Err(cause) => return self.note_not_sent(host, cause),
        }
        true
    }

    /// The carrier has taken the next fragment.
    #[inline(always)]
    fn note_in_flight(&mut self, fragment: &Fragment) {
        let Fragment { work, place, offset, len, psn, .. } = *fragment;
        let psn = psn.after(self.mtu.packets(len));
        self.next = match offset + len {
            end if end == work.len => Cursor { place: place + 1, offset: 0, psn },
            end => Cursor { place, offset: end, psn },
        };
        self.begun = self.begun.max(place + 1);
        self.fetches += u32::from(work.opcode.needs_response());
    }

    #[inline(always)]
    fn note_sent(&mut self, host: &mut impl RequesterHost, fragment: &Fragment, sent: Sent) {
        self.note_in_flight(fragment);
        if sent == Sent::Finished {
            self.stop_waiting(host);
        } else if self.flow.is_some() {
            self.note_packet(host, fragment);
        }
    }

    /// The middle packets of its message follow it in one step, as far as they can.
    #[inline(never)]
    fn note_packet(&mut self, host: &mut impl RequesterHost, fragment: &Fragment) {
        let Fragment { psn, len, asks_for_ack, is_oldest, .. } = *fragment;
        let Some(flow) = &mut self.flow else { return };
        if flow.note_sent(psn, self.mtu.packets(len), asks_for_ack, || host.now()) {
            host.note_resend();
        }
        if is_oldest {
            let now = host.now();
            flow.start_timers(host.attr(), now);
        }
        let Cursor { offset, psn, .. } = self.next;
        if offset > 0 && !fragment.work.opcode.needs_response() && self.retries.rnr_naks() == 0 {
            let middle = (fragment.work.len - offset - 1) / len;
            let count = flow.admit_quietly(psn, psn.since(self.oldest.psn), middle);
            let first =
                Fragment { offset, psn, is_oldest: false, asks_for_ack: false, ..*fragment };
            if count > 0
                && let sent @ 1.. = host.send_middle(&first, count)
            {
                flow.note_sent(psn, sent, false, || host.now());
                self.note_in_flight(&Fragment { len: sent * len, ..first });
            }
        }
    }

    /// Returns whether to try for another fragment.
    #[cold]
    fn note_not_sent(&mut self, host: &mut impl RequesterHost, cause: NotSent) -> bool {
        match cause {
            NotSent::NoRoom => self.pause = Some(Pause::ForRoom),
            NotSent::Delayed(delay) => self.wait(host, delay, None),
            NotSent::AfterEarlier => return false,
            NotSent::Held => {
                self.flow.iter_mut().for_each(|flow| flow.is_paced = true);
                return false;
            }
            _ if self.has_fragments_in_flight() => return false,
            NotSent::OtherCarrier(carrier, mtu) => self.set_path(carrier, mtu),
            NotSent::Failed(status) => self.fail(status),
            NotSent::Lost if self.transport.is_reliable() => self.handle_loss(host),
            NotSent::Lost => {
                // An unreliable message has been sent all the same.
                self.abandon(host);
                self.complete_oldest(host, Status::Success);
            }
        }
        true
    }

    /// Takes the unreliable fragments in flight as delivered.
    #[inline(never)]
    pub fn stop_waiting(&mut self, host: &mut impl RequesterHost) {
        self.handle_ack(host, self.next.psn);
    }

    /// The carrier has room again.
    pub fn resume(&mut self) {
        self.pause.take_if(|pause| *pause == Pause::ForRoom);
    }

    /// A work request has been added to the send queue.
    #[inline]
    pub fn handle_post(&mut self) {
        self.pause.take_if(|pause| *pause == Pause::UntilNak);
    }

    /// Every packet before `end` has been executed. Returns false if one of them needs a response of
    /// its own, which therefore has been lost.
    #[inline(always)]
    pub fn handle_ack(&mut self, host: &mut impl RequesterHost, end: Psn) -> bool {
        let count = end.since(self.oldest.psn);
        let mut left = count;
        if left > 1 && self.oldest.offset == 0 {
            let removed = host.remove_silent(left);
            left -= removed;
            self.next.place = self.next.place.saturating_sub(removed as usize);
            self.begun = self.begun.saturating_sub(removed as usize);
        }
        while left > 0
            && let Some(work) = host.work(0)
            && !work.opcode.needs_response()
        {
            let packets = self.mtu.packets(work.len - self.oldest.offset);
            if packets > left {
                self.oldest.offset += std::mem::take(&mut left) * self.mtu.bytes();
                break;
            }
            left -= packets;
            self.complete_oldest(host, Status::Success);
        }
        if left < count {
            self.note_progress(host, count - left);
        }
        left == 0
    }

    /// The response to [`Self::oldest_fragment`] has come, and `data` starts with what it fetched.
    pub fn handle_data(&mut self, host: &mut impl RequesterHost, data: &[AtomicU8]) {
        let Some(work) = host.work(0) else { return };
        let Fragment { offset, len, .. } = self.oldest_fragment(work);
        if work.opcode.returns_data() {
            let data = data.get(..len as usize).ok_or(Status::BadResponse);
            if let Err(status) = data.and_then(|data| host.scatter(offset, data)) {
                return self.fail(status);
            }
        }
        self.oldest.offset += len;
        if self.oldest.offset == work.len || self.oldest.offset.is_multiple_of(self.read_len) {
            self.fetches = self.fetches.saturating_sub(1);
        }
        if self.oldest.offset == work.len {
            self.complete_oldest(host, Status::Success);
        }
        self.note_progress(host, self.mtu.packets(len));
    }

    /// `count` packets have their response, and `oldest.offset` is past them.
    #[inline(always)]
    fn note_progress(&mut self, host: &mut impl RequesterHost, count: u32) {
        let first = self.oldest.psn;
        self.oldest.psn = first.after(count);
        self.retries = Retries::default();
        self.pause.take_if(|pause| matches!(pause, Pause::ForTimer(_) | Pause::UntilNak));
        if self.flow.is_some() {
            self.note_packet_progress(host, first, count);
        }
    }

    #[inline(never)]
    fn note_packet_progress(&mut self, host: &mut impl RequesterHost, first: Psn, count: u32) {
        // The response may be to packets that were about to be sent again.
        if self.next.psn.since(first) <= count {
            (self.next, self.fetches) = (self.oldest, 0);
        }
        let (now, has_more) = (host.now(), self.has_fragments_in_flight());
        if let Some(flow) = &mut self.flow {
            flow.note_progress(first, count, now);
            if has_more {
                flow.start_timers(host.attr(), now);
            }
        }
    }

    /// The responder had no receive for the oldest fragment.
    #[cold]
    pub fn handle_rnr_nak(&mut self, host: &mut impl RequesterHost, timer: u8) {
        // With nothing in flight, this is a copy of a NAK that has been obeyed.
        if self.has_fragments_in_flight() {
            self.flow.iter_mut().for_each(|flow| flow.slow_down());
            self.retry_later(host, RetryReason::RnrNak { timer });
        }
    }

    /// The oldest fragment is known to get no response. So the wait for the QP's timeout begins.
    #[cold]
    pub fn handle_loss(&mut self, host: &mut impl RequesterHost) {
        self.retry_later(host, RetryReason::Timeout);
    }

    fn retry_later(&mut self, host: &mut impl RequesterHost, reason: RetryReason) {
        self.go_back(host);
        self.begun = self.begun.max(1);
        self.flow.iter_mut().for_each(|flow| flow.stop_timers());
        let attr = FlowControl::attr(self.flow.as_deref(), host.attr());
        let (delay, failure) = match self.retries.after(reason, attr) {
            Next::RetryAfter(delay) => (delay, None),
            Next::FailAfter(Duration::ZERO, status) => return self.fail(status),
            Next::FailAfter(delay, status) => (delay, Some(status)),
            Next::Wait => {
                self.pause = Some(Pause::UntilNak);
                return self.note_retry(host, reason, Duration::MAX);
            }
        };
        self.note_retry(host, reason, delay);
        self.wait(host, delay, failure);
    }

    /// Whether a sequence NAK would make it try again sooner.
    pub fn waits_to_retry(&self) -> bool {
        !self.has_fragments_in_flight()
            && matches!(self.pause, Some(Pause::ForTimer(None) | Pause::UntilNak))
    }

    /// A later request has shown the responder that the oldest is missing (IBA 9.7.5.2.2).
    #[cold]
    pub fn handle_sequence_nak(&mut self, host: &mut impl RequesterHost) {
        if self.has_fragments_in_flight() && self.flow.as_mut().is_none_or(|it| it.begin_recovery())
        {
            self.go_back(host);
        }
    }

    /// Ends the wait that [`Self::waits_to_retry`] tells of.
    pub fn retry_now(&mut self) {
        self.pause = None;
    }

    /// The time has come that a timer was set for. A call at any other time does no harm.
    #[cold]
    pub fn handle_timeout(&mut self, host: &mut impl RequesterHost) {
        let now = host.now();
        self.timer.take_if(|timer| *timer <= now);
        if let Some(Pause::ForTimer(failure)) = self.pause
            && self.resume_at.is_some_and(|due| due <= now)
        {
            self.pause = failure.map(Pause::Failed);
        }
        let is_due = |flow: &&mut FlowControl| flow.deadline().is_some_and(|due| due <= now);
        if let Some(flow) = self.flow.as_deref_mut().filter(is_due) {
            if flow.expire(now) {
                self.handle_silence(host);
            } else {
                self.handle_sequence_nak(host);
            }
        }
        self.update_timer(host);
    }

    /// On a lossy carrier, the QP's timeout has passed without a response.
    fn handle_silence(&mut self, host: &mut impl RequesterHost) {
        let attr = FlowControl::attr(self.flow.as_deref(), host.attr());
        let delay = ack_timeout(attr.timeout).unwrap_or(Duration::MAX);
        match self.retries.after(RetryReason::Timeout, attr) {
            Next::RetryAfter(_) => self.handle_sequence_nak(host),
            Next::FailAfter(_, status) => return self.fail(status),
            Next::Wait => {}
        }
        self.note_retry(host, RetryReason::Timeout, delay);
    }

    fn note_retry(&self, host: &mut impl RequesterHost, reason: RetryReason, delay: Duration) {
        if let Some(work) = host.work(0) {
            host.note_retry(&self.oldest_fragment(work), reason, delay);
        }
    }

    fn wait(&mut self, host: &mut impl RequesterHost, delay: Duration, failure: Option<Status>) {
        (self.pause, self.resume_at) = (Some(Pause::ForTimer(failure)), Some(host.now() + delay));
        self.update_timer(host);
    }

    /// Deadlines move later with each response. So a timer that is too early is left to expire.
    #[inline(never)]
    fn update_timer(&mut self, host: &mut impl RequesterHost) {
        let pause = self.resume_at.filter(|_| matches!(self.pause, Some(Pause::ForTimer(_))));
        let deadline = pause.into_iter().chain(self.flow.as_ref().and_then(|it| it.deadline()));
        if let Some(due) = deadline.min().filter(|&due| self.timer.is_none_or(|set| due < set)) {
            self.timer = Some(due);
            host.set_timer(due, self.retries.rnr_naks() < MANY_RNR_NAKS);
        }
    }

    /// The oldest work request fails.
    #[cold]
    pub fn fail(&mut self, status: Status) {
        self.pause = Some(Pause::Failed(status));
        self.flow.iter_mut().for_each(|flow| flow.stop_timers());
    }

    /// Goes back to the first byte that has no response.
    fn go_back(&mut self, host: &mut impl RequesterHost) {
        host.recall();
        (self.next, self.fetches, self.pause) = (self.oldest, 0, None);
    }

    /// Gives up on all that has been sent, so that [`Self::complete_oldest`] can end the requests.
    #[cold]
    pub fn abandon(&mut self, host: &mut impl RequesterHost) {
        self.oldest.offset = 0;
        self.start_at(self.next.psn);
        self.retries = Retries::default();
        self.go_back(host);
    }

    /// On a transport that keeps no order: the oldest fragment has its response, but `work`, which
    /// it is of, has failed. Returns whether that has nothing more in flight, and so can be removed.
    pub fn pass_over(&mut self, work: Work) -> bool {
        let Fragment { offset, len, psn, .. } = self.oldest_fragment(work);
        self.oldest =
            Cursor { place: 0, offset: offset + len, psn: psn.after(self.mtu.packets(len)) };
        self.fetches = self.fetches.saturating_sub(work.opcode.needs_response().into());
        let is_over = offset + len == work.len || !self.has_fragments_in_flight();
        if is_over {
            self.restart_oldest();
        }
        is_over
    }

    /// Forgets how far the oldest work request has come. It has nothing in flight.
    pub fn restart_oldest(&mut self) {
        self.oldest.offset = 0;
        if self.next.place == 0 {
            self.next.offset = 0;
        }
    }

    /// The host removes the oldest work request from the send queue.
    #[inline(always)]
    pub fn forget_oldest(&mut self) {
        self.oldest.offset = 0;
        self.next.place = self.next.place.saturating_sub(1);
        self.begun = self.begun.saturating_sub(1);
    }

    #[inline(always)]
    pub fn complete_oldest(&mut self, host: &mut impl RequesterHost, status: Status) {
        self.forget_oldest();
        host.complete(status);
    }
}
