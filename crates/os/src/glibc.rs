//! Which C library this process has.

use std::ffi::CStr;

/// The major version is always 2.
pub fn minor_version() -> Option<u32> {
    // SAFETY: it returns a constant C string.
    let version = unsafe { CStr::from_ptr(libc::gnu_get_libc_version()) };
    version.to_str().ok()?.split('.').nth(1)?.parse().ok()
}
