//! The way to an object of the real library for a thread that is not using it on the program's behalf.

use softverbs_os::sync::Lock;

/// The program may destroy an object while our thread, or one that polls, wants to ask about it.
pub struct Handle {
    pub address: usize,
    is_open: Lock<bool>,
}

impl Handle {
    pub fn new<T>(object: *mut T) -> Self {
        Self { address: object as usize, is_open: Lock::new(true) }
    }

    /// Runs `action` on the object's address, unless the object is being destroyed or has been.
    pub fn with<T>(&self, action: impl FnOnce(usize) -> Option<T>) -> Option<T> {
        let is_open = self.is_open.lock();
        if *is_open { action(self.address) } else { None }
    }

    pub fn set_open(&self, is_open: bool) {
        *self.is_open.lock() = is_open;
    }
}
