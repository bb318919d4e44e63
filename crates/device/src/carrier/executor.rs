//! Executes one request: the responder's checks, the copy, and what follows from them.

use std::sync::atomic::{AtomicU8, Ordering};

use softverbs_os::mapping::write_bytes;
use softverbs_os::memory::CopyError;
use softverbs_proto::event::EventKind;
use softverbs_proto::ids::{Key, PdId, Qpn};
use softverbs_proto::qp::{QpState, Transport};
use softverbs_proto::region::{Access, KeyFault, Region};
use softverbs_proto::responder::{Damage, Place, Refusal, Request, Resources, admit};
use softverbs_proto::work::{CompletionOpcode, Opcode, Sge, Status, window};
use softverbs_shm::keys::index_of;
use softverbs_shm::qp::{Identity, Progress, QpRecord, Snapshot};
use softverbs_shm::receive::{Outcome, Receive, ReceiveQueue};
use softverbs_shm::segment::Segment;

use super::role::{Role, read_word};
use crate::node::Node;
use crate::seam::explain::responder::{self as explain, Scene};

/// Puts a working QP in the error state, and leaves the rest to its owner.
#[cold]
pub fn break_qp(segment: &Segment, qpn: Qpn, event: Option<EventKind>) {
    if let Some((index, _)) = segment.qp(qpn).filter(|(_, record)| record.fail(event)) {
        segment.mailbox.mark(index);
    }
}

/// The request cannot be executed just now. Whatever was done of it can be done again.
pub struct Later;

/// A refusal comes with the responder's RNR timer.
pub type Verdict = Result<(), (Refusal, u8)>;

pub(super) enum Failure {
    Later,
    Refused(Refusal),
}

impl Failure {
    fn of_copy(error: CopyError, refusal: fn(KeyFault) -> Refusal) -> Self {
        match error {
            CopyError::Unmapped => Self::Refused(refusal(KeyFault::Unmapped)),
            CopyError::NotDone => Self::Later,
        }
    }
}

const NOBODY: Verdict = Err((Refusal::NoSuchQp, 0));

/// One QP, for one request.
pub(super) struct Target<'a> {
    pub segment: &'a Segment,
    pub record: &'a QpRecord,
    pub qp: &'a Snapshot,
    /// `None` only if an XRC request names no SRQ of its target's domain.
    pub home: Option<Home<'a>>,
    pub receive: Option<(ReceiveQueue<'a>, Receive<'a>)>,
    /// That of the receive's completion, if it is not the usual one.
    pub opcode: Option<CompletionOpcode>,
}

/// The record in the segment whose lock is held: the QP's own, or on XRC the SRQ's.
#[derive(Clone, Copy)]
pub(super) struct Home<'a> {
    index: u32,
    record: &'a QpRecord,
    life: u32,
}

impl<'a> Target<'a> {
    #[inline(always)]
    fn new(
        segment: &'a Segment,
        record: &'a QpRecord,
        qp: &'a Snapshot,
        home: Option<Home<'a>>,
    ) -> Self {
        Self { segment, record, qp, home, receive: None, opcode: None }
    }

    #[inline(always)]
    fn raise(&self, record: &QpRecord, event: EventKind) {
        record.raise(event);
        self.mark();
    }

    #[cold]
    pub fn fail(&self, event: Option<EventKind>) {
        if self.record.fail(event) {
            self.mark();
        }
    }

    #[inline(always)]
    pub fn mark(&self) {
        if let Some(home) = self.home {
            self.segment.mailbox.mark(home.index);
        }
    }
}

impl Resources for Target<'_> {
    #[inline(always)]
    fn region(&self, key: Key) -> Option<Region> {
        self.segment.region(key)
    }

    #[inline(always)]
    fn receive(&mut self) -> Option<u64> {
        let (record, qpn) = (self.record, self.qp.identity.qpn);
        let queue = self.segment.receive_queue(self.qp.identity.receive_queue)?;
        let begun = record
            .receive()
            .and_then(|slot| queue.slot(slot))
            .filter(|slot| slot.is_claimed_by(qpn));
        let receive = match begun {
            Some(receive) => receive,
            None => queue.claim(qpn, |slot| record.set_receive(Some(slot)))?,
        };
        if queue.passes_limit() {
            self.raise(self.home?.record, EventKind::SrqLimitReached);
        }
        self.receive = Some((queue, receive));
        Some(receive.sges().map(|sge| u64::from(sge.length)).sum())
    }

    #[inline]
    fn has_srq(&self) -> bool {
        self.home.is_some()
    }
}

