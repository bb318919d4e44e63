//! Threads are dealt out over a few lanes. Each lane has its own links and buffers, so that threads
//! seldom share a lock or a cache line.

use std::cell::Cell;
use std::sync::atomic::{AtomicUsize, Ordering};

use softverbs_shm::segment::LANES;

/// The lane of the calling thread.
#[inline]
pub fn lane() -> usize {
    // No destructor, so that calls from `atexit` handlers work.
    thread_local!(static LANE: Cell<usize> = const { Cell::new(LANES) });
    static NEXT: AtomicUsize = AtomicUsize::new(0);
    LANE.with(|lane| {
        if lane.get() >= LANES {
            lane.set(NEXT.fetch_add(1, Ordering::Relaxed) % LANES);
        }
        lane.get()
    })
}
