//! Takes requests off a link and has them executed: in the target, or in a sender that takes over.

use std::sync::atomic::{AtomicU8, Ordering};
use std::time::{Duration, Instant};

use softverbs_os::rarely;
use softverbs_proto::responder::{Refusal, Request};
use softverbs_proto::work::Opcode;
use softverbs_shm::ring::{self, Slot};
use softverbs_shm::segment::ACCESS_SLOTS;

use super::link::{Link, SLOTS, payload_len};
use super::peer::Peer;
use crate::process::Process;
use crate::responder::{Executor, Local, Remote, Verdict, arrival};

/// After a payload this large, the sender is told at once, so that it can refill the room.
const WORTH_TELLING: u32 = 4096;
/// Requests executed in one takeover. The target gets its chance between those.
const TAKEOVER: usize = 16;

/// Requests of a stream that are fetched together.
const BATCH: usize = 8;
/// How far the sender should be ahead: past the batch. With much more, its queue would run full.
const LEAD: u64 = 11;
/// About what it takes to post a batch.
const BATCH_TIME: Duration = Duration::from_nanos(400);

/// Keeps a batch behind a streaming sender. On its heels, every look at an empty slot would take
/// the cache line that it is about to fill, and each request would cost both a transfer.
fn let_batch_fill(ring: &mut ring::Executor<'_, SLOTS>) {
    // The sender's queue may be nearly full, so it hears of each batch at once.
    ring.acknowledge();
    if !ring.has_ahead(LEAD) {
        let start = Instant::now();
        while start.elapsed() < BATCH_TIME {}
    }
    ring.prefetch(BATCH as u64);
}

/// Executes up to `budget` requests from `peer`, and returns their number.
///
/// Slots before `checked` had arrived when the responses to our own requests were last read. It stops
/// at a later slot that may be the reply to one of those requests, and then also returns true.
#[inline(never)]
pub fn execute(
    process: &Process,
    peer: &Peer,
    link: &Link,
    budget: usize,
    checked: u64,
) -> (usize, bool) {
    let Some(mut ring) = link.ring.try_execute(process.member) else { return (0, false) };
    let mut done = 0;
    while let Some(slot) = ring.peek().filter(|_| done < budget) {
        // Only receives ask what the peer owes, since that reads the cache lines of other lanes.
        if ring.position() >= checked
            && slot.opcode().is_some_and(Opcode::consumes_receive)
            && peer.owes_responses()
        {
            return (done, true);
        } else if !slot.is_streaming() {
            // The look for a further request would otherwise hold up this one's completion.
            ring.prefetch(2);
        } else if done % BATCH == 0 {
            let_batch_fill(&mut ring);
        }
        let len = match slot.opcode() {
            _ if process.watches_arrivals => execute_any_request(process, peer, link, slot),
            Some(Opcode::Send) => execute_send(process, peer, link, slot),
            Some(Opcode::Write) if slot.is_streaming() => {
                let most = (BATCH - done % BATCH).min(budget - done);
                if let count @ 1.. = try_writes(process, link, &mut ring, most) {
                    done += count;
                    continue;
                }
                execute_any_request(process, peer, link, slot)
            }
            Some(Opcode::Write) => execute_write(process, peer, link, slot),
            _ => execute_any_request(process, peer, link, slot),
        };
        let Some(len) = len else { break };
        ring.advance();
        done += 1;
        if len >= WORTH_TELLING {
            ring.acknowledge();
        }
    }
    (done, false)
}

/// Executes our own requests in `peer`, and says how far that got if anywhere. Unless the peer
/// `is_absent`, it executes only plain reads and writes.
#[inline(never)]
pub fn take_over(process: &Process, peer: &Peer, link: &Link, is_absent: bool) -> Option<u64> {
    let (segment, memory, member) = (peer.segment()?, peer.memory()?, process.member);
    let slots = segment.access_slots.iter().zip(&segment.orders).cycle();
    let mut slots = slots.skip(member.first_block() as usize % ACCESS_SLOTS).take(ACCESS_SLOTS);
    let mut ring = link.ring.try_execute(member).filter(|_| !segment.holds_arrivals())?;
    let (access_slot, order, _held) =
        slots.find_map(|(slot, order)| Some((slot, order, slot.lock.try_enter(member)?)))?;
    order.renew();
    let (log, socket, view) = (&*process.log, peer.socket.as_deref(), || Some(peer.view()));
    let access = Remote { log, socket, segment, memory, order, is_absent };
    let executor = &Executor::new(process, segment, access, &view);
    let start = link.ring.executed();
    for _ in 0..TAKEOVER {
        let Some(slot) = ring.peek() else { break };
        let request = slot.request();
        if let Some(request) = &request {
            // Without a copy, nothing would show that the peer has died.
            let in_vain = request.len == 0 && peer.has_ended();
            if in_vain || !is_absent && !matches!(request.opcode, Opcode::Write | Opcode::Read) {
                break;
            }
            access_slot.qpn.store(request.addressee().get(), Ordering::Relaxed);
        }
        let execute = |request: &_, payload: &_| executor.execute(request, payload);
        if execute_slot(link, slot, request.as_ref(), execute).is_none() {
            break;
        }
        // One at a time, so that if we die, only one request is in doubt.
        ring.advance();
        ring.acknowledge();
    }
    if segment.mailbox.has_receives() || segment.mailbox.has_marks() {
        peer.ring(process);
    }
    Some(link.ring.executed()).filter(|&end| end != start)
}

