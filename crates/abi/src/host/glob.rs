//! `glob`, which reads directories by calls that cannot be interposed unless it is handed others.

use std::ffi::{c_char, c_int, c_void};

use softverbs_hooks::call_next;
use softverbs_os::Errno;
use softverbs_os::redirect::Redirect;

use super::files;

/// `glob_t`, with the fields that serve `GLOB_ALTDIRFUNC`.
#[repr(C)]
pub struct Matches {
    count: usize,
    paths: *mut *mut c_char,
    reserved: usize,
    flags: c_int,
    closedir: unsafe extern "C" fn(*mut libc::DIR) -> c_int,
    readdir: unsafe extern "C" fn(*mut libc::DIR) -> *mut libc::dirent,
    opendir: unsafe extern "C" fn(*const c_char) -> *mut c_void,
    lstat: unsafe extern "C" fn(*const c_char, *mut libc::stat) -> c_int,
    stat: unsafe extern "C" fn(*const c_char, *mut libc::stat) -> c_int,
}

/// # Safety
/// As for `glob`, which `call` calls with the flags that it is given.
unsafe fn search(
    pattern: *const c_char,
    flags: c_int,
    matches: *mut Matches,
    call: impl FnOnce(c_int) -> Result<c_int, Errno>,
) -> c_int {
    let reads_for_itself = flags & libc::GLOB_ALTDIRFUNC == 0;
    // SAFETY: the caller's promise.
    if !reads_for_itself || matches.is_null() || unsafe { Redirect::of(pattern) }.is_none() {
        return call(flags).unwrap_or(libc::GLOB_ABORTED);
    }
    // SAFETY: the caller's promise; the fields may be uninitialised, and are only written.
    unsafe {
        (*matches).closedir = libc::closedir;
        (*matches).readdir = libc::readdir;
        (*matches).opendir = files::opendir;
        (*matches).lstat = libc::lstat;
        (*matches).stat = libc::stat;
    }
    call(flags | libc::GLOB_ALTDIRFUNC).unwrap_or(libc::GLOB_ABORTED)
}

macro_rules! globs {
    ($version:ident: $($name:ident),+) => {$(
        /// # Safety
        /// As for the C library's function.
        pub unsafe extern "C" fn $name(
            pattern: *const c_char,
            flags: c_int,
            on_error: *mut c_void,
            matches: *mut Matches,
        ) -> c_int {
            let call = |flags| call_next!($name, $version, (
                pattern: *const c_char, flags: c_int, on_error: *mut c_void, matches: *mut Matches
            ) -> c_int);
            // SAFETY: the caller's promise.
            unsafe { search(pattern, flags, matches, call) }
        }
    )+};
}

globs!(Current: glob, glob64);

/// For programs built before glibc 2.27. They may leave `lstat` unset, and today's `glob` calls it.
pub mod superseded {
    use super::*;

    globs!(Superseded: glob, glob64);
}
