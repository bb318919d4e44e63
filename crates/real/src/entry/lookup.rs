//! `dlsym` and `dlvsym`.
//!
//! NCCL and others open libibverbs themselves, and ask that handle for its functions. The loader then
//! passes over ours, so we give them ours here. And a program that looks for a function which the real
//! library lacks must not find ours.

use std::ffi::{CStr, c_char};

use softverbs_sys::Slot;

use crate::original::{DLSYM, DLVSYM, Original, call, originals};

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

/// What a look-up finds depends on the address that it returns to. So each of these asks `choose` for a
/// function, and jumps to that with its own caller's return address and arguments.
macro_rules! look_ups {
    ($($name:ident: $next:ident,)+) => {$(
        #[unsafe(naked)]
        pub unsafe extern "C" fn $name() {
            unsafe extern "C" fn ours(handle: usize, name: usize, version: usize) -> usize {
                // SAFETY: the program's arguments.
                $next.get().map_or(0, |next| unsafe { look_up(next.as_ptr().cast(), [handle, name, version]) })
            }

            unsafe extern "C" fn choose(handle: usize, name: *const c_char) -> Slot {
                // SAFETY: the program's argument.
                let is_wrapped = handle != libc::RTLD_NEXT as usize && unsafe { wrapped(name) }.is_some();
                $next.get().filter(|_| !is_wrapped).map_or(ours as Slot, |next| next.as_ptr().cast())
            }

            #[cfg(target_arch = "x86_64")]
            std::arch::naked_asm!(
                "push rdi", "push rsi", "push rdx", "call {}", "pop rdx", "pop rsi", "pop rdi", "jmp rax",
                sym choose,
            );
            #[cfg(target_arch = "aarch64")]
            std::arch::naked_asm!(
                "stp x0, x1, [sp, -32]!", "stp x2, x30, [sp, 16]", "bl {}", "mov x16, x0",
                "ldp x2, x30, [sp, 16]", "ldp x0, x1, [sp], 32", "br x16",
                sym choose,
            );
        }
    )+};
}

look_ups! {
    dlsym: DLSYM,
    dlvsym: DLVSYM,
}
