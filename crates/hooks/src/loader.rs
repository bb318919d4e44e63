//! The dynamic loader's calls, for a program that brings its own copy of rdma-core, as wheels do.
//!
//! Preloading already wins the references that such a program links. It does not win those of an
//! object that is opened with `RTLD_DEEPBIND`, nor a look-up through the copy's own handle.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicBool, Ordering};

use softverbs_os::interpose::{self, Next, Version};

/// The address of a function.
pub type Function = *const ();

static DLOPEN: Next = Next::new(c"dlopen", Version::Current);
pub static DLSYM: Next = Next::new(c"dlsym", Version::Current);
pub static DLVSYM: Next = Next::new(c"dlvsym", Version::Current);

/// Until then, no object needs to be looked at.
static HAS_OPENED_DEEPLY: AtomicBool = AtomicBool::new(false);

/// What the loader's calls find depends on the address that they return to. So this defines a function
/// that gives its first three arguments to `$choose`, and then jumps to the function that this returns,
/// with its own caller's return address and arguments.
#[macro_export]
macro_rules! jump_to_choice {
    ($name:ident, $choose:path) => {
        /// # Safety
        /// As for the C library's function.
        #[unsafe(naked)]
        pub unsafe extern "C" fn $name() {
            #[cfg(target_arch = "x86_64")]
            std::arch::naked_asm!(
                "push rdi", "push rsi", "push rdx", "call {}", "pop rdx", "pop rsi", "pop rdi", "jmp rax",
                sym $choose,
            );
            #[cfg(target_arch = "aarch64")]
            std::arch::naked_asm!(
                "stp x0, x1, [sp, -32]!", "stp x2, x30, [sp, 16]", "bl {}", "mov x16, x0",
                "ldp x2, x30, [sp, 16]", "ldp x0, x1, [sp], 32", "br x16",
                sym $choose,
            );
        }
    };
}

/// The C library's function, or one that returns null if there is none.
pub fn next_or_failing(next: &Next) -> Function {
    extern "C" fn fail() -> *mut c_void {
        ptr::null_mut()
    }
    next.get().map_or(fail as Function, |function| function.as_ptr().cast())
}

jump_to_choice!(dlopen, choose_dlopen);

extern "C" fn choose_dlopen(_path: *const c_char, flags: c_int) -> Function {
    if flags & libc::RTLD_DEEPBIND != 0 {
        // Relaxed: the objects of this call are initialised on this thread.
        HAS_OPENED_DEEPLY.store(true, Ordering::Relaxed);
    }
    next_or_failing(&DLOPEN)
}

/// The start-up code of every shared object calls this if it exists, for the sake of `gprof`. That is
/// the one moment at which the object is relocated and its constructors have not run.
///
/// # Safety
/// Only that code calls it.
#[unsafe(naked)]
pub unsafe extern "C" fn __gmon_start__() {
    #[cfg(target_arch = "x86_64")]
    std::arch::naked_asm!("mov rdi, [rsp]", "jmp {}", sym before_constructors);
    #[cfg(target_arch = "aarch64")]
    std::arch::naked_asm!("mov x0, x30", "b {}", sym before_constructors);
}

/// # Safety
/// The start-up code at `caller` is the caller.
unsafe extern "C" fn before_constructors(caller: usize) {
    if HAS_OPENED_DEEPLY.load(Ordering::Relaxed) {
        // SAFETY: the caller's promise.
        unsafe { interpose::rebind(caller) };
    }
}

/// Whether a look-up could end in a copy of rdma-core. `RTLD_NEXT` is an interposer's way to us.
///
/// # Safety
/// `name` is null or a C string.
unsafe fn may_find_copy(handle: *mut c_void, name: *const c_char) -> bool {
    // SAFETY: the caller's promise.
    handle != libc::RTLD_NEXT
        && !name.is_null()
        && interpose::is_rdma_function(unsafe { CStr::from_ptr(name) })
}

macro_rules! look_ups {
    ($($name:ident($($version:ident)?): $next:ident, $choose:ident;)+) => {$(
        jump_to_choice!($name, $choose);

        /// # Safety
        /// The arguments are those of the C library's function.
        unsafe extern "C" fn $choose(handle: *mut c_void, name: *const c_char) -> Function {
            unsafe extern "C" fn look_up(
                handle: *mut c_void, name: *const c_char, $($version: *const c_char)?
            ) -> *mut c_void {
                let found = call_next!($name, Current, (
                    handle: *mut c_void, name: *const c_char $(, $version: *const c_char)?
                ) -> *mut c_void);
                let Some(found) = found.ok().and_then(NonNull::new) else { return ptr::null_mut() };
                // SAFETY: the program's own name, and it keeps the handle open during its call.
                let ours = unsafe { interpose::instead_of_copy(CStr::from_ptr(name), found.as_ptr()) };
                ours.unwrap_or(found.as_ptr())
            }

            // SAFETY: the caller's promise.
            if unsafe { may_find_copy(handle, name) } { look_up as Function } else { next_or_failing(&$next) }
        }
    )+};
}

look_ups! {
    dlsym(): DLSYM, choose_dlsym;
    dlvsym(version): DLVSYM, choose_dlvsym;
}
