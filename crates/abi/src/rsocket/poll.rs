//! Waiting for descriptors.

use std::ffi::c_int;

/// # Safety
/// `fds` has `count` entries.
pub unsafe extern "C" fn rpoll(
    fds: *mut libc::pollfd,
    count: libc::nfds_t,
    timeout: c_int,
) -> c_int {
    // SAFETY: the caller's promise.
    unsafe { libc::poll(fds, count, timeout) }
}
