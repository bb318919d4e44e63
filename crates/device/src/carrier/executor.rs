//! Executes a link's requests: the responder's checks, the copy, and what follows from them.
//!
//! The same code runs in the target and in a sender that visits it. They differ only in how they
//! reach the target's memory, and in who makes the completion.

use std::sync::atomic::{AtomicU8, Ordering};

use softverbs_os::fabric::MemberId;
use softverbs_os::mapping::{Shareable, read_bytes, write_bytes};
use softverbs_os::memory::{self, CopyError, Fault, ProcessMemory};
use softverbs_proto::event::EventKind;
use softverbs_proto::ids::{Key, Qpn};
use softverbs_proto::qp::{QpState, Transport};
use softverbs_proto::region::{Access, KeyFault, Region};
use softverbs_proto::responder::{Damage, Place, Refusal, Request, Resources, admit};
use softverbs_proto::work::{Opcode, Status, window};
use softverbs_shm::qp::{Progress, QpRecord, Snapshot};
use softverbs_shm::receive::{Outcome, Receive, ReceiveQueue};
use softverbs_shm::ring::Slot;
use softverbs_shm::segment::{SEATS, Seat, Segment};

use super::link::{Link, payload_len};
use super::peer::Peer;
use crate::node::Node;
use crate::node::completions::Credit;

/// After a payload this large, the sender is told at once, so that it can refill the room.
const WORTH_TELLING: u32 = 4096;
/// Requests executed in one visit. The target gets its chance between visits.
const VISIT: usize = 16;

impl Node {
    /// Executes up to `budget` requests from `peer`, and says whether there were any.
    #[inline]
    pub fn serve(&self, peer: &Peer, link: &Link, budget: usize) -> bool {
        let Some(mut ring) = link.ring.try_execute(self.member) else { return false };
        let executor = Executor { segment: &self.segment, member: self.member, role: Owner(self) };
        let mut done = 0;
        while let Some(slot) = ring.peek().filter(|_| done < budget) {
            let request = slot.request();
            if executor.execute(link, slot, request.as_ref()).is_err() {
                break;
            }
            ring.advance();
            done += 1;
            if request.is_some_and(|request| request.len >= WORTH_TELLING) {
                ring.acknowledge();
            }
        }
        drop(ring);
        if done > 0 {
            peer.ring(self);
        }
        done > 0
    }
}

/// Executes our own requests in `peer`, and says how far that got if anywhere. Unless the peer is
/// `absent`, only plain reads and writes.
pub(super) fn visit(node: &Node, peer: &Peer, link: &Link, absent: bool) -> Option<u64> {
    let (segment, memory) = (peer.segment()?, peer.memory()?);
    let first = node.member.first_block() as usize;
    let mut seats = (first..first + SEATS).map(|at| &segment.seats[at % SEATS]);
    let mut ring = link.ring.try_execute(node.member)?;
    let (seat, _seated) = seats.find_map(|seat| Some((seat, seat.lock.try_enter(node.member)?)))?;
    seat.order.renew();
    let executor = Executor { segment, member: node.member, role: Visitor { memory, seat } };
    let start = link.ring.executed();
    for _ in 0..VISIT {
        let Some(slot) = ring.peek() else { break };
        let request = slot.request();
        if let Some(request) = &request {
            // Without a copy, nothing would show that the peer has died.
            let in_vain = request.len == 0 && peer.has_ended();
            if in_vain || !absent && !matches!(request.opcode, Opcode::Write | Opcode::Read) {
                break;
            }
            seat.qpn.store(request.dest_qpn.get(), Ordering::Relaxed);
        }
        if executor.execute(link, slot, request.as_ref()).is_err() {
            break;
        }
        // One at a time, so that if we die, only one request is in doubt.
        ring.advance();
        ring.acknowledge();
    }
    if segment.mailbox.has_receives() || segment.mailbox.has_marks() {
        peer.ring(node);
    }
    Some(link.ring.executed()).filter(|&end| end != start)
}

/// Puts a working QP in the error state, and leaves the rest to its owner.
#[cold]
pub fn break_qp(segment: &Segment, qpn: Qpn, event: Option<EventKind>) {
    let Some((index, record)) = segment.qp(qpn) else { return };
    let works = |progress: &Progress| !matches!(progress.state, QpState::Reset | QpState::Error);
    let broken = record
        .update(|old| Some(old).filter(works).map(|old| Progress { state: QpState::Error, ..old }));
    if broken.is_some() {
        event.into_iter().for_each(|event| record.raise(event));
        segment.mailbox.mark(index);
    }
}

