//! Posts and sends one request of an RC QP that meets no obstacle, as most do.
//!
//! These are the steps of `posting` and `sending` for that one outcome. A caller that knows the opcode
//! makes them shorter still.

use std::ptr;
use std::sync::atomic::{AtomicPtr, Ordering};

use softverbs_observe::faults::InjectedFault;
use softverbs_os::mapping::prefetch_for_writing;
use softverbs_os::{heap, rarely};
use softverbs_proto::qp::Transport;
use softverbs_shm::ring::Slot;

use super::outgoing::link;
use super::pair::QueuePair;
use super::posting::new_wqe;
use super::request::SendRequest;
use super::send_queue::Wqe;
use super::table::QpSlot;
use super::{buffers, posting, sending};
use crate::carrier::Endpoint;
use crate::process::Process;

const RC: Transport = Transport::Rc;

/// The slot of a QP's latest lone request, which its next request is likely to fill too. It is kept
/// apart from the QP, for a prefetch before the QP's lock is taken.
#[derive(Default)]
pub struct NextSlot(AtomicPtr<Slot>);

impl NextSlot {
    /// Only the first call after a request prefetches, since each one takes the cache line from the
    /// peer that watches it.
    #[inline(always)]
    pub fn prefetch_once(&self) {
        let slot = self.0.load(Ordering::Relaxed);
        if !slot.is_null() {
            prefetch_for_writing(slot);
            self.0.store(ptr::null_mut(), Ordering::Relaxed);
        }
    }
}

/// Returns whether it has posted the request. If not, it has changed nothing.
///
/// Each step makes the WQE anew, and the compiler reads only the fields that this step needs. There are
/// too few registers to keep them all, so it is cheaper to read them again from the program's memory.
#[inline(always)]
pub fn try_post<'a>(
    endpoint: &Endpoint,
    slot: &QpSlot,
    next_slot: &NextSlot,
    request: impl Fn() -> SendRequest<'a>,
) -> bool {
    let (process, mut guard) = (&endpoint.process, slot.lock_for_lone_send());
    let Some(pair) = guard.as_deref_mut() else { return rarely(false) };
    if !(pair.is_unobstructed || find_unobstructed(process, pair, next_slot))
        || !is_undisturbed(process, pair)
    {
        return rarely(false);
    }
    let QueuePair { requester, context: qp, .. } = pair;
    let Ok(accepted) = posting::accept(process, qp, RC, &request(), false) else {
        return rarely(false);
    };
    let wqe = new_wqe(qp, RC, &request(), accepted);
    let (work, fault) = (wqe.work(), qp.faults.judge(wqe.opcode));
    let fragment = &requester.whole_fragment(work);
    if fault.is_none()
        && requester.sends_whole(work)
        && !buffers::needs_check(fragment)
        && link::try_put(
            process,
            qp,
            (&wqe, fragment),
            #[inline(always)]
            || {
                let wqe = new_wqe(qp, RC, &request(), accepted);
                qp.connected_request(&wqe, &requester.whole_fragment(work))
            },
        )
    {
        // The response waits for the QP's lock, so the request need not wait for its WQE.
        qp.queue.push(new_wqe(qp, RC, &request(), accepted));
        qp.paths.count(&qp.connected_request(&wqe, fragment));
        requester.note_whole_in_flight(work);
    } else {
        let wqe = new_wqe(qp, RC, &request(), accepted);
        post_obstructed(endpoint, pair, &wqe, fault);
    }
    true
}

#[cold]
#[inline(never)]
fn post_obstructed(
    endpoint: &Endpoint,
    pair: &mut QueuePair,
    wqe: &Wqe,
    fault: Option<Box<InjectedFault>>,
) {
    pair.is_unobstructed = false;
    pair.context.queue.push(*wqe);
    fault.into_iter().for_each(|fault| posting::select_latest(&mut pair.context, fault));
    sending::transmit(endpoint, pair, false);
}

/// Makes the checks whose outcome only the holder of the QP's lock can change.
#[inline(always)]
fn find_unobstructed(process: &Process, pair: &mut QueuePair, next_slot: &NextSlot) -> bool {
    let QueuePair { requester, context: qp, .. } = pair;
    if let Some(link) = qp.link.as_ref().filter(|_| qp.queue.is_empty()) {
        let slot = link.coming_slot();
        prefetch_for_writing(slot);
        if !link.awaits_responses() {
            next_slot.0.store(ptr::from_ref(slot).cast_mut(), Ordering::Relaxed);
        }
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
