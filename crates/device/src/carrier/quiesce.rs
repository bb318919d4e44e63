//! Waiting until nobody uses something any more, without waiting for a process that is stopped.

use std::time::{Duration, Instant};

use softverbs_os::thread::Backoff;
use softverbs_shm::lock::{Held, LockHold, SharedLock};
use softverbs_shm::qp::QpRecord;
use softverbs_shm::segment::AccessSlot;

use super::endpoint::Endpoint;
use crate::process::Process;

/// A peer that holds a lock for longer than this has its copies cancelled.
const USUAL_HOLD: Duration = Duration::from_millis(1);

/// Returns once nothing can touch memory through a key that was withdrawn before the call.
pub fn wait_for_copies(endpoint: &Endpoint) {
    for peer in &endpoint.peers.list().all {
        peer.outbound().for_each(|link| link.wait_for_copies());
    }
    wait_for_responders(endpoint);
}

/// The same for an R_Key, which only incoming requests use. The caller may hold a QP.
pub fn wait_for_responders(endpoint: &Endpoint) {
    let process = &endpoint.process;
    endpoint.udp.iter().for_each(|udp| udp.wait_for_copies());
    // A peer holds an access slot whenever it copies our memory. Checking every slot also finds the
    // peers that are not listed yet.
    for slot in &process.segment.access_slots {
        if let Some(hold) = slot.lock.current_hold() {
            wait_for_release(process, &slot.lock, hold);
        }
    }
    for peer in &endpoint.peers.list().all {
        for lock in peer.inbound().map(|link| link.ring.lock()) {
            if let Some(hold) = lock.current_hold().filter(|it| it.holder() == Some(process.member))
            {
                wait_for_release(process, lock, hold);
            }
        }
    }
}

/// Waits for the request that is being executed on a QP, whose state admits no more. `None` if
/// a peer is stopped in the middle of one: it will copy nothing, but may yet write to the
/// record and the receive queue.
pub fn lock_responder<'a>(process: &Process, record: &'a QpRecord) -> Option<Held<'a>> {
    loop {
        if let Some(held) = record.lock.try_lock(process.member) {
            return Some(held);
        }
        if record
            .lock
            .current_hold()
            .is_some_and(|hold| !wait_for_release(process, &record.lock, hold))
        {
            return None;
        }
    }
}

/// Waits for `hold` to end. False if instead its holder has been made harmless.
fn wait_for_release(process: &Process, lock: &SharedLock, hold: LockHold) -> bool {
    let (start, mut backoff) = (Instant::now(), Backoff::default());
    while lock.current_hold() == Some(hold) {
        let waited = start.elapsed();
        if waited > USUAL_HOLD
            && hold.holder() != Some(process.member)
            && cancel_copies(process, hold, waited)
        {
            return false;
        }
        backoff.pause();
    }
    true
}

/// Cancels a peer's copies, and says whether its thread is stopped or dead.
fn cancel_copies(process: &Process, hold: LockHold, waited: Duration) -> bool {
    let is_theirs =
        |slot: &AccessSlot| slot.lock.current_hold().is_some_and(|it| it.holder() == hold.holder());
    let access_slots = process.segment.access_slots.iter().zip(&process.segment.orders);
    let mut has_halted = false;
    for (_, order) in access_slots.filter(|(slot, _)| is_theirs(slot)) {
        order.cancel();
        has_halted |= order.copier_has_halted(waited);
    }
    has_halted
}
