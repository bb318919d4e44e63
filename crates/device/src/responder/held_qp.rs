//! A QP whose record is locked while requests are executed: the host of the engine's responder.

use std::sync::atomic::{AtomicU8, Ordering};

use softverbs_engine::responder::{self, CopyFailure, Location, NotExecuted, ResponderHost};
use softverbs_observe::explain::{self, PeerView, RefusedRequest};
use softverbs_os::mapping::write_bytes;
use softverbs_proto::event::EventKind;
use softverbs_proto::ids::{Key, PdId, Psn};
use softverbs_proto::qp::{QpState, Transport};
use softverbs_proto::region::Region;
use softverbs_proto::responder::{Refusal, Request, Resources};
use softverbs_proto::statistics::Statistic;
use softverbs_proto::work::{CompletionOpcode, Sge, Status, WordOperation};
use softverbs_shm::keys::index_of;
use softverbs_shm::qp::{QpRecord, Snapshot};
use softverbs_shm::receive::{Outcome, Receive, ReceiveQueue};
use softverbs_shm::segment::Segment;

use super::access::{Access, read_word};
use crate::process::Process;

/// What has come of a request.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    Executed,
    /// With the responder's RNR timer.
    Refused(Refusal, u8),
    /// It cannot be executed just now. Whatever was done of it can be done again.
    Busy,
}

/// Who executes requests, and for whom. Its maker holds a lock that deregistration waits for.
pub struct Execution<'a, A> {
    pub process: &'a Process,
    /// The target's.
    pub segment: &'a Segment,
    pub access: A,
    /// For explanations: the other process of the two, if that is on this host.
    pub peer: &'a dyn Fn() -> Option<PeerView<'a>>,
}

/// The record whose lock is held: the QP's own, or on XRC the SRQ's.
#[derive(Clone, Copy)]
pub struct Home<'a> {
    pub index: u32,
    pub record: &'a QpRecord,
    pub life: u32,
}

pub struct HeldQp<'a, A> {
    pub execution: &'a Execution<'a, A>,
    pub record: &'a QpRecord,
    pub qp: Snapshot,
    /// `None` only if an XRC request names no SRQ of its target's domain.
    pub home: Option<Home<'a>>,
    pub receive: Option<(ReceiveQueue<'a>, Receive<'a>)>,
    /// The opcode of the receive's completion, if it is not the usual one.
    pub opcode: Option<CompletionOpcode>,
}

impl<'a, A: Access> HeldQp<'a, A> {
    #[inline(always)]
    pub fn new(
        execution: &'a Execution<'a, A>,
        record: &'a QpRecord,
        qp: Snapshot,
        home: Option<Home<'a>>,
    ) -> Self {
        Self { execution, record, qp, home, receive: None, opcode: None }
    }

    #[inline(always)]
    pub fn execute(mut self, request: &Request, payload: &[AtomicU8]) -> Verdict {
        let qp = self.qp.responder;
        match responder::execute(&mut self, &qp, request, payload) {
            Ok(()) => Verdict::Executed,
            Err(NotExecuted::Refused(Refusal::NoReceive)) => {
                self.look_for_receive(request, payload)
            }
            Err(cause) => self.conclude(request, cause, payload),
        }
    }

    /// The program may have posted a receive by a doorbell that nobody has seen yet.
    #[cold]
    fn look_for_receive(mut self, request: &Request, payload: &[AtomicU8]) -> Verdict {
        let (Execution { process, segment, .. }, qp) = (self.execution, self.qp.responder);
        let mut outcome = Err(NotExecuted::Refused(Refusal::NoReceive));
        if segment.has_doorbells.load(Ordering::Relaxed) != 0 && !A::IS_LOCAL {
            return Verdict::Busy;
        } else if A::IS_LOCAL && process.doorbells.fetch_receives(self.qp.identity.receive_queue.0)
        {
            outcome = responder::execute(&mut self, &qp, request, payload);
        }
        outcome.map_or_else(|cause| self.conclude(request, cause, payload), |()| Verdict::Executed)
    }

    /// Explains and counts a refusal, and then does what it calls for.
    #[cold]
    pub fn conclude(&self, request: &Request, cause: NotExecuted, payload: &[AtomicU8]) -> Verdict {
        let NotExecuted::Refused(refusal) = cause else { return Verdict::Busy };
        self.explain(request, refusal, payload);
        let counts = &self.execution.process.counts;
        counts.count(self.qp.identity.adapter, Statistic::of_refusal(refusal, request));
        responder::refuse(self, request, refusal);
        Verdict::Refused(refusal, self.qp.rnr_timer)
    }

