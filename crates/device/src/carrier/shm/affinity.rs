//! Which of the threads that poll should look after a link.
//!
//! If all did, each would keep taking the others' locks and cache lines. So a link belongs to the
//! lane that gets its completions, and other lanes look at it only when they have waited a while.

use std::sync::atomic::{AtomicU8, Ordering};

#[derive(Default)]
pub struct Affinity {
    /// The lane plus one, or zero while no poller has had work from the link.
    lane: AtomicU8,
    /// Likewise the lane that sends on it, if that is in this process. It can always take it back.
    sender: AtomicU8,
}

impl Affinity {
    #[inline]
    pub fn admits(&self, lane: usize) -> bool {
        let owner = usize::from(self.lane.load(Ordering::Relaxed));
        owner == lane + 1 || owner == 0
    }

    /// `lane` has done some of the link's work, and `has_profited` tells if that was for its CQ.
    #[inline]
    pub fn note_work(&self, lane: usize, has_profited: bool) {
        let owner = usize::from(self.lane.load(Ordering::Relaxed));
        let is_sender = || usize::from(self.sender.load(Ordering::Relaxed)) == lane + 1;
        if owner != lane + 1 && (owner == 0 || has_profited || is_sender()) {
            self.lane.store(lane as u8 + 1, Ordering::Relaxed);
        }
    }

    pub fn set_sender(&self, lane: usize) {
        self.sender.store(lane as u8 + 1, Ordering::Relaxed);
        self.lane.store(lane as u8 + 1, Ordering::Relaxed);
    }
}
