//! The allocator's calls that give pages back to the kernel.
//!
//! Only glibc's allocator needs watching here. Others, such as jemalloc, go through the calls in
//! [`super::mappings`].

use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicPtr, Ordering};

use softverbs_os::interpose::{Next, Version};
use softverbs_os::pinned::heap::{self, Chunk};
use softverbs_os::pinned::{any_pinned, with_first_pin};

type Free = unsafe extern "C" fn(*mut c_void);
type Realloc = unsafe extern "C" fn(*mut c_void, usize) -> *mut c_void;

static NEXT_FREE: Next = Next::new(c"free", Version::Current);
/// The exported `free` is one jump through this, since a second jump already slows an allocation by
/// a twentieth. Until the process has a pin, it leads straight to the next definition.
pub static FREE: AtomicPtr<c_void> = AtomicPtr::new(first_free as _);
/// The address of [`NEXT_FREE`], which needs no check for null once [`FREE`] leads to its user.
static UNWATCHED_FREE: AtomicPtr<c_void> = AtomicPtr::new(std::ptr::null_mut());

/// # Safety
/// As for `free`, and `function` holds a function of its type.
#[inline(always)]
unsafe fn free_by(function: &AtomicPtr<c_void>, pointer: *mut c_void) {
    // SAFETY: the caller's promise. Acquire: pairs with `watch_free`.
    unsafe { std::mem::transmute::<*mut c_void, Free>(function.load(Ordering::Acquire))(pointer) }
}

/// Points [`FREE`] to the next definition, and returns whether there is one. It is best called before
/// the first `free`, since processors predict a jump sooner if it has only ever had one target.
pub(crate) fn find_free() -> bool {
    let Some(next) = NEXT_FREE.get() else { return false };
    UNWATCHED_FREE.store(next.as_ptr(), Ordering::Relaxed);
    let _ =
        FREE.compare_exchange(first_free as _, next.as_ptr(), Ordering::Relaxed, Ordering::Relaxed);
    with_first_pin(watch_free);
    true
}

/// For a call from a constructor that runs before ours.
unsafe extern "C" fn first_free(pointer: *mut c_void) {
    if find_free() {
        // SAFETY: the argument is our caller's.
        unsafe { free_by(&FREE, pointer) };
    }
}

fn watch_free() {
    if NEXT_FREE.is_glibc() {
        FREE.store(free_among_pins as _, Ordering::Release);
    }
}

/// The chunk, if freeing it through `next` may take pinned pages away.
///
/// # Safety
/// `pointer` is null, or the allocator that `next` belongs to has returned it.
#[inline(always)]
unsafe fn watched(next: &Next, pointer: *mut c_void) -> Option<Chunk> {
    // SAFETY: the caller's promise, and the allocator is glibc's.
    (any_pinned() && !pointer.is_null() && next.is_glibc()).then(|| unsafe { Chunk::of(pointer) })
}

unsafe extern "C" fn free_among_pins(pointer: *mut c_void) {
    // SAFETY: the argument is that of `free`, and the allocator is glibc's.
    unsafe {
        if pointer.is_null() || Chunk::of(pointer).is_harmless() {
            free_by(&UNWATCHED_FREE, pointer);
        } else {
            free_watched(pointer);
        }
    }
}

/// This is a function of its own so that its caller needs no stack frame, and ends in a jump.
///
/// # Safety
/// As for `free`, with a chunk of glibc's.
#[inline(never)]
unsafe extern "C" fn free_watched(pointer: *mut c_void) {
    // SAFETY: the caller's promise.
    unsafe { heap::free(Chunk::of(pointer), move || free_by(&UNWATCHED_FREE, pointer)) }
}

/// A program that defines `free` itself passes the call on by this name.
///
/// # Safety
/// As for the C library's function.
pub unsafe extern "C" fn __libc_free(pointer: *mut c_void) {
    static NEXT: Next = Next::new(c"__libc_free", Version::Current);
    let Some(next) = NEXT.get() else { return };
    // SAFETY: the function has this type, and the caller answers for the argument.
    unsafe {
        let call = move || std::mem::transmute::<*mut c_void, Free>(next.as_ptr())(pointer);
        watched(&NEXT, pointer).map_or_else(call, |chunk| heap::free(chunk, call));
    }
}

/// # Safety
/// As for `realloc`, which `next` is.
#[inline(always)]
unsafe fn reallocate(next: &Next, pointer: *mut c_void, len: usize) -> *mut c_void {
    let Some(function) = next.get() else { return std::ptr::null_mut() };
    // SAFETY: the function has this type, and the caller answers for the arguments.
    unsafe {
        let call =
            move || std::mem::transmute::<*mut c_void, Realloc>(function.as_ptr())(pointer, len);
        match watched(next, pointer) {
            Some(chunk) if len > 0 => heap::resize(chunk, len as u64, call),
            Some(chunk) => {
                heap::free(chunk, || _ = call());
                std::ptr::null_mut()
            }
            None => call(),
        }
    }
}

/// # Safety
/// As for the C library's function.
pub unsafe extern "C" fn realloc(pointer: *mut c_void, len: usize) -> *mut c_void {
    static NEXT: Next = Next::new(c"realloc", Version::Current);
    // SAFETY: the caller's promise.
    unsafe { reallocate(&NEXT, pointer, len) }
}

/// # Safety
/// As for the C library's function.
pub unsafe extern "C" fn __libc_realloc(pointer: *mut c_void, len: usize) -> *mut c_void {
    static NEXT: Next = Next::new(c"__libc_realloc", Version::Current);
    // SAFETY: the caller's promise.
    unsafe { reallocate(&NEXT, pointer, len) }
}

/// # Safety
/// As for the C library's function.
pub unsafe extern "C" fn malloc_trim(pad: usize) -> c_int {
    heap::trim(|| call_next!(malloc_trim, Current, (pad: usize) -> c_int).unwrap_or(0))
}
