//! Which of the threads that poll should look after a link.
//!
//! If all did, each would keep taking the others' locks and cache lines. So a link belongs to the
//! lane that gets its completions, and other lanes look at it only when they have waited a while.

use std::sync::atomic::{AtomicU8, Ordering};

#[derive(Default)]
pub struct Affinity {
    /// The lane plus one, or zero while no poller has had work from the link.
    lane: AtomicU8,
}

impl Affinity {
    #[inline]
    pub fn admits(&self, lane: usize) -> bool {
        let owner = usize::from(self.lane.load(Ordering::Relaxed));
        owner == lane + 1 || owner == 0
    }

    /// `lane` has done some of the link's work, and `has_profited` tells if that was for its CQ.
    #[inline]
    pub fn note_work(&self, lane: usize, has_profited: impl FnOnce() -> bool) {
        let owner = usize::from(self.lane.load(Ordering::Relaxed));
        if owner != lane + 1 && (owner == 0 || has_profited()) {
            self.lane.store(lane as u8 + 1, Ordering::Relaxed);
        }
    }
}
