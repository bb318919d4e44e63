//! `dlsym` and `dlvsym`.
//!
//! NCCL and others open libibverbs themselves, and ask that handle for its functions. The loader then
//! passes over ours, so we give them ours here. And a program that looks for a function which the real
//! library lacks must not find ours.

use std::ffi::{CStr, c_char};

use softverbs_hooks::jump_to_choice;
use softverbs_hooks::loader::{DLSYM, DLVSYM, next_or_failing};
use softverbs_sys::Slot;

use crate::original::{Original, call, originals};

include!(concat!(env!("OUT_DIR"), "/wrappers.rs"));

/// # Safety
/// `name` is null or a C string.
unsafe fn wrapped(name: *const c_char) -> Option<(&'static Original, Slot)> {
    // SAFETY: the caller's promise.
    let name = unsafe { CStr::from_ptr(name.as_ref()?) };
    find_wrapper(name.to_bytes())
}

/// Makes a look-up of a function that we wrap. `next` is the C library's function for that.
///
/// # Safety
/// The arguments are the program's.
unsafe fn look_up(next: Slot, [handle, name, version]: [usize; 3]) -> usize {
    // SAFETY: the caller's promise.
    unsafe {
        let found = call(next, &[handle, name, version]);
        let Some((original, ours)) = wrapped(name as _).filter(|_| found != 0) else {
            return found;
        };
        match original.find() {
            real if real as usize == found => ours as usize,
            // This fails, and leaves the loader's own message for `dlerror`.
            real if real.is_null() && is_ours(found) => {
                call(next, &[libc::RTLD_NEXT as usize, name, version])
            }
            _ => found,
        }
    }
}

fn is_ours(function: usize) -> bool {
    let base = |address: usize| {
        // SAFETY: zeroes are a valid `Dl_info`, and the address is only looked up.
        unsafe {
            let mut info: libc::Dl_info = std::mem::zeroed();
            libc::dladdr(address as _, &mut info);
            info.dli_fbase
        }
    };
    base(function) == base(is_ours as Slot as usize)
}

macro_rules! look_ups {
    ($($name:ident: $next:ident, $choose:ident;)+) => {$(
        jump_to_choice!($name, $choose);

        /// # Safety
        /// The arguments are the program's.
        unsafe extern "C" fn $choose(handle: usize, name: *const c_char) -> Slot {
            unsafe extern "C" fn ours(handle: usize, name: usize, version: usize) -> usize {
                // SAFETY: the program's arguments.
                unsafe { look_up(next_or_failing(&$next), [handle, name, version]) }
            }

            // SAFETY: the caller's promise.
            let is_wrapped = handle != libc::RTLD_NEXT as usize && unsafe { wrapped(name) }.is_some();
            if is_wrapped { ours as Slot } else { next_or_failing(&$next) }
        }
    )+};
}

look_ups! {
    dlsym: DLSYM, choose_dlsym;
    dlvsym: DLVSYM, choose_dlvsym;
}
