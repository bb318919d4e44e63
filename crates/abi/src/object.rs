//! Objects that a program holds by a pointer to their public C structure.

use std::cell::UnsafeCell;
use std::ffi::c_int;
use std::mem::MaybeUninit;
use std::ops::Deref;

use softverbs_device::seam::{Aim, Site, Target};

use crate::errno::{Call, INVALID, Result};

/// The structure `C`, which the program may read and write, followed by what only we see.
#[repr(C)]
pub struct Object<C, T> {
    c: UnsafeCell<C>,
    hidden: T,
}

impl<C, T> Object<C, T> {
    /// Hands a new object to the program.
    pub fn create(c: C, hidden: T) -> *mut Self {
        Box::into_raw(Box::new(Self { c: UnsafeCell::new(c), hidden }))
    }

    /// Like `create`, for an object that events lead back to: `set_token` gets its address.
    pub fn create_with_token(c: C, hidden: T, set_token: impl FnOnce(&T, usize)) -> *mut Self {
        let object = Self::create(c, hidden);
        // SAFETY: it was just made, and nobody else has it yet.
        set_token(unsafe { &(*object).hidden }, object.expose_provenance());
        object
    }

    /// Frees the object if `release` agrees. Returns zero or an error number.
    ///
    /// # Safety
    /// `object` is null or came from `create`, and nothing uses it after it is freed.
    pub unsafe fn destroy(
        call: Call<impl Into<Site>>,
        object: *mut Self,
        release: impl FnOnce(&Self) -> Result,
    ) -> c_int {
        call.or_errno(|| {
            // SAFETY: the caller's promise.
            release(unsafe { object.as_ref() }.ok_or(INVALID)?)?;
            // SAFETY: `create` boxed it, and the borrow above has ended.
            drop(unsafe { Box::from_raw(object) });
            Ok(())
        })
    }

    /// Frees the object, for calls that cannot fail.
    ///
    /// # Safety
    /// As for [`Self::destroy`].
    pub unsafe fn free(object: *mut Self) {
        if !object.is_null() {
            // SAFETY: `create` boxed it.
            drop(unsafe { Box::from_raw(object) });
        }
    }

    /// The object behind a pointer that was found inside another structure.
    ///
    /// # Safety
    /// `c` is null or points to an object of this type that outlives `'a`.
    #[inline]
    pub unsafe fn from_c<'a, Head>(c: *mut Head) -> Option<&'a Self> {
        // SAFETY: the caller's promise; `c` is the first field.
        unsafe { c.cast::<Self>().as_ref() }
    }

    /// A copy of the public structure.
    pub fn public(&self) -> C
    where
        C: Copy,
    {
        // SAFETY: it is initialised, and callers use only fields that never change.
        unsafe { self.c.get().read() }
    }

    #[inline]
    pub fn as_c(&self) -> *mut C {
        self.c.get()
    }
}

impl<C, T: Aim> Aim for Object<C, T> {
    fn target(&self) -> Target {
        self.hidden.target()
    }
}

impl<C, T> Deref for Object<C, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        &self.hidden
    }
}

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
        to.cast::<u8>().copy_from(std::ptr::from_ref(value).cast(), size.min(size_of::<T>()));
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

/// The pointer to put in another structure's field for `object`.
pub fn link<C, T, Head>(object: Option<&Object<C, T>>) -> *mut Head {
    object.map_or(std::ptr::null_mut(), |object| object.as_c().cast())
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
