//! Gives the engine's requester a QP's send queue, its carrier, and the time.

use std::sync::atomic::AtomicU8;
use std::time::{Duration, Instant};

use softverbs_engine::requester::{Fragment, NotSent, RequesterHost, Sent, Work};
use softverbs_observe::Error;
use softverbs_observe::capture::UNANSWERED;
use softverbs_observe::journal::Counter;
use softverbs_os::memory::mark_payload_initialised;
use softverbs_proto::ids::Key;
use softverbs_proto::qp::{QpAttr, Transport};
use softverbs_proto::retry::RetryReason;
use softverbs_proto::work::{Opcode, Status};

use super::capture::Captured;
use super::context::QpContext;
use super::explain::with_oldest;
use super::outgoing::{connected, connectionless, datagram, frame, packet};
use super::postponed::Setback;
use super::timing::departure;
use super::{buffers, completion, injection};
use crate::carrier::udp::Outbox;
use crate::carrier::{Endpoint, quiesce};
use crate::process::timers::Timer;

/// It lasts for one event. Dropping it sends the packets that have gathered in its outbox.
pub struct Host<'a> {
    endpoint: &'a Endpoint,
    pub qp: &'a mut QpContext,
    pub outbox: Option<Outbox<'a>>,
    /// The QP has waited for room on its link, and so goes before those that still do.
    pub has_turn: bool,
}

impl<'a> Host<'a> {
    #[inline(always)]
    pub fn new(endpoint: &'a Endpoint, qp: &'a mut QpContext) -> Self {
        Self { endpoint, qp, outbox: None, has_turn: false }
    }

    /// A new carrier is chosen here.
    #[inline(always)]
    fn give_to_carrier(&mut self, fragment: &Fragment) -> Result<Sent, NotSent> {
        let (endpoint, qp) = (self.endpoint, &mut *self.qp);
        if !fragment.work.opcode.runs_on(qp.transport()) {
            return Err(reject_opcode(qp, fragment));
        }
        buffers::check_before_sending(&endpoint.process, qp, fragment).map_err(NotSent::Failed)?;
        if qp.transport().names_destination() || qp.transport() == Transport::RawPacket {
            match qp.transport() {
                Transport::Ud => datagram::send(endpoint, qp, *fragment, self.has_turn),
                Transport::RawPacket => frame::send(endpoint, qp, *fragment, self.has_turn),
                _ => connectionless::send(endpoint, qp, fragment, self.has_turn, &mut self.outbox),
            }
        } else if qp.remote.is_some() {
            departure::admit_to_wire(&endpoint.process, qp, fragment)?;
            let sent = packet::send(endpoint, qp, fragment, &mut self.outbox)?;
            departure::note_sent(&endpoint.process, qp, fragment, false);
            Ok(sent)
        } else {
            connected::send(endpoint, qp, fragment, self.has_turn)
        }
    }

    /// The carrier has found nowhere to send the fragment, and so has not looked at its buffers.
    #[cold]
    fn note_dead_end(&mut self, fragment: Fragment) -> NotSent {
        let (process, qp) = (&self.endpoint.process, &*self.qp);
        if let (0, Err(status)) = (fragment.offset, buffers::check(process, qp, qp.wqe(&fragment)))
        {
            return NotSent::Failed(status);
        }
        if fragment.is_oldest && process.board.has_notices() {
            let why = qp.paths.obstacle().unwrap_or(UNANSWERED);
            Captured::of(process, qp, &fragment).inspect(|captured| captured.record_loss(why));
        }
        self.note_not_sent(fragment, NotSent::Lost)
    }

    /// Nothing else tells the user of an unreliable message that is lost. One of SRD is retried
    /// without holding up the others.
    #[cold]
    fn note_not_sent(&mut self, fragment: Fragment, cause: NotSent) -> NotSent {
        // What another host may have seen is sent again on the same connection.
        if cause != NotSent::Lost || !fragment.is_oldest || self.qp.begun_on_connection() > 0 {
            return cause;
        } else if let Some(postponed) = &mut self.qp.postponed {
            return postponed.set_back(Setback::Retry(RetryReason::Timeout));
        } else if !self.qp.transport().is_reliable() {
            with_oldest(&self.endpoint.process, self.qp, &fragment, |oldest, history| {
                oldest.lost(history)
            });
        }
        cause
    }
}

