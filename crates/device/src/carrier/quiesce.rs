//! Waiting until nobody uses something any more, without waiting for a process that is stopped.

use std::time::{Duration, Instant};

use softverbs_os::thread::Backoff;
use softverbs_shm::lock::{Held, SharedLock, Tenure};
use softverbs_shm::qp::QpRecord;
use softverbs_shm::segment::Seat;

use crate::node::Node;

/// A visitor that holds a lock for longer than this has its copies cancelled.
const USUAL_VISIT: Duration = Duration::from_millis(1);

impl Node {
    /// Returns once nothing can touch memory through a key that was withdrawn before the call.
    pub fn wait_for_copies(&self) {
        for peer in &self.peers.roster().all {
            peer.outbound().for_each(|link| link.wait_for_copies());
        }
        self.wait_for_responders();
    }

    /// The same for an R_Key, which only incoming requests use. The caller may hold a QP.
    pub fn wait_for_responders(&self) {
        self.wire.iter().for_each(|wire| wire.wait_for_copies());
        // A peer holds a seat whenever it copies our memory. Checking every seat also finds the
        // peers that are not listed yet.
        for seat in &self.segment.seats {
            if let Some(tenure) = seat.lock.tenure() {
                self.outlast(&seat.lock, tenure);
            }
        }
        for peer in &self.peers.roster().all {
            for lock in peer.inbound().map(|link| link.ring.lock()) {
                if let Some(tenure) = lock.tenure().filter(|it| it.holder() == Some(self.member)) {
                    self.outlast(lock, tenure);
                }
            }
        }
    }

    /// Waits for the request that is being executed on a QP, whose state admits no more. `None` if
    /// a visitor is stopped in the middle of one: it will copy nothing, but may yet write to the
    /// record and the receive queue.
    pub fn lock_responder<'a>(&self, record: &'a QpRecord) -> Option<Held<'a>> {
        loop {
            if let Some(held) = record.lock.try_lock(self.member) {
                return Some(held);
            }
            if record.lock.tenure().is_some_and(|tenure| !self.outlast(&record.lock, tenure)) {
                return None;
            }
        }
    }

    /// Waits for `tenure` to end. False if instead its holder has been made harmless.
    fn outlast(&self, lock: &SharedLock, tenure: Tenure) -> bool {
        let (start, mut backoff) = (Instant::now(), Backoff::default());
        while lock.tenure() == Some(tenure) {
            let waited = start.elapsed();
            if waited > USUAL_VISIT
                && tenure.holder() != Some(self.member)
                && self.disarm(tenure, waited)
            {
                return false;
            }
            backoff.pause();
        }
        true
    }

    /// Cancels a visitor's copies, and says whether its thread is stopped or dead.
    fn disarm(&self, tenure: Tenure, waited: Duration) -> bool {
        let is_theirs =
            |seat: &Seat| seat.lock.tenure().is_some_and(|it| it.holder() == tenure.holder());
        let seats = self.segment.seats.iter().zip(&self.segment.orders);
        let mut has_halted = false;
        for (_, order) in seats.filter(|(seat, _)| is_theirs(seat)) {
            order.cancel();
            has_halted |= order.copier_has_halted(waited);
        }
        has_halted
    }
}
