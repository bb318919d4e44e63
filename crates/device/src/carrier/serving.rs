//! Takes requests off a link and has them executed: in the target, or in a sender that visits it.

use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use softverbs_proto::responder::{Refusal, Request};
use softverbs_proto::work::Opcode;
use softverbs_shm::ring::{self, Slot};
use softverbs_shm::segment::SEATS;

use super::executor::{Executor, Later};
use super::link::{Link, SLOTS, payload_len};
use super::peer::Peer;
use super::role::{Owner, Role, Visitor};
use crate::node::Node;

/// After a payload this large, the sender is told at once, so that it can refill the room.
const WORTH_TELLING: u32 = 4096;
/// Requests executed in one visit. The target gets its chance between visits.
const VISIT: usize = 16;

/// Requests of a stream that are fetched together, and about what it takes to post as many.
const BATCH: usize = 8;
const BATCH_TIME: Duration = Duration::from_nanos(800);

/// Keeps a batch behind a streaming sender. On its heels, every look at an empty slot would take
/// the cache line that it is about to fill, and each request would cost both a transfer.
fn gather(ring: &mut ring::Executor<'_, SLOTS>) {
    if !ring.has_ahead(2 * BATCH as u64 - 1) {
        ring.acknowledge();
        let start = Instant::now();
        while start.elapsed() < BATCH_TIME {}
    }
    ring.prefetch(BATCH as u64);
}

impl Node {
    /// Executes up to `budget` requests from `peer`, and says whether there were any.
    #[inline]
    pub fn serve(&self, peer: &Peer, link: &Link, budget: usize) -> bool {
        self.collect_replies();
        let (mut done, has_met_reply) = self.serve_up_to(peer, link, budget, 0);
        if has_met_reply {
            let end = link.ring.end_of_work(budget - done);
            peer.take_answers(self);
            done += self.serve_up_to(peer, link, budget - done, end).0;
        }
        if done > 0 {
            peer.ring(self);
        }
        done > 0
    }

    /// Says how many requests it has executed. Slots before `answered` had arrived when our answers
    /// were last read. It stops at a later slot that may be the reply to a request of ours, and
    /// says so.
    #[inline(never)]
    pub(super) fn serve_up_to(
        &self,
        peer: &Peer,
        link: &Link,
        budget: usize,
        answered: u64,
    ) -> (usize, bool) {
        let Some(mut ring) = link.ring.try_execute(self.member) else { return (0, false) };
        let executor = Executor { node: self, segment: &self.segment, role: Owner(self) };
        let mut done = 0;
        while let Some(slot) = ring.peek().filter(|_| done < budget) {
            if ring.position() >= answered && slot.consumes_receive() && peer.owes_answers() {
                return (done, true);
            } else if !slot.is_streaming() {
                // Either cache line would otherwise hold up this request's completion.
                ring.prepare_to_acknowledge();
                ring.prefetch(2);
            } else if done % BATCH == 0 {
                gather(&mut ring);
            }
            let mut len = execute_plain(&executor, link, slot, Opcode::Send);
            if len.is_none() {
                len = execute_plain(&executor, link, slot, Opcode::Write);
            }
            let Some(len) = len.or_else(|| execute_any(self, link, slot)) else { break };
            ring.advance();
            done += 1;
            if len >= WORTH_TELLING {
                ring.acknowledge();
            }
        }
        (done, false)
    }
}

/// Executes our own requests in `peer`, and says how far that got if anywhere. Unless the peer is
/// `absent`, only plain reads and writes.
pub(super) fn visit(node: &Node, peer: &Peer, link: &Link, absent: bool) -> Option<u64> {
    let (segment, memory) = (peer.segment()?, peer.memory()?);
    let first = node.member.first_block() as usize;
    let mut seats =
        segment.seats.iter().zip(&segment.orders).cycle().skip(first % SEATS).take(SEATS);
    let mut ring = link.ring.try_execute(node.member)?;
    let (seat, order, _seated) =
        seats.find_map(|(seat, order)| Some((seat, order, seat.lock.try_enter(node.member)?)))?;
    order.renew();
    let role = Visitor { node, peer, segment, memory, order, peer_is_absent: absent };
    let executor = Executor { node, segment, role };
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
            seat.qpn.store(request.addressee().get(), Ordering::Relaxed);
        }
        if execute(&executor, link, slot, request.as_ref()).is_err() {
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

/// The short way for the commonest requests. Like the next, it returns the request's length.
#[inline(always)]
fn execute_plain(
    executor: &Executor<'_, Owner<'_>>,
    link: &Link,
    slot: &Slot,
    opcode: Opcode,
) -> Option<u32> {
    let request = &slot.plain_request(opcode)?;
    executor.try_execute(request, link.payload(slot, slot.data_offset(), request.len as usize)?)?;
    Some(request.len)
}

/// `None` if it cannot be done just now.
#[inline(never)]
fn execute_any(node: &Node, link: &Link, slot: &Slot) -> Option<u32> {
    let (executor, request) =
        (Executor { node, segment: &node.segment, role: Owner(node) }, slot.request());
    execute(&executor, link, slot, request.as_ref()).ok()?;
    Some(request.map_or(0, |request| request.len))
}

#[inline]
fn execute(
    executor: &Executor<'_, impl Role>,
    link: &Link,
    slot: &Slot,
    request: Option<&Request>,
) -> Result<(), Later> {
    let payload = request.and_then(|it| link.payload(slot, slot.data_offset(), payload_len(it)));
    let verdict = match request.zip(payload) {
        Some((request, payload)) => executor.execute(request, payload)?,
        None => Err((Refusal::NoSuchQp, 0)),
    };
    if let Err((refusal, rnr_timer)) = verdict {
        link.ring.refuse(slot, refusal, rnr_timer);
    }
    Ok(())
}