/// The request and its payload, if that is a whole RC message with this opcode. It goes to the same
/// responder as any request, but the compiler knows the opcode, and drops the checks that cannot apply.
#[inline(always)]
fn common_request<'a>(
    link: &'a Link,
    slot: &'a Slot,
    opcode: Opcode,
) -> Option<(Request, &'a [AtomicU8])> {
    let request = slot.whole_rc_request(opcode)?;
    Some((request, link.payload(slot, slot.data_offset(), payload_len(&request))?))
}

/// As [`execute_any_request`], for a request with this opcode.
#[inline(always)]
fn execute_common_request(
    process: &Process,
    peer: &Peer,
    link: &Link,
    slot: &Slot,
    opcode: Opcode,
) -> Option<u32> {
    let word = Some(link.ring.acknowledgement()).filter(|_| !slot.is_streaming());
    let access = Local::new(process).acknowledging_in(word);
    let executor = Executor::new(process, &process.segment, access, &|| None);
    if let Some((request, payload)) = &common_request(link, slot, opcode)
        && executor.lock_qp(request.dest_qpn).is_some_and(
            #[inline(always)]
            |mut qp| qp.try_execute(request, payload),
        )
    {
        return Some(request.len);
    }
    execute_any_request(process, peer, link, rarely(slot))
}

// These three need every register, so they are kept apart from the loop over the slots.

#[inline(never)]
fn execute_write(process: &Process, peer: &Peer, link: &Link, slot: &Slot) -> Option<u32> {
    execute_common_request(process, peer, link, slot, Opcode::Write)
}

#[inline(never)]
fn execute_send(process: &Process, peer: &Peer, link: &Link, slot: &Slot) -> Option<u32> {
    execute_common_request(process, peer, link, slot, Opcode::Send)
}

/// Executes up to `most` writes of a stream while they go to one QP, which it locks only once.
/// Returns their number.
#[inline(never)]
fn try_writes(
    process: &Process,
    link: &Link,
    ring: &mut ring::Executor<'_, SLOTS>,
    most: usize,
) -> usize {
    let executor = Executor::new(process, &process.segment, Local::new(process), &|| None);
    let Some(mut qp) = ring.peek().and_then(|slot| executor.lock_qp(slot.dest_qpn())) else {
        return 0;
    };
    for done in 0..most {
        if let Some(slot) = ring.peek_in_stream()
            && let Some((request, payload)) = &common_request(link, slot, Opcode::Write)
            && qp.try_execute(request, payload)
        {
            ring.advance();
        } else {
            return rarely(done);
        }
    }
    most
}

#[inline(never)]
fn execute_any_request(process: &Process, peer: &Peer, link: &Link, slot: &Slot) -> Option<u32> {
    execute_slot(link, slot, slot.request().as_ref(), |request, payload| {
        arrival::execute(process, Some(&|| peer.view()), request, payload)
    })
}

/// Returns the request's length, or `None` if it cannot be executed just now.
#[inline(always)]
fn execute_slot(
    link: &Link,
    slot: &Slot,
    request: Option<&Request>,
    execute: impl FnOnce(&Request, &[AtomicU8]) -> Verdict,
) -> Option<u32> {
    let payload = request.and_then(|it| link.payload(slot, slot.data_offset(), payload_len(it)));
    let verdict = match request.zip(payload) {
        Some((request, payload)) => execute(request, payload),
        None => Verdict::Refused(Refusal::NoSuchQp, 0),
    };
    match verdict {
        Verdict::Executed => {}
        Verdict::Refused(refusal, rnr_timer) => link.ring.refuse(slot, refusal, rnr_timer),
        Verdict::Busy => return None,
    }
    Some(request.map_or(0, |request| request.len))
}
