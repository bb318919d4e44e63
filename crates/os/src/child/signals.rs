//! The signal calls that the launcher and its witness make.

use std::ffi::c_int;
use std::mem::zeroed;
use std::ptr;

use libc::{sighandler_t, sigset_t};
use rustix::process::{Pid, Signal, getppid, set_parent_process_death_signal};

/// Has the kernel kill this process when `parent` ends.
pub(super) fn die_with(parent: Pid) -> rustix::io::Result<()> {
    set_parent_process_death_signal(Some(Signal::KILL))?;
    if getppid() == Some(parent) { Ok(()) } else { Err(rustix::io::Errno::SRCH) }
}

/// Zero for the kernel.
pub(super) fn sender_of(info: &libc::siginfo_t) -> libc::pid_t {
    match info.si_code {
        // SAFETY: the kernel fills in the sender for these codes.
        libc::SI_USER | libc::SI_QUEUE => unsafe { info.si_pid() },
        _ => 0,
    }
}

/// Takes a blocked signal, if it is pending.
pub(super) fn take_pending(signal: c_int) -> Option<libc::siginfo_t> {
    // SAFETY: all three are plain data, and the pointers are valid for the call.
    unsafe {
        let mut info = zeroed();
        (libc::sigtimedwait(&only(signal), &mut info, &zeroed()) == signal).then_some(info)
    }
}

/// Lets a blocked signal have its effect on this process, once.
pub(super) fn take(signal: c_int) {
    // SAFETY: no memory is involved.
    unsafe { libc::raise(signal) };
    change_mask(libc::SIG_UNBLOCK, &only(signal));
    change_mask(libc::SIG_BLOCK, &only(signal));
}

fn only(signal: c_int) -> sigset_t {
    // SAFETY: a zeroed `sigset_t` is the empty set, and the pointer is valid for the call.
    unsafe {
        let mut set = zeroed();
        libc::sigaddset(&mut set, signal);
        set
    }
}

/// Sets a signal's action and returns the previous one.
pub(super) fn set_action(signal: c_int, action: sighandler_t) -> sighandler_t {
    // SAFETY: callers pass `SIG_DFL`, `SIG_IGN` or an action that this function returned.
    unsafe { libc::signal(signal, action) }
}

/// Changes the signal mask and returns the previous one.
pub(super) fn change_mask(how: c_int, set: &sigset_t) -> sigset_t {
    // SAFETY: `sigset_t` is plain data, and both pointers are valid for the call.
    unsafe {
        let mut previous = zeroed();
        libc::sigprocmask(how, set, ptr::from_mut(&mut previous));
        previous
    }
}

pub(super) fn every_signal() -> sigset_t {
    // SAFETY: `sigset_t` is plain data, and the pointer is valid for the call.
    unsafe {
        let mut set = zeroed();
        libc::sigfillset(&mut set);
        set
    }
}
