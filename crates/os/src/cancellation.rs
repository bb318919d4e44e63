//! Keeping `pthread_cancel` out of our code.
//!
//! A thread that is cancelled inside us leaves its locks held. The standard library reaches
//! cancellation points wherever it uses a file, closes an `OwnedFd`, joins a thread, or makes a
//! thread's first `HashMap`. Such code runs inside [`postponed`], unless only our own threads run it.

use std::ffi::c_int;

const PTHREAD_CANCEL_DISABLE: c_int = 1;

unsafe extern "C" {
    fn pthread_setcancelstate(state: c_int, old_state: *mut c_int) -> c_int;
}

/// Runs `action` with cancellation disabled. A request to cancel stays pending until the thread
/// reaches its next cancellation point. It costs two atomic operations, and leaves `errno` alone.
pub fn postponed<T>(action: impl FnOnce() -> T) -> T {
    let (mut before, mut during) = (0, 0);
    // SAFETY: the state is a valid one, and the pointer is to our own variable.
    unsafe { pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &mut before) };
    let outcome = action();
    // SAFETY: as above.
    unsafe { pthread_setcancelstate(before, &mut during) };
    outcome
}
