//! Telling ThreadSanitizer of an order between threads that it cannot see for itself.

use std::ffi::c_void;

type Annotation = Option<unsafe extern "C" fn(*const c_void)>;

// Stable Rust has no weak references. The loader leaves these null unless the sanitizer is there.
std::arch::global_asm!(
    ".pushsection .data.rel.ro.softverbs_tsan,\"aw\"",
    ".balign 8",
    ".weak __tsan_acquire, __tsan_release",
    ".globl softverbs_tsan",
    ".hidden softverbs_tsan",
    "softverbs_tsan: .quad __tsan_acquire, __tsan_release",
    ".popsection",
);

#[repr(C)]
struct Annotations {
    acquire: Annotation,
    release: Annotation,
}

// SAFETY: the assembly above defines it so, and nothing changes it after loading.
unsafe extern "C" {
    #[link_name = "softverbs_tsan"]
    safe static ANNOTATIONS: Annotations;
}

/// Whether the program was built with ThreadSanitizer.
#[inline(always)]
pub fn is_on() -> bool {
    ANNOTATIONS.release.is_some()
}

/// What this thread has done so far happens before any later [`acquire`] of the same address.
#[inline(always)]
pub fn release<T>(address: *const T) {
    if let Some(release) = ANNOTATIONS.release {
        // SAFETY: the address only names the order, and is never read.
        unsafe { release(address.cast()) }
    }
}

#[inline(always)]
pub fn acquire<T>(address: *const T) {
    if let Some(acquire) = ANNOTATIONS.acquire {
        // SAFETY: as in `release`.
        unsafe { acquire(address.cast()) }
    }
}