/// Its maker holds a lock that [`Node::wait_for_responders`] waits for.
pub struct Executor<'a, R> {
    pub node: &'a Node,
    /// The target's.
    pub segment: &'a Segment,
    pub role: R,
}

impl<R: Role> Executor<'_, R> {
    /// `payload` has `link::payload_len` bytes, and takes what a read or an atomic returns.
    #[inline]
    pub fn execute(&self, request: &Request, payload: &[AtomicU8]) -> Result<Verdict, Later> {
        if request.transport == Transport::XrcSend {
            return self.execute_xrc(request, payload);
        }
        let nobody = || Ok(self.find_nobody(request, payload));
        let Some((index, record)) = self.segment.qp(request.dest_qpn) else { return nobody() };

        let _held = record.lock.try_lock(self.node.member).ok_or(Later)?;
        let Some(qp) = &record.snapshot() else { return nobody() };
        let home = Some(Home { index, record, life: qp.progress.life });
        let target = || Target::new(self.segment, record, qp, home);
        if qp.identity.matches_tags && request.opcode.is_send() {
            return self.execute_tagged(target(), request, payload);
        }
        self.respond(target(), request, payload)
    }

    /// The way of success alone, which is small enough to inline whole and so to trim to what the
    /// caller knows of the request. After `None`, [`Self::execute`] finds out what is the matter.
    #[inline(always)]
    pub fn try_execute(&self, request: &Request, payload: &[AtomicU8]) -> Option<()> {
        let (index, record) = self.segment.qp(request.dest_qpn)?;
        let _held = record.lock.try_lock(self.node.member)?;
        let qp = &record.snapshot().filter(|qp| !qp.identity.matches_tags)?;
        let home = Some(Home { index, record, life: qp.progress.life });
        let target = &mut Target::new(self.segment, record, qp, home);
        let place = admit(request, &qp.responder, target).ok()?;
        self.transfer(target, request, place, payload).ok()?;
        self.commit(target, request);
        Some(())
    }

    /// The connection is the target QP's, but the domain and the queues are the SRQ's.
    #[inline(never)]
    fn execute_xrc(&self, request: &Request, payload: &[AtomicU8]) -> Result<Verdict, Later> {
        let Some(record) = self.node.xrc_target(request.dest_qpn).map(|it| it.record) else {
            return Ok(NOBODY);
        };
        let srq = self.segment.qp(request.srqn);
        let _held =
            srq.map(|(_, it)| it.lock.try_lock(self.node.member).ok_or(Later)).transpose()?;
        let Some(mut qp) = record.snapshot() else { return Ok(NOBODY) };
        let domain = record.domain.load(Ordering::Relaxed);
        let home = srq.and_then(|(index, record)| {
            let Snapshot { identity, progress, .. } = record.snapshot()?;
            let is_open =
                (identity.transport, progress.state) == (Transport::XrcRecv, QpState::Rtr);
            qp.identity = Identity { qpn: request.dest_qpn, ..identity };
            qp.responder.pd = identity.pd;
            // The adapter has failed under the SRQ, and so nothing answers.
            if (identity.transport, progress.state) == (Transport::XrcRecv, QpState::Error) {
                qp.responder.state = QpState::Error;
            }
            (is_open && record.domain.load(Ordering::Relaxed) == domain).then_some(Home {
                index,
                record,
                life: progress.life,
            })
        });
        if home.is_none() && !self.node.xrc_target_exists(request.dest_qpn) {
            return Ok(NOBODY);
        }
        self.respond(Target::new(self.segment, record, &qp, home), request, payload)
    }

    #[inline(never)]
    pub(super) fn respond(
        &self,
        mut target: Target<'_>,
        request: &Request,
        payload: &[AtomicU8],
    ) -> Result<Verdict, Later> {
        let (qp, target) = (target.qp, &mut target);
        let admitted = admit(request, &qp.responder, target).map_err(Failure::Refused);
        match admitted.and_then(|place| self.transfer(target, request, place, payload)) {
            Ok(()) => {
                self.commit(target, request);
                Ok(Ok(()))
            }
            Err(Failure::Later) => Err(Later),
            Err(Failure::Refused(refusal)) => {
                self.suffer(target, request, refusal, payload);
                Ok(Err((refusal, qp.rnr_timer)))
            }
        }
    }

    #[inline(always)]
    fn transfer(
        &self,
        target: &Target<'_>,
        request: &Request,
        place: Place,
        payload: &[AtomicU8],
    ) -> Result<(), Failure> {
        let key = Key(request.key);
        let copied = match (place, request.opcode) {
            (Place::Empty, _) => Ok(()),
            (Place::Receive(offset), _) => {
                let Some((queue, receive)) = &target.receive else { return Ok(()) };
                return self.scatter(
                    receive.sges(),
                    queue.pd(),
                    offset,
                    payload,
                    request.is_last(),
                );
            }
            (Place::Memory(address), Opcode::Read) => self.role.load(payload, (key, address)),
            (Place::Memory(address), opcode) if opcode.is_one_word() => {
                let _turn = self
                    .segment
                    .atomic_lock(address)
                    .try_lock(self.node.member)
                    .ok_or(Failure::Later)?;
                let operands = [read_word(payload), read_word(&payload[8..])];
                self.role
                    .modify((key, address), opcode, operands)
                    .map(|old| write_bytes(payload, &old.to_ne_bytes()))
            }
            (Place::Memory(address), _) => {
                self.role.store((key, address), payload, request.is_last())
            }
        };
        copied.map_err(|error| Failure::of_copy(error, Refusal::RemoteKey))
    }

    #[inline(always)]
    pub(super) fn scatter(
        &self,
        sges: impl Iterator<Item = Sge>,
        pd: PdId,
        offset: u32,
        mut payload: &[AtomicU8],
        ends_message: bool,
    ) -> Result<(), Failure> {
        for part in window(sges, offset, payload.len() as u32) {
            let address = (self.segment.region(part.lkey).ok_or(KeyFault::Unknown))
                .and_then(|region| {
                    region.translate(pd, Access::LOCAL_WRITE, part.addr, part.length)
                })
                .map_err(|fault| Failure::Refused(Refusal::ReceiveKey(fault)))?;
            let (bytes, rest) = payload.split_at(part.length as usize);
            payload = rest;
            let stored =
                self.role.store((part.lkey, address), bytes, rest.is_empty() && ends_message);
            stored.map_err(|error| Failure::of_copy(error, Refusal::ReceiveKey))?;
        }
        Ok(())
    }

    #[inline(always)]
    pub(super) fn commit(&self, target: &Target<'_>, request: &Request) {
        let before = target.qp.progress;
        if request.transport != Transport::Ud {
            let expected_psn = request.next_psn();
            target.record.update(|now| {
                (now.life == before.life).then_some(Progress {
                    expected_psn,
                    established: true,
                    ..now
                })
            });
            if !before.established && before.state == QpState::Rtr {
                target.raise(target.record, EventKind::CommunicationEstablished);
            }
        }
        if request.is_last() {
            if request.opcode == Opcode::SendWithInvalidate {
                self.segment.keys[index_of(Key(request.imm))].invalidate(Key(request.imm));
            }
            self.complete_receive(target, request, Status::Success);
        }
    }

    #[cold]
    fn find_nobody(&self, request: &Request, payload: &[AtomicU8]) -> Verdict {
        let scene = Scene { request, segment: self.segment, qp: None, receive: None };
        explain::refused(self.node, &scene, Refusal::NoSuchQp, payload);
        NOBODY
    }

    /// Comes before the refusal does its damage.
    #[cold]
    pub(super) fn explain(
        &self,
        target: &Target<'_>,
        request: &Request,
        refusal: Refusal,
        payload: &[AtomicU8],
    ) {
        let (qp, receive) = (Some(*target.qp), target.receive);
        let scene = Scene { request, segment: self.segment, qp, receive };
        explain::refused(self.node, &scene, refusal, payload);
    }

    #[cold]
    fn suffer(
        &self,
        target: &Target<'_>,
        request: &Request,
        refusal: Refusal,
        payload: &[AtomicU8],
    ) {
        self.explain(target, request, refusal, payload);
        match refusal.damage(request) {
            Damage::None => {}
            Damage::Qp(event) => target.fail(Some(event)),
            Damage::Receive(status) => {
                // In this order, whoever sees the completion sees the state too.
                target.fail(None);
                self.complete_receive(target, request, status);
            }
        }
    }

    #[inline(always)]
    fn complete_receive(&self, target: &Target<'_>, request: &Request, status: Status) {
        if let Some(((_, receive), Home { life, .. })) = target.receive.zip(target.home) {
            let (mut completion, owner) = (request.completion(status), request.addressee());
            completion.opcode = target.opcode.unwrap_or(completion.opcode);
            let outcome = Outcome { completion, solicited: request.solicited, owner, life };
            self.role.complete(self.segment, target.qp, receive, outcome);
            target.record.set_receive(None);
        }
    }
}