    pub fn explain(&self, request: &Request, refusal: Refusal, payload: &[AtomicU8]) {
        let Execution { process, segment, peer, .. } = self.execution;
        let refused = RefusedRequest { request, segment, qp: Some(self.qp), receive: self.receive };
        explain::responder::refused(&process.explainer, peer(), &refused, refusal, payload);
    }

    /// Asks the QP's process to look at it.
    #[inline(always)]
    pub fn mark(&self) {
        if let Some(home) = self.home {
            self.execution.segment.mailbox.mark(home.index);
        }
    }
}

impl<A: Access> Resources for HeldQp<'_, A> {
    #[inline(always)]
    fn region(&self, key: Key) -> Option<Region> {
        self.execution.segment.region(key)
    }

    #[inline(always)]
    fn receive(&mut self) -> Option<u64> {
        self.execution.access.prepare_acknowledgement();
        let (record, qpn) = (self.record, self.qp.identity.qpn);
        let queue = self.execution.segment.receive_queue(self.qp.identity.receive_queue)?;
        let begun = record.receive().and_then(|slot| queue.slot(slot));
        let note = |slot| record.set_receive(Some(slot));
        let receive = match begun.filter(|slot| slot.is_claimed_by(qpn)) {
            Some(receive) => receive,
            // The owner flushes a queue under a stopped peer, but waits for its own threads.
            None if A::IS_LOCAL && !queue.is_srq() => queue.claim_alone(qpn, note)?,
            None => queue.claim(qpn, note)?,
        };
        if queue.passes_limit() {
            self.home?.record.raise(EventKind::SrqLimitReached);
            self.mark();
        }
        self.receive = Some((queue, receive));
        Some(receive.room())
    }

    #[inline(always)]
    fn has_srq(&self) -> bool {
        self.home.is_some()
    }

    #[inline(always)]
    fn has_address_handle(&self, port: u16) -> bool {
        self.execution.segment.has_address_handle(self.qp.identity.pd, port)
    }
}

impl<A: Access> ResponderHost for HeldQp<'_, A> {
    #[inline(always)]
    fn receive_buffers(&self) -> Option<(impl Iterator<Item = Sge>, PdId)> {
        self.receive.map(|(queue, receive)| (receive.sges(), queue.pd()))
    }

    #[inline(always)]
    fn only_receive_buffer(&self) -> Option<(Sge, PdId)> {
        self.receive.and_then(|(queue, receive)| Some((receive.only_sge()?, queue.pd())))
    }

    #[inline(always)]
    fn load(&self, from: Location, to: &[AtomicU8]) -> Result<(), CopyFailure> {
        self.execution.access.load(to, from)
    }

    #[inline(always)]
    fn store(
        &self,
        to: Location,
        from: &[AtomicU8],
        ends_message: bool,
    ) -> Result<(), CopyFailure> {
        let receiver = self.receive.filter(|_| to.is_receive_buffer).map(|_| self.qp.identity.qpn);
        self.execution.access.store((to, receiver), from, ends_message)
    }

    #[inline(always)]
    fn modify(
        &self,
        at: Location,
        operation: WordOperation,
        operands: &[AtomicU8],
    ) -> Result<(), CopyFailure> {
        let Execution { process, segment, access, .. } = self.execution;
        let lock = segment.atomic_lock(at.address);
        let _turn = lock.try_lock(process.member).ok_or(CopyFailure::Busy)?;
        let words = [read_word(operands), read_word(&operands[8..])];
        let old = access.modify(at, operation, words)?;
        write_bytes(operands, &old.to_ne_bytes());
        Ok(())
    }

    #[inline(always)]
    fn expect(&self, expected_psn: Psn) {
        let before = self.qp.progress;
        match self.qp.responder.transport {
            // The lock that is held is the SRQ's.
            Transport::XrcRecv => self.record.expect(before.life, expected_psn),
            _ => self.record.expect_locked(before.life, expected_psn),
        }
        if !before.established && before.state == QpState::Rtr {
            self.record.raise(EventKind::CommunicationEstablished);
            self.mark();
        }
    }

    #[inline(always)]
    fn invalidate(&self, key: Key) {
        self.execution.segment.keys[index_of(key)].invalidate(key);
    }

    #[inline(always)]
    fn complete_receive(&self, request: &Request, status: Status) {
        if let Some(((_, receive), Home { life, .. })) = self.receive.zip(self.home) {
            let (mut completion, owner) = (request.completion(status), request.addressee());
            completion.opcode = self.opcode.unwrap_or(completion.opcode);
            let outcome = Outcome { completion, solicited: request.solicited, owner, life };
            self.execution.access.complete(
                self.execution.segment,
                &self.qp.identity,
                receive,
                outcome,
            );
            self.record.set_receive(None);
        }
    }

    fn fail(&self, event: Option<EventKind>) {
        if self.record.fail(event) {
            self.mark();
        }
    }
}