/// How an executor reaches the target. Addresses come from regions that it has just looked up,
/// under a lock that deregistration waits for.
trait Role {
    fn load(&self, to: &[AtomicU8], address: u64) -> Result<(), CopyError>;
    fn store(&self, address: u64, from: &[AtomicU8], ends_message: bool) -> Result<(), CopyError>;
    /// Applies an atomic, and returns what the word held.
    fn modify(&self, address: u64, opcode: Opcode, operands: [u64; 2]) -> Result<u64, CopyError>;
    fn complete(&self, segment: &Segment, qp: &Snapshot, receive: Receive<'_>, outcome: Outcome);
}

struct Owner<'a>(&'a Node);

impl Role for Owner<'_> {
    #[inline]
    fn load(&self, to: &[AtomicU8], address: u64) -> Result<(), CopyError> {
        // SAFETY: the range is registered.
        unsafe { memory::load(to, address) }.map_err(|Fault| CopyError::Unmapped)
    }

    #[inline]
    fn store(&self, address: u64, from: &[AtomicU8], ends_message: bool) -> Result<(), CopyError> {
        let store = if ends_message { memory::store_last_byte_last } else { memory::store };
        // SAFETY: the range is registered for writing.
        unsafe { store(address, from) }.map_err(|Fault| CopyError::Unmapped)
    }

    fn modify(
        &self,
        address: u64,
        opcode: Opcode,
        [first, swap]: [u64; 2],
    ) -> Result<u64, CopyError> {
        // SAFETY: the word is registered for writing, and the responder checked its alignment.
        let old = unsafe {
            match opcode {
                Opcode::CompareSwap => memory::compare_swap(address, first, swap),
                _ => memory::fetch_add(address, first),
            }
        };
        old.map_err(|Fault| CopyError::Unmapped)
    }

    #[inline]
    fn complete(&self, _: &Segment, qp: &Snapshot, receive: Receive<'_>, outcome: Outcome) {
        // Those that a visitor finished come first.
        self.0.collect_receives();
        if let Some(wr_id) = receive.take_back(qp.identity.qpn) {
            let completion = softverbs_proto::work::Completion { wr_id, ..outcome.completion };
            let credit = Credit::Receive { queue: qp.identity.receive_queue, slot: receive.number };
            self.0.complete(qp.identity.receive_cq, &completion, outcome.solicited, credit);
        }
    }
}

struct Visitor<'a> {
    memory: &'a ProcessMemory,
    seat: &'a Seat,
}

impl Role for Visitor<'_> {
    fn load(&self, to: &[AtomicU8], address: u64) -> Result<(), CopyError> {
        self.memory.read(&self.seat.order, to, address)
    }

    fn store(&self, address: u64, from: &[AtomicU8], ends_message: bool) -> Result<(), CopyError> {
        let write = if ends_message { ProcessMemory::write } else { ProcessMemory::write_whole };
        write(self.memory, &self.seat.order, address, from)
    }

    fn modify(
        &self,
        address: u64,
        opcode: Opcode,
        [first, swap]: [u64; 2],
    ) -> Result<u64, CopyError> {
        let word = <[AtomicU8; 8]>::zeroed();
        self.load(&word, address)?;
        let old = read_word(&word);
        let new = match opcode {
            Opcode::CompareSwap if old != first => return Ok(old),
            Opcode::CompareSwap => swap,
            _ => old.wrapping_add(first),
        };
        write_bytes(&word, &new.to_ne_bytes());
        self.store(address, &word, false).map(|()| old)
    }

    fn complete(&self, segment: &Segment, qp: &Snapshot, receive: Receive<'_>, outcome: Outcome) {
        if receive.finish(&outcome) {
            segment.mailbox.deliver(qp.identity.receive_queue, &receive);
        }
    }
}

fn read_word(bytes: &[AtomicU8]) -> u64 {
    let mut word = [0; 8];
    read_bytes(&mut word, bytes);
    u64::from_ne_bytes(word)
}

/// The request cannot be executed just now. Whatever was done of it can be done again.
struct Later;

enum Failure {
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

/// One QP, locked for one request.
struct Target<'a> {
    segment: &'a Segment,
    index: u32,
    record: &'a QpRecord,
    qp: &'a Snapshot,
    receive: Option<(ReceiveQueue<'a>, Receive<'a>)>,
}

impl Target<'_> {
    #[cold]
    fn raise(&self, event: EventKind) {
        self.record.raise(event);
        self.segment.mailbox.mark(self.index);
    }
}

impl Resources for Target<'_> {
    #[inline]
    fn region(&self, key: Key) -> Option<Region> {
        self.segment.region(key)
    }

    #[inline]
    fn receive(&mut self) -> Option<u64> {
        let (record, qpn) = (self.record, self.qp.identity.qpn);
        let queue = self.segment.receive_queue(self.qp.identity.receive_queue)?;
        let begun = record
            .receive()
            .and_then(|slot| queue.slot(slot))
            .filter(|slot| slot.is_claimed_by(qpn));
        let receive = begun.or_else(|| queue.claim(qpn, |slot| record.set_receive(Some(slot))))?;
        if queue.passes_limit() {
            self.raise(EventKind::SrqLimitReached);
        }
        self.receive = Some((queue, receive));
        Some(receive.sges().map(|sge| u64::from(sge.length)).sum())
    }
}

