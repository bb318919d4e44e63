//! Takes requests off a link and has them executed: in the target, or in a sender that visits it.

use std::sync::atomic::Ordering;

use softverbs_proto::responder::{Refusal, Request};
use softverbs_proto::work::Opcode;
use softverbs_shm::ring::Slot;
use softverbs_shm::segment::SEATS;

use super::executor::{Executor, Later};
use super::link::{Link, payload_len};
use super::peer::Peer;
use super::role::{Owner, Role, Visitor};
use crate::node::Node;

/// After a payload this large, the sender is told at once, so that it can refill the room.
const WORTH_TELLING: u32 = 4096;
/// Requests executed in one visit. The target gets its chance between visits.
const VISIT: usize = 16;

impl Node {
    /// Executes up to `budget` requests from `peer`, and says whether there were any.
    #[inline]
    pub fn serve(&self, peer: &Peer, link: &Link, budget: usize) -> bool {
        let Some(mut ring) = link.ring.try_execute(self.member) else { return false };
        let executor = Executor { node: self, segment: &self.segment, role: Owner(self) };
        let mut done = 0;
        while let Some(slot) = ring.peek().filter(|_| done < budget) {
            let request = slot.request();
            if execute(&executor, link, slot, request.as_ref()).is_err() {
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
    let executor =
        Executor { node, segment, role: Visitor { memory, seat, peer, peer_is_absent: absent } };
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
        slot.refuse(refusal, rnr_timer);
    }
    Ok(())
}
