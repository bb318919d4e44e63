//! A lock for code that the program's hooks and signal handlers may enter again.

use std::sync::atomic::{AtomicUsize, Ordering};

use crate::thread::{Backoff, thread_pointer};

/// It knows its holder without thread-local storage, the first use of which may allocate.
#[derive(Default)]
pub struct OwnedLock(AtomicUsize);

pub struct Held<'a>(&'a OwnedLock);

impl OwnedLock {
    /// `None` if this thread holds it already.
    pub fn lock(&self) -> Option<Held<'_>> {
        let (ours, mut backoff) = (thread_pointer(), Backoff::default());
        loop {
            match self.0.compare_exchange(0, ours, Ordering::Acquire, Ordering::Relaxed) {
                Ok(_) => return Some(Held(self)),
                Err(holder) if holder == ours => return None,
                Err(_) => backoff.pause(),
            }
        }
    }
}

impl Drop for Held<'_> {
    fn drop(&mut self) {
        self.0.0.store(0, Ordering::Release);
    }
}