struct Executor<'a, R> {
    segment: &'a Segment,
    member: MemberId,
    role: R,
}

impl<R: Role> Executor<'_, R> {
    #[inline]
    fn execute(&self, link: &Link, slot: &Slot, request: Option<&Request>) -> Result<(), Later> {
        let parts = request.and_then(|request| {
            let payload = link.payload(slot, slot.data_offset(), payload_len(request))?;
            Some((request, payload, self.segment.qp(request.dest_qpn)?))
        });
        let Some((request, payload, (index, record))) = parts else {
            slot.refuse(Refusal::NoSuchQp, 0);
            return Ok(());
        };
        let _held = record.lock.try_lock(self.member).ok_or(Later)?;
        let Some(qp) = &record.snapshot() else {
            slot.refuse(Refusal::NoSuchQp, 0);
            return Ok(());
        };
        let target = &mut Target { segment: self.segment, index, record, qp, receive: None };
        let admitted = admit(request, &qp.responder, target).map_err(Failure::Refused);
        match admitted.and_then(|place| self.transfer(target, request, place, payload)) {
            Ok(()) => self.commit(target, request),
            Err(Failure::Later) => return Err(Later),
            Err(Failure::Refused(refusal)) => {
                slot.refuse(refusal, qp.rnr_timer);
                self.suffer(target, request, refusal);
            }
        }
        Ok(())
    }

    #[inline]
    fn transfer(
        &self,
        target: &Target<'_>,
        request: &Request,
        place: Place,
        payload: &[AtomicU8],
    ) -> Result<(), Failure> {
        let copied = match (place, request.opcode) {
            (Place::Empty, _) => Ok(()),
            (Place::Receive(offset), _) => return self.scatter(target, request, offset, payload),
            (Place::Memory(address), Opcode::Read) => self.role.load(payload, address),
            (Place::Memory(address), opcode) if opcode.is_atomic() => {
                let _turn = self
                    .segment
                    .atomic_lock(address)
                    .try_lock(self.member)
                    .ok_or(Failure::Later)?;
                let operands = [read_word(payload), read_word(&payload[8..])];
                self.role
                    .modify(address, opcode, operands)
                    .map(|old| write_bytes(payload, &old.to_ne_bytes()))
            }
            (Place::Memory(address), _) => self.role.store(address, payload, request.is_last()),
        };
        copied.map_err(|error| Failure::of_copy(error, Refusal::RemoteKey))
    }

    #[inline]
    fn scatter(
        &self,
        target: &Target<'_>,
        request: &Request,
        offset: u32,
        mut payload: &[AtomicU8],
    ) -> Result<(), Failure> {
        let Some((queue, receive)) = &target.receive else { return Ok(()) };
        for part in window(receive.sges(), offset, request.len) {
            let address = (self.segment.region(part.lkey).ok_or(KeyFault::Unknown))
                .and_then(|region| {
                    region.translate(queue.pd(), Access::LOCAL_WRITE, part.addr, part.length)
                })
                .map_err(|fault| Failure::Refused(Refusal::ReceiveKey(fault)))?;
            let (bytes, rest) = payload.split_at(part.length as usize);
            payload = rest;
            let stored = self.role.store(address, bytes, rest.is_empty() && request.is_last());
            stored.map_err(|error| Failure::of_copy(error, Refusal::ReceiveKey))?;
        }
        Ok(())
    }

    #[inline]
    fn commit(&self, target: &Target<'_>, request: &Request) {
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
                target.raise(EventKind::CommunicationEstablished);
            }
        }
        if request.is_last() {
            self.complete_receive(target, request, Status::Success);
        }
    }

    #[cold]
    fn suffer(&self, target: &Target<'_>, request: &Request, refusal: Refusal) {
        match refusal.damage(request.transport) {
            Damage::None => {}
            Damage::Qp(event) => break_qp(self.segment, request.dest_qpn, Some(event)),
            Damage::Receive(status) => {
                // In this order, whoever sees the completion sees the state too.
                break_qp(self.segment, request.dest_qpn, None);
                self.complete_receive(target, request, status);
            }
        }
    }

    #[inline]
    fn complete_receive(&self, target: &Target<'_>, request: &Request, status: Status) {
        if let Some((_, receive)) = target.receive {
            let (completion, life) = (request.completion(status), target.qp.progress.life);
            let outcome = Outcome { completion, solicited: request.solicited, life };
            self.role.complete(self.segment, target.qp, receive, outcome);
            target.record.set_receive(None);
        }
    }
}
