//! A critical section that one C call opens and another closes, so that no guard can hold it.

use std::cell::UnsafeCell;

use softverbs_os::tsan;

pub struct Section(UnsafeCell<libc::pthread_mutex_t>);

impl Section {
    pub const fn new() -> Self {
        Self(UnsafeCell::new(libc::PTHREAD_MUTEX_INITIALIZER))
    }

    #[inline]
    pub fn enter(&self) {
        // SAFETY: the mutex is initialised, and the object that it is part of never moves.
        unsafe { libc::pthread_mutex_lock(self.0.get()) };
        // ThreadSanitizer ignores our calls, and the program writes `wr_id` inside the section.
        tsan::acquire(self);
    }

    #[inline]
    pub fn leave(&self) {
        tsan::release(self);
        // SAFETY: as in `enter`. glibc's default mutex tolerates an unlock without a lock.
        unsafe { libc::pthread_mutex_unlock(self.0.get()) };
    }
}
