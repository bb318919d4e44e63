//! Telling ThreadSanitizer of an order between threads that it cannot see for itself.

use std::ffi::c_void;

use crate::weak::weak;

weak! {
    ACQUIRE = "__tsan_acquire": unsafe extern "C" fn(*const c_void);
    RELEASE = "__tsan_release": unsafe extern "C" fn(*const c_void);
}

/// Whether the program was built with ThreadSanitizer.
#[inline(always)]
pub fn is_on() -> bool {
    RELEASE.is_some()
}

/// What this thread has done so far happens before any later [`acquire`] of the same address.
#[inline(always)]
pub fn release<T>(address: *const T) {
    if let Some(release) = RELEASE {
        // SAFETY: the address only names the order, and is never read.
        unsafe { release(address.cast()) }
    }
}

#[inline(always)]
pub fn acquire<T>(address: *const T) {
    if let Some(acquire) = ACQUIRE {
        // SAFETY: as in `release`.
        unsafe { acquire(address.cast()) }
    }
}
