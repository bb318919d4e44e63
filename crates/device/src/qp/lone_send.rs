//! Posts and sends one request of an RC QP that meets no obstacle, as most do.
//!
//! These are the steps of `posting` and `sending` for that one outcome. A caller that knows the opcode
//! makes them shorter still.

use std::ptr;
use std::sync::atomic::{AtomicPtr, Ordering};

use softverbs_os::mapping::prefetch_for_writing;
use softverbs_os::{heap, rarely};
use softverbs_proto::qp::Transport;
use softverbs_shm::ring::Slot;

use super::outgoing::connected;
use super::pair::QueuePair;
use super::request::SendRequest;
use super::table::QpSlot;
use super::{buffers, posting, sending};
use crate::carrier::Endpoint;
use crate::process::Process;

/// Returns whether it has posted the request. If not, it has changed nothing. `next_slot` gets the
/// slot that the QP's next request is likely to fill.
#[inline(always)]
pub fn try_post(
    endpoint: &Endpoint,
    slot: &QpSlot,
    next_slot: &AtomicPtr<Slot>,
    request: &SendRequest<'_>,
) -> bool {
    let (process, mut guard) = (&endpoint.process, slot.lock_for_lone_send());
    let Some(pair) = guard.as_deref_mut() else { return rarely(false) };
    if !(pair.is_unobstructed || find_unobstructed(process, pair, next_slot))
        || !is_undisturbed(process, pair)
    {
        return rarely(false);
    }
    let QueuePair { requester, context: qp, .. } = pair;
    let Ok(buffers) = posting::accept(process, qp, Transport::Rc, request) else {
        return rarely(false);
    };
    let wqe = posting::enqueue(qp, Transport::Rc, request, buffers, false);
    if !posting::judge(qp, wqe.opcode)
        && let Some(fragment) = &requester.whole_fragment(wqe.work())
        && !buffers::needs_check(fragment)
        && connected::try_send(process, qp, (&wqe, fragment))
    {
        requester.note_in_flight(fragment);
    } else {
        pair.is_unobstructed = false;
        sending::transmit(endpoint, rarely(pair), false);
    }
    true
}

/// Makes the checks whose outcome only the holder of the QP's lock can change.
#[inline(always)]
fn find_unobstructed(process: &Process, pair: &mut QueuePair, next_slot: &AtomicPtr<Slot>) -> bool {
    let QueuePair { requester, context: qp, .. } = pair;
    if let Some(link) = qp.link.as_ref().filter(|_| qp.queue.is_empty()) {
        let [this, next] = link.next_slots();
        prefetch_for_writing(this);
        next_slot.store(ptr::from_ref(next).cast_mut(), Ordering::Relaxed);
    }
    posting::follow_thread(qp);
    pair.is_unobstructed = qp.is_addressed
        && requester.is_caught_up(&qp.attr, qp.queue.len())
        && qp.faults.selected.is_empty()
        && qp.chaos.is_none()
        && process.requests.is_none();
    pair.is_unobstructed
}

/// Makes the checks whose outcome other threads and processes can change.
#[inline(always)]
fn is_undisturbed(process: &Process, QueuePair { context: qp, .. }: &QueuePair) -> bool {
    let board = &**process.board;
    qp.faults.posts_freely(board.rules.epoch())
        && !board.has_notices()
        && qp.paths.is_current()
        && heap::check_room_for_request().is_ok()
}
