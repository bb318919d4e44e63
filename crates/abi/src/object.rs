//! Objects that a program holds by a pointer to their public C structure.

use std::any::Any;
use std::cell::UnsafeCell;
use std::ffi::c_int;
use std::mem::ManuallyDrop;
use std::ops::Deref;
use std::ptr;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU8, Ordering};

use rustix::io::Errno;
use softverbs_observe::calls::{CallScope, Misuse, Scoped, Site};
use softverbs_os::tsan;

use crate::errno::{Call, Error, INVALID, Result, invalid};
use crate::inventory::{Item, Place};
use crate::public::Public;
use crate::quarantine;

const OPEN: u8 = 0;
/// Closing its context has destroyed the hidden part, or is about to.
const CLOSED: u8 = 1;
/// The program has destroyed it, and its memory is in [`quarantine`].
const DESTROYED: u8 = 2;

/// The structure `C`, which the program may read and write, followed by what only we see.
///
/// Closing a context destroys the hidden parts of its objects. Their structures stay allocated, as
/// they do with rdma-core, since programs go on to read them, or try to destroy them.
#[repr(C)]
pub struct Object<C, T> {
    c: UnsafeCell<C>,
    hidden: UnsafeCell<ManuallyDrop<T>>,
    state: AtomicU8,
    /// The handle that `c` began with.
    handle: u32,
    /// In the inventory of its context, if it has one.
    place: Option<Place>,
    vendor: UnsafeCell<OnceLock<Box<dyn VendorPart>>>,
}

/// What a vendor library keeps with an object. It is dropped just before the hidden part.
pub trait VendorPart: Any {
    /// The object is a QP, and has been reset.
    fn note_reset(&self) {}
}

/// The hidden part of an object that the program can still use after it has closed the context.
pub trait OutlivesContext {
    /// Lets go of the context.
    fn context_closed(&self);
}

impl<C: Public, T> Object<C, T> {
    /// Hands a new object to the program.
    pub fn create(c: C, hidden: T) -> *mut Self {
        Self::create_at(None, c, hidden)
    }

    /// Like `create`, for a context: its objects take their places beside `place`.
    pub fn create_at(place: Option<Place>, c: C, hidden: T) -> *mut Self {
        // SAFETY: it is ours.
        let handle = unsafe { C::handle(&c) };
        let (c, hidden) = (UnsafeCell::new(c), UnsafeCell::new(ManuallyDrop::new(hidden)));
        let (state, vendor) = (AtomicU8::new(OPEN), UnsafeCell::default());
        Box::into_raw(Box::new(Self { c, hidden, state, handle, place, vendor }))
    }

