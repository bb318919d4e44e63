//! Objects that a program holds by a pointer to their public C structure.

use std::cell::UnsafeCell;
use std::ffi::{c_char, c_int};
use std::mem::{ManuallyDrop, MaybeUninit};
use std::ops::Deref;
use std::ptr;
use std::sync::atomic::{AtomicBool, Ordering};

use rustix::io::Errno;
use softverbs_observe::calls::{CallScope, Scoped, Site};
use softverbs_os::tsan;

use crate::errno::{Call, Error, INVALID, Result};
use crate::inventory::{Item, Place};

const CLOSED: Error = Error::mistake(Errno::BADF, "ibv_close_device has destroyed the object");

/// The structure `C`, which the program may read and write, followed by what only we see.
///
/// Closing a context destroys the hidden parts of its objects. Their structures stay allocated, as
/// they do with rdma-core, since programs go on to read them, or try to destroy them.
#[repr(C)]
pub struct Object<C, T> {
    c: UnsafeCell<C>,
    hidden: UnsafeCell<ManuallyDrop<T>>,
    /// `hidden` has been destroyed, or is about to be.
    is_closed: AtomicBool,
    /// In the inventory of its context, if it has one.
    place: Option<Place>,
}

/// The hidden part of an object that the program can still use after it has closed the context.
pub trait OutlivesContext {
    /// Lets go of the context.
    fn context_closed(&self);
}

impl<C, T> Object<C, T> {
    /// Hands a new object to the program.
    pub fn create(c: C, hidden: T) -> *mut Self {
        Self::create_at(None, c, hidden)
    }

    /// Like `create`, for a context: its objects take their places beside `place`.
    pub fn create_at(place: Option<Place>, c: C, hidden: T) -> *mut Self {
        let (c, hidden) = (UnsafeCell::new(c), UnsafeCell::new(ManuallyDrop::new(hidden)));
        Box::into_raw(Box::new(Self { c, hidden, is_closed: AtomicBool::new(false), place }))
    }

    /// Like `create`, for an object that ends with the context that `owner` is, or belongs to.
    pub fn create_in<D, U>(owner: &Object<D, U>, c: C, hidden: T) -> *mut Self {
        // SAFETY: `create_listed` passes the object's address, once, while the object lives.
        let close = |at| unsafe { Self::at(at) }.is_closed.store(true, Ordering::Relaxed);
        // SAFETY: as above. `close` has come first, so calls no longer reach the hidden part.
        let release = |at| unsafe { ManuallyDrop::drop(&mut *Self::at(at).hidden.get()) };
        Self::create_listed(owner, c, hidden, close, release)
    }

    /// Like `create_in`, for an object that is only told when the context ends.
    pub fn create_outliving<D, U>(owner: &Object<D, U>, c: C, hidden: T) -> *mut Self
    where
        T: OutlivesContext,
    {
        // SAFETY: `create_listed` passes the object's address while the object lives.
        Self::create_listed(owner, c, hidden, |_| {}, |at| unsafe { Self::at(at) }.context_closed())
    }

    fn create_listed<D, U>(
        owner: &Object<D, U>,
        c: C,
        hidden: T,
        close: unsafe fn(usize),
        release: unsafe fn(usize),
    ) -> *mut Self {
        let object = Self::create_at(owner.place.as_ref().map(Place::neighbour), c, hidden);
        let item = Item { address: object.expose_provenance(), close, release };
        // SAFETY: it was just made, and its place is dropped with it.
        unsafe { (*object).place.as_ref().map(|place| place.fill(item)) };
        object
    }

    /// # Safety
    /// `address` is that of an object of this type that outlives `'a`.
    unsafe fn at<'a>(address: usize) -> &'a Self {
        // SAFETY: the caller's promise.
        unsafe { &*ptr::with_exposed_provenance(address) }
    }

    /// Like `create`, for an object that events lead back to: `set_token` gets its address.
    pub fn create_with_token(c: C, hidden: T, set_token: impl FnOnce(&T, usize)) -> *mut Self {
        let object = Self::create(c, hidden);
        // SAFETY: it was just made, and nobody else has it yet.
        set_token(unsafe { &*object }, object.expose_provenance());
        object
    }

    /// The same for `create_in`.
    pub fn create_in_with_token<D, U>(
        owner: &Object<D, U>,
        c: C,
        hidden: T,
        set_token: impl FnOnce(&T, usize),
    ) -> *mut Self {
        let object = Self::create_in(owner, c, hidden);
        // SAFETY: it was just made, and nobody else has it yet.
        set_token(unsafe { &*object }, object.expose_provenance());
        object
    }

    /// Fails once its context has been closed. [`Call::on`] checks that for set-up calls.
    #[inline]
    pub fn check_open(&self) -> Result {
        if self.is_closed.load(Ordering::Relaxed) { Err(CLOSED) } else { Ok(()) }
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
            let alive = unsafe { object.as_ref() }.ok_or(INVALID)?;
            alive.check_open().and_then(|()| release(alive))?;
            // `release` may have waited for other threads to acknowledge events.
            tsan::acquire(object);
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

    /// The object behind a pointer that was found inside another structure. `None` if that is
    /// null, or if its context has been closed.
    ///
    /// # Safety
    /// `c` is null or points to an object of this type that outlives `'a`.
    #[inline]
    pub unsafe fn from_c<'a, Head>(c: *mut Head) -> Option<&'a Self> {
        // SAFETY: the caller's promise; `c` is the first field.
        unsafe { c.cast::<Self>().as_ref() }.filter(|it| !it.is_closed.load(Ordering::Relaxed))
    }

    /// The hidden part, for acknowledging one of its events.
    pub fn acknowledging(&self) -> &T {
        tsan::release(self);
        self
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

impl<C, T: Scoped> Scoped for Object<C, T> {
    fn scope(&self) -> CallScope {
        self.check_open().map_or(CallScope::closed(), |()| T::scope(self))
    }
}

impl<C, T> Drop for Object<C, T> {
    fn drop(&mut self) {
        self.place = None;
        if !*self.is_closed.get_mut() {
            // SAFETY: only closing the context would have dropped it before.
            unsafe { ManuallyDrop::drop(self.hidden.get_mut()) };
        }
    }
}

impl<C, T> Deref for Object<C, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: it changes only when the context is closed. Calls after that stop at
        // `check_open`, and C's rules forbid any at the same time.
        unsafe { &*self.hidden.get() }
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

/// The pointer to put in another structure's field for `object`.
pub fn link<C, T, Head>(object: Option<&Object<C, T>>) -> *mut Head {
    object.map_or(ptr::null_mut(), |object| object.as_c().cast())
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
