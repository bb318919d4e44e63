//! The allocator's calls that give pages back to the kernel.
//!
//! Only glibc's allocator needs watching here. Others, such as jemalloc, go through the calls in
//! [`super::mappings`].

use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicPtr, Ordering};

use softverbs_os::interpose::{Next, Version};
use softverbs_os::pinned::any_pinned;
use softverbs_os::pinned::heap::{self, Chunk};

type Free = unsafe extern "C" fn(*mut c_void);
type Realloc = unsafe extern "C" fn(*mut c_void, usize) -> *mut c_void;

static NEXT_FREE: Next = Next::new(c"free", Version::Current);
/// The same without a check for null, since every instruction of `free` counts.
static FREE: AtomicPtr<c_void> = AtomicPtr::new(first_free as _);

unsafe extern "C" fn first_free(pointer: *mut c_void) {
    if let Some(next) = NEXT_FREE.get() {
        FREE.store(next.as_ptr(), Ordering::Relaxed);
        // SAFETY: the argument is our caller's.
        unsafe { next_free(pointer) };
    }
}

/// # Safety
/// As for `free`.
#[inline(always)]
unsafe fn next_free(pointer: *mut c_void) {
    // SAFETY: it holds a function of this type, and the caller answers for the argument.
    unsafe { std::mem::transmute::<*mut c_void, Free>(FREE.load(Ordering::Relaxed))(pointer) }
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

/// # Safety
/// As for the C library's function.
pub unsafe extern "C" fn free(pointer: *mut c_void) {
    // SAFETY: the caller's promise.
    unsafe {
        match watched(&NEXT_FREE, pointer) {
            Some(chunk) if !chunk.is_tiny() => free_watched(pointer),
            _ => next_free(pointer),
        }
    }
}

/// This is a function of its own so that `free` needs no stack frame, and ends in a jump.
///
/// # Safety
/// As for [`free`], with a chunk of glibc's.
#[inline(never)]
unsafe extern "C" fn free_watched(pointer: *mut c_void) {
    // SAFETY: the caller's promise.
    unsafe { heap::free(Chunk::of(pointer), move || next_free(pointer)) }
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
