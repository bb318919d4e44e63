//! The work that a program's own thread does when it polls.

use std::cell::Cell;
use std::sync::atomic::{AtomicUsize, Ordering};

use softverbs_os::thread;
use softverbs_shm::segment::LANES;

use super::Node;
use crate::carrier::link::SLOTS;

/// Requests executed from one link in one poll. More would let arrivals outrun the program's
/// reposting of receives.
const BUDGET: usize = 32;
/// Empty polls between looks at whether a peer needs our processor: about a microsecond.
const LOOK_AROUND: u32 = 64;
/// Empty polls between offers of it to whoever else may: a few hundred microseconds.
const GIVE_WAY: u32 = 16384;

// No destructors, so that calls from `atexit` handlers work.
thread_local! {
    static LANE: Cell<usize> = const { Cell::new(LANES) };
    static EMPTY_POLLS: Cell<u32> = const { Cell::new(0) };
}

/// The lane of the calling thread.
#[inline]
pub fn lane() -> usize {
    static NEXT: AtomicUsize = AtomicUsize::new(0);
    if LANE.get() == LANES {
        LANE.set(NEXT.fetch_add(1, Ordering::Relaxed) % LANES);
    }
    LANE.get()
}

impl Node {
    /// Does some of whatever can be done, and says whether there was any. The caller holds no lock.
    #[inline]
    pub fn work(&self) -> bool {
        self.work_within(BUDGET)
    }

    /// Executes all that has arrived, as hardware would have by now.
    pub fn catch_up(&self) {
        self.work_within(SLOTS);
    }

    #[inline]
    fn work_within(&self, budget: usize) -> bool {
        let mut worked = false;
        for peer in &self.peers.roster().all {
            for link in peer.inbound() {
                worked |= link.ring.has_work() && self.serve(peer, link, budget);
            }
            for link in peer.outbound() {
                worked |= link.is_busy() && link.tend(self, peer);
            }
        }
        if self.has_mail() {
            self.read_mail();
            worked = true;
        }
        worked
    }

    /// Tells peers whether this thread can be expected to look for work again at once.
    #[inline]
    pub fn set_waiting(&self, waiting: bool) {
        let flag = &self.segment.polling[lane()];
        if flag.load(Ordering::Relaxed) != u32::from(waiting) {
            flag.store(waiting.into(), Ordering::Relaxed);
        }
    }

    /// Keeps pollers that share a processor from starving each other.
    #[inline]
    pub fn pace(&self, found_work: bool) {
        let count = if found_work { 0 } else { EMPTY_POLLS.get().wrapping_add(1) };
        EMPTY_POLLS.set(count);
        if count % LOOK_AROUND == LOOK_AROUND - 1
            && (self.shares_processor() || count % GIVE_WAY == GIVE_WAY - 1)
        {
            thread::yield_now();
        }
    }

    fn shares_processor(&self) -> bool {
        let ours = thread::processor().wrapping_add(1);
        if self.segment.processor.load(Ordering::Relaxed) != ours {
            self.segment.processor.store(ours, Ordering::Relaxed);
        }
        let roster = self.peers.roster();
        let others = roster.all.iter().filter(|peer| peer.member != self.member);
        others
            .filter_map(|peer| peer.segment())
            .any(|theirs| theirs.processor.load(Ordering::Relaxed) == ours)
    }
}
