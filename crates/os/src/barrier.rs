//! A memory barrier that one thread pays for on behalf of all the others.
//!
//! Two threads that each store a flag and then look at the other's need a barrier in between. If one
//! does that all the time and the other seldom, the first calls [`light`] and the second [`heavy`].

use std::sync::atomic::{AtomicBool, Ordering, compiler_fence, fence};
use std::time::Duration;

use rustix::thread::{MembarrierCommand, membarrier};

use crate::thread;

static IS_QUICK: AtomicBool = AtomicBool::new(false);

/// Registers the process with the kernel. That takes milliseconds once it has a second thread.
pub fn prepare() -> bool {
    let is_registered = membarrier(MembarrierCommand::RegisterPrivateExpedited).is_ok();
    IS_QUICK.store(is_registered, Ordering::Relaxed);
    is_registered
}

/// Whether [`heavy`] takes only microseconds.
pub fn is_quick() -> bool {
    IS_QUICK.load(Ordering::Relaxed)
}

#[inline(always)]
pub fn light() {
    compiler_fence(Ordering::SeqCst);
}

/// Interrupts every thread of the process that is running.
pub fn heavy() {
    let interrupt = || membarrier(MembarrierCommand::PrivateExpedited).is_ok();
    fence(Ordering::SeqCst);
    if !(interrupt() || prepare() && interrupt()) {
        // A sandbox refuses the call. No processor keeps a store to itself for this long.
        thread::sleep(Duration::from_millis(1));
    }
}
