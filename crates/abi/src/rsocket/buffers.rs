//! The caller's memory, as slices.

use std::ffi::c_void;
use std::{ptr, slice};

use libc::{iovec, socklen_t};
use softverbs_os::Errno;

use crate::errno::{INVALID, Result};

/// An empty array may be null, and no other.
fn checked<T>(start: *const T, len: usize) -> Result<*mut T> {
    match len {
        0 => Ok(ptr::dangling_mut()),
        _ if len > isize::MAX as usize / size_of::<T>() => Err(INVALID),
        _ if start.is_null() => Err(Errno::FAULT.into()),
        _ => Ok(start.cast_mut()),
    }
}

/// # Safety
/// `start` is null, or has `len` entries for as long as the call lasts.
pub unsafe fn array<'a, T>(start: *const T, len: usize) -> Result<&'a [T]> {
    // SAFETY: the caller's promise.
    Ok(unsafe { slice::from_raw_parts(checked(start, len)?, len) })
}

/// # Safety
/// As for [`array`], and the entries may be written.
pub unsafe fn array_mut<'a, T>(start: *mut T, len: usize) -> Result<&'a mut [T]> {
    // SAFETY: the caller's promise.
    Ok(unsafe { slice::from_raw_parts_mut(checked(start, len)?, len) })
}

/// Each of `count` vectors, through `view`.
///
/// # Safety
/// As for [`array`].
pub unsafe fn vectors<T>(
    vectors: *const iovec,
    count: usize,
    view: impl Fn(*mut u8, usize) -> Result<T>,
) -> Result<Vec<T>> {
    if count > libc::UIO_MAXIOV as usize {
        return Err(INVALID);
    }
    // SAFETY: the caller's promise.
    let vectors = unsafe { array(vectors, count) }?;
    let total = vectors.iter().try_fold(0isize, |sum, it| sum.checked_add_unsigned(it.iov_len));
    total.ok_or(INVALID)?;
    vectors.iter().map(|vector| view(vector.iov_base.cast(), vector.iov_len)).collect()
}

/// Copies as much of `value` as fits in `room` bytes at `to`, and returns its whole length.
///
/// # Safety
/// `to` is null, or has `room` bytes.
pub unsafe fn store<T>(value: T, to: *mut c_void, room: socklen_t) -> Result<socklen_t> {
    let len = size_of::<T>().min(room as usize);
    // SAFETY: both have `len` bytes, and `value` is ours.
    unsafe {
        ptr::copy_nonoverlapping((&raw const value).cast(), checked(to.cast::<u8>(), len)?, len)
    };
    Ok(size_of::<T>() as socklen_t)
}

/// # Safety
/// `from` is null, or has `len` bytes. Any bytes are a valid `T`.
pub unsafe fn load<T>(from: *const c_void, len: socklen_t) -> Result<T> {
    if (len as usize) < size_of::<T>() {
        return Err(INVALID);
    }
    // SAFETY: the caller's promise.
    Ok(unsafe { checked(from.cast::<T>(), 1)?.read_unaligned() })
}