/// For a request that the profile's provider has not checked.
#[cold]
fn reject_opcode(qp: &mut QpContext, fragment: &Fragment) -> NotSent {
    let cause = Error::WrongTransport(fragment.work.opcode, qp.transport());
    if fragment.is_oldest {
        qp.history().note_cause(cause);
    }
    NotSent::Failed(Status::LocalOperationError)
}

impl RequesterHost for Host<'_> {
    #[inline(always)]
    fn attr(&self) -> &QpAttr {
        &self.qp.attr
    }

    #[inline(always)]
    fn work(&self, place: usize) -> Option<Work> {
        self.qp.work(place)
    }

    #[inline(always)]
    fn complete(&mut self, status: Status) {
        completion::complete_oldest(&self.endpoint.process, self.qp, status);
    }

    #[inline(always)]
    fn remove_silent(&mut self, most: u32) -> u32 {
        if self.qp.reports_all() { 0 } else { self.qp.queue.pop_silent(most) }
    }

    fn execute_locally(&mut self, fragment: &Fragment) -> Result<(), NotSent> {
        let (endpoint, qp) = (self.endpoint, &mut *self.qp);
        injection::intercept(endpoint, qp, fragment)?;
        // Taking a key away waits for every outbox.
        self.outbox = None;
        let (windows, wqe, wait) = (&endpoint.process.windows, qp.wqe(fragment), || {
            quiesce::wait_for_responders(endpoint)
        });
        let outcome = match qp.queue.bindings.front().filter(|_| wqe.opcode == Opcode::BindWindow) {
            Some(binding) => windows.bind(&qp.setup.identity, binding, wait),
            None => windows.invalidate(&qp.setup.identity, Key(wqe.imm), wait),
        };
        outcome.map_err(|error| {
            qp.history().note_cause(error);
            NotSent::Failed(Status::BindError)
        })
    }

    fn scatter(&mut self, offset: u32, data: &[AtomicU8]) -> Result<(), Status> {
        mark_payload_initialised(data);
        let wqe = self.qp.queue.get(0).ok_or(Status::BadResponse)?;
        buffers::scatter(&self.endpoint.process, self.qp, wqe, offset, data)
    }

    #[inline(always)]
    fn send(&mut self, fragment: &Fragment) -> Result<Sent, NotSent> {
        if let Err(cause) = injection::intercept(self.endpoint, self.qp, fragment) {
            return Err(self.note_not_sent(*fragment, cause));
        }
        match self.give_to_carrier(fragment) {
            Err(NotSent::Lost) => Err(self.note_dead_end(*fragment)),
            outcome => outcome,
        }
    }

    fn send_middle(&mut self, first: &Fragment, count: u32) -> u32 {
        let (process, qp) = (&self.endpoint.process, &*self.qp);
        let is_plain = qp.transport() == Transport::Rc
            && !injection::may_intercept(self.endpoint, qp)
            && !process.board.has_timing()
            && qp.timed.is_none();
        let outbox = self.outbox.as_mut().filter(|_| is_plain);
        outbox.map_or(0, |outbox| packet::send_middle(process, qp, first, count, outbox))
    }

    fn recall(&mut self) {
        for link in self.qp.peer.iter().flat_map(|peer| peer.outbound()) {
            link.cancel(self.qp.attempt);
        }
        self.qp.begin_attempt(&self.endpoint.process);
        self.qp.copies = None;
    }

    fn now(&mut self) -> Instant {
        Instant::now()
    }

    fn set_timer(&mut self, due: Instant, is_urgent: bool) {
        self.endpoint.process.progress.set_timer(
            Instant::now(),
            due,
            Timer::Qp(self.qp.setup.index),
            is_urgent,
        );
    }

    fn note_retry(&mut self, fragment: &Fragment, reason: RetryReason, delay: Duration) {
        self.endpoint.process.counts.count_retry(self.qp.setup.identity.adapter, reason);
        with_oldest(&self.endpoint.process, self.qp, fragment, |oldest, history| {
            oldest.retried(history, reason, delay)
        });
    }

    fn note_resend(&mut self) {
        Counter::WireResent.add_to(&self.endpoint.process.segment);
    }
}
