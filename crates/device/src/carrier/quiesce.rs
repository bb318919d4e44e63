//! Waiting until nobody uses something any more, without waiting for a process that is stopped.

use std::time::{Duration, Instant};

use softverbs_os::thread::{self, Backoff};
use softverbs_shm::lock::{Held, SharedLock, Tenure};
use softverbs_shm::qp::QpRecord;

use crate::node::Node;

/// A visitor that stays longer than this is asked to leave.
const WELCOME: Duration = Duration::from_millis(1);
/// When we cannot see whether it is stopped: by now, a copy that had entered the kernel has ended.
const LONGEST_COPY: Duration = Duration::from_secs(2);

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
        // In a seat, also when it holds a link's lock, and even if we have yet to meet it.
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
            if waited > WELCOME
                && tenure.holder() != Some(self.member)
                && self.disarm(tenure, waited)
            {
                return false;
            }
            backoff.pause();
        }
        true
    }

    /// Calls off a visitor's copies, and says whether it is sure to be in none now.
    fn disarm(&self, tenure: Tenure, waited: Duration) -> bool {
        let is_theirs =
            |seat: &SharedLock| seat.tenure().is_some_and(|it| it.holder() == tenure.holder());
        self.segment
            .seats
            .iter()
            .filter(|seat| is_theirs(&seat.lock))
            .for_each(|seat| seat.order.revoke());
        let peer = tenure.holder().and_then(|member| self.peers.roster().member(member).cloned());
        let stopped =
            peer.as_ref().and_then(|peer| thread::is_stopped(peer.socket.as_ref()?.pid()?));
        peer.is_some_and(|peer| peer.has_ended()) || stopped.unwrap_or(waited > LONGEST_COPY)
    }
}
