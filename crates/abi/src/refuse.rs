//! The functions behind the symbols that the table of exports marks as refused.

use std::ffi::{c_int, c_void};

use crate::errno::{UNSUPPORTED, or_errno, or_minus_one, or_null};

pub extern "C" fn null() -> *mut c_void {
    or_null(|| Err(UNSUPPORTED))
}

pub extern "C" fn errno() -> c_int {
    or_errno(|| Err(UNSUPPORTED))
}

/// A full register, so that it reads as -1 whether the caller expects an `int` or an `ssize_t`.
pub extern "C" fn minus_one() -> isize {
    or_minus_one(|| Err(UNSUPPORTED)) as isize
}

pub extern "C" fn silent() -> usize {
    0
}
