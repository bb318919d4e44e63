//! Which threads are in the midst of a copy, so that a change to the mappings can wait for them.
//!
//! Copies are many and changes are few. So a copy only makes two plain stores, and the change pays
//! for the memory barrier on behalf of every thread.

use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering, fence};

use crate::barrier;
use crate::thread::{Backoff, thread_pointer};

const SLOT_BITS: u32 = 8;

#[repr(align(128))]
struct Slot {
    /// The first thread that came to this slot.
    owner: AtomicUsize,
    /// Odd while the owner copies.
    sequence: AtomicU32,
    /// The copies of other threads that come to it.
    guests: AtomicU32,
}

static SLOTS: [Slot; 1 << SLOT_BITS] = [const {
    Slot { owner: AtomicUsize::new(0), sequence: AtomicU32::new(0), guests: AtomicU32::new(0) }
}; _];

/// Marks a copy for as long as it lives.
pub struct Copying {
    slot: &'static Slot,
    sequence: u32,
}

impl Copying {
    /// `None` if the thread has no slot of its own. Then it calls [`as_any_thread`].
    #[inline(always)]
    pub fn begin() -> Option<Self> {
        let thread = thread_pointer();
        let slot = slot_of(thread);
        (slot.owner.load(Ordering::Relaxed) == thread).then(|| {
            let sequence = slot.sequence.load(Ordering::Relaxed) | 1;
            slot.sequence.store(sequence, Ordering::Relaxed);
            barrier::light(); // Pairs with `wait_for_copies`.
            Self { slot, sequence }
        })
    }
}

impl Drop for Copying {
    #[inline(always)]
    fn drop(&mut self) {
        self.slot.sequence.store(self.sequence.wrapping_add(1), Ordering::Release);
    }
}

#[inline(always)]
fn slot_of(thread: usize) -> &'static Slot {
    &SLOTS[thread.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (usize::BITS - SLOT_BITS)]
}

/// Runs `copy` as a marked copy, and claims the thread's slot for later ones if that is free.
pub fn as_any_thread<T>(copy: impl FnOnce() -> T) -> T {
    let slot = slot_of(thread_pointer());
    let _ = slot.owner.compare_exchange(0, thread_pointer(), Ordering::Relaxed, Ordering::Relaxed);
    slot.guests.fetch_add(1, Ordering::Relaxed);
    fence(Ordering::SeqCst);
    let outcome = copy();
    slot.guests.fetch_sub(1, Ordering::Release);
    outcome
}

/// Returns once every copy has either ended, or sees what the caller stored before the call.
pub fn wait_for_copies() {
    barrier::heavy();
    for slot in &SLOTS {
        let (seen, mut backoff) = (slot.sequence.load(Ordering::Acquire), Backoff::default());
        while seen % 2 == 1 && slot.sequence.load(Ordering::Acquire) == seen {
            backoff.pause();
        }
        while slot.guests.load(Ordering::Acquire) > 0 {
            backoff.pause();
        }
    }
}

/// For a forked child, which lacks the threads that were copying in its parent.
pub fn forget_copies() {
    for slot in SLOTS.iter().filter(|slot| slot.owner.load(Ordering::Relaxed) != 0) {
        slot.sequence.store(0, Ordering::Relaxed);
        slot.guests.store(0, Ordering::Relaxed);
    }
}