    /// Like `create`, for an object that ends with the context that `owner` is, or belongs to.
    pub fn create_in<D, U>(owner: &Object<D, U>, c: C, hidden: T) -> *mut Self {
        // SAFETY: `create_listed` passes the object's address, once, while the object lives.
        let close = |at| unsafe { Self::at(at) }.state.store(CLOSED, Ordering::Relaxed);
        // SAFETY: as above. `close` has come first, so calls no longer reach the hidden part.
        let release = |at| unsafe { Self::at(at).drop_parts() };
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

    /// # Safety
    /// It happens once, and calls no longer reach the parts.
    unsafe fn drop_parts(&self) {
        // SAFETY: the caller's promise.
        unsafe {
            drop((*self.vendor.get()).take());
            ManuallyDrop::drop(&mut *self.hidden.get());
        }
    }

    fn vendor(&self) -> &OnceLock<Box<dyn VendorPart>> {
        // SAFETY: it is replaced only when the hidden part is dropped.
        unsafe { &*self.vendor.get() }
    }

    /// The part of this type, which is made on first use. The object must be usable.
    pub fn vendor_part<V: VendorPart + Default>(&self) -> Result<&V> {
        let part: &dyn Any = &**self.vendor().get_or_init(|| Box::new(V::default()));
        part.downcast_ref().ok_or(INVALID)
    }

    /// Tells its vendor part, if it has one.
    pub fn note_reset(&self) {
        self.vendor().get().inspect(|part| part.note_reset());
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

    /// Fails once it has been destroyed, or its context closed. [`Call::on`] checks that for set-up
    /// calls.
    #[inline]
    pub fn check_open(&self) -> Result {
        if self.is_open() { Ok(()) } else { Err(self.why_unusable()) }
    }

    #[inline]
    fn is_open(&self) -> bool {
        self.state.load(Ordering::Relaxed) == OPEN
    }

    #[cold]
    fn why_unusable(&self) -> Error {
        match self.state.load(Ordering::Relaxed) {
            DESTROYED => Misuse::Destroyed(C::KIND).failure(false),
            _ => Error::mistake(Errno::BADF, "ibv_close_device has destroyed the object"),
        }
    }

    /// What keeps a set-up call from finding the object, although its context may be open.
    pub fn misuse(&self) -> Option<Misuse> {
        match self.state.load(Ordering::Relaxed) {
            DESTROYED => Some(Misuse::Destroyed(C::KIND)),
            // SAFETY: the structure is ours.
            OPEN if unsafe { C::handle(self.as_c()) } != self.handle => {
                Some(Misuse::WrongHandle(C::KIND))
            }
            _ => None,
        }
    }

    /// For an object that a set-up call gets besides the one that it acts on.
    pub fn usable(&self) -> Result<&Self> {
        self.misuse().map_or(Ok(()), |misuse| Err(misuse.failure(false)))?;
        if self.is_open() {
            Ok(self)
        } else {
            Err(invalid("ibv_close_device has destroyed an argument"))
        }
    }

    /// The same for a pointer that was found inside another structure.
    ///
    /// # Safety
    /// As for [`Self::from_c`].
    pub unsafe fn argument<'a, Head>(c: *mut Head) -> Result<Option<&'a Self>> {
        // SAFETY: the caller's promise; `c` is the first field.
        unsafe { c.cast::<Self>().as_ref() }.map(Self::usable).transpose()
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
            // SAFETY: the caller's promise, and the borrow above has ended.
            unsafe { Self::free(object) };
            Ok(())
        })
    }

    /// Frees the object, for calls that cannot fail.
    ///
    /// # Safety
    /// As for [`Self::destroy`].
    pub unsafe fn free(object: *mut Self) {
        // SAFETY: the caller's promise.
        let Some(state) =
            unsafe { object.as_ref() }.map(|it| it.state.swap(DESTROYED, Ordering::Relaxed))
        else {
            return;
        };
        // SAFETY: `create` boxed it. The state says which parts are left, and keeps calls from them.
        unsafe {
            if state != DESTROYED {
                drop((*object).place.take());
                if state == OPEN {
                    (*object).drop_parts();
                }
                quarantine::free_later(object);
            }
        }
    }

    /// The object behind a pointer that was found inside another structure. `None` if that is
    /// null, or if it has been destroyed or its context closed.
    ///
    /// # Safety
    /// `c` is null or points to an object of this type that outlives `'a`.
    #[inline]
    pub unsafe fn from_c<'a, Head>(c: *mut Head) -> Option<&'a Self> {
        // SAFETY: the caller's promise; `c` is the first field.
        unsafe { c.cast::<Self>().as_ref() }.filter(|it| it.is_open())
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

impl<C: Public, T: Scoped> Scoped for Object<C, T> {
    fn scope(&self) -> CallScope {
        match self.misuse() {
            None if self.is_open() => T::scope(self),
            None => CallScope::closed(),
            misuse => CallScope { misuse, ..CallScope::default() },
        }
    }
}

impl<C, T> Deref for Object<C, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: it changes only when it is destroyed or the context is closed. Calls after that
        // stop at `check_open`, and C's rules forbid any at the same time.
        unsafe { &*self.hidden.get() }
    }
}

/// The pointer to put in another structure's field for `object`.
pub fn link<C: Public, T, Head>(object: Option<&Object<C, T>>) -> *mut Head {
    object.map_or(ptr::null_mut(), |object| object.as_c().cast())
}
