//! Keeps our own work, and the real library's, from looking like the program's.

use std::cell::Cell;
use std::ffi::c_int;

use softverbs_os::cancellation;

thread_local! {
    /// The thread is inside libibverbs, or inside us. Its verbs calls are then not the program's.
    static IS_NESTED: Cell<bool> = const { Cell::new(false) };
}

pub fn is_nested() -> bool {
    IS_NESTED.get()
}

pub fn nested<T>(action: impl FnOnce() -> T) -> T {
    let before = IS_NESTED.replace(true);
    let outcome = action();
    IS_NESTED.set(before);
    outcome
}

/// It may be zero, which `Errno` cannot hold.
pub fn errno() -> c_int {
    // SAFETY: libc returns the address of this thread's `errno`.
    unsafe { *libc::__errno_location() }
}

pub fn set_errno(value: c_int) {
    // SAFETY: as above.
    unsafe { *libc::__errno_location() = value };
}

/// Gives the code of a post that we have refused, and sets `errno` as the simulated adapter does.
pub fn failed(code: c_int) -> c_int {
    set_errno(code.saturating_abs());
    code
}

/// Runs `action` so that it leaves `errno` alone, is no cancellation point, and counts for no rule.
pub fn aside<T>(action: impl FnOnce() -> T) -> T {
    let before = errno();
    let outcome = cancellation::postponed(|| nested(action));
    set_errno(before);
    outcome
}
