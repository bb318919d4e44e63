//! The arrays, strings and results that C passes by pointer.

use std::ffi::c_char;
use std::mem::MaybeUninit;
use std::ptr;

use crate::errno::{INVALID, Result};

/// The array that C passes as a pointer and a count.
///
/// # Safety
/// `first` is null or points to `count` elements that outlive `'a`.
#[inline]
pub unsafe fn array<'a, T>(first: *const T, count: impl TryInto<u32>) -> Result<&'a [T]> {
    match count.try_into().map_err(|_| INVALID)? {
        0 => Ok(&[]),
        _ if first.is_null() => Err(INVALID),
        // SAFETY: the caller's promise.
        count => Ok(unsafe { std::slice::from_raw_parts(first, count as usize) }),
    }
}

/// As [`array`], for one that is written.
///
/// # Safety
/// As for [`array`], and nothing else uses the elements meanwhile.
pub unsafe fn array_mut<'a, T>(first: *mut T, count: impl TryInto<u32>) -> Result<&'a mut [T]> {
    // SAFETY: the caller's promise.
    unsafe {
        Ok(match array(first, count)?.len() {
            0 => &mut [],
            count => std::slice::from_raw_parts_mut(first, count),
        })
    }
}

/// Stores `value` in a structure of `size` bytes, which older or newer headers made shorter or
/// longer than ours. What we do not know of is zeroed.
///
/// # Safety
/// `to` is null or has room for `size` bytes.
pub unsafe fn store_sized<T>(to: *mut T, size: usize, value: &T) -> Result {
    if to.is_null() {
        return Err(INVALID);
    }
    // SAFETY: the caller's promise; neither write goes past `size`, nor the read past `value`.
    unsafe {
        to.cast::<u8>().write_bytes(0, size);
        to.cast::<u8>().copy_from(ptr::from_ref(value).cast(), size.min(size_of::<T>()));
    }
    Ok(())
}

/// Where a function puts a result.
pub type Out<'a, T> = Option<&'a mut MaybeUninit<T>>;

#[inline]
pub fn store<T>(out: Out<T>, value: T) -> Result {
    out.ok_or(INVALID)?.write(value);
    Ok(())
}

/// A copy of `items` that `free` takes back.
pub fn allocate<T: Copy>(items: &[T]) -> Result<*mut T> {
    // SAFETY: a plain allocation, which is aligned for any C type.
    let copy: *mut T = unsafe { libc::malloc(size_of_val(items).max(1)) }.cast();
    if copy.is_null() {
        return Err(rustix::io::Errno::NOMEM.into());
    }
    // SAFETY: there is room for them all.
    unsafe { copy.copy_from_nonoverlapping(items.as_ptr(), items.len()) };
    Ok(copy)
}

/// `text` in a C array, cut short if need be.
pub fn c_string<const N: usize>(text: &str) -> [c_char; N] {
    let mut array = [0; N];
    array[..N - 1].iter_mut().zip(text.bytes()).for_each(|(to, byte)| *to = byte as c_char);
    array
}
