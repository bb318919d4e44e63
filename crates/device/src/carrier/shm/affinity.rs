//! Which of the threads that poll should look after a link.
//!
//! If all did, each would keep taking the others' locks and cache lines. So a link belongs to the
//! lane that gets its completions, and other lanes look at it only when they have waited a while.

use std::sync::atomic::{AtomicBool, AtomicU8, Ordering};

#[derive(Default)]
pub struct Affinity {
    /// The lane plus one, or zero while no poller has had work from the link.
    lane: AtomicU8,
    /// That lane has done some of the link's work since [`Self::seems_neglected`] was last asked.
    is_served: AtomicBool,
    /// The lane that sends on it plus one, if that is in this process. It can always take it back.
    sender: AtomicU8,
}

impl Affinity {
    #[inline]
    pub fn admits(&self, lane: usize) -> bool {
        let owner = usize::from(self.lane.load(Ordering::Relaxed));
        owner == lane + 1 || owner == 0
    }

    /// Whether its own lane has done none of its work since the last call.
    #[cold]
    pub fn seems_neglected(&self) -> bool {
        !(self.is_served.load(Ordering::Relaxed) && self.is_served.swap(false, Ordering::Relaxed))
    }

    /// `lane` has done some of the link's work, and `has_profited` tells if that was for its CQ.
    #[inline]
    pub fn note_work(&self, lane: usize, has_profited: bool) {
        let owner = usize::from(self.lane.load(Ordering::Relaxed));
        if owner == lane + 1 && !self.is_served.load(Ordering::Relaxed) {
            self.is_served.store(true, Ordering::Relaxed);
        }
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_link_seems_neglected_until_its_own_lane_works_again() {
        let link = Affinity::default();
        link.set_sender(0);
        link.note_work(0, true);
        assert_eq!([link.seems_neglected(), link.seems_neglected()], [false, true]);
        link.note_work(1, false);
        assert!(link.seems_neglected() && !link.admits(1));
        link.note_work(0, false);
        assert!(!link.seems_neglected());
    }
}
