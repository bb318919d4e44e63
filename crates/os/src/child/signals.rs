//! The signal calls that the launcher and its witness make.

use std::ffi::c_int;
use std::io;
use std::mem::zeroed;
use std::os::fd::{AsFd, BorrowedFd, FromRawFd, OwnedFd};
use std::ptr;

use libc::{sighandler_t, sigset_t};
use rustix::process::{Pid, Signal, getppid, set_parent_process_death_signal};

/// Has the kernel kill this process when `parent` ends.
pub(super) fn die_with(parent: Pid) -> rustix::io::Result<()> {
    set_parent_process_death_signal(Some(Signal::KILL))?;
    if getppid() == Some(parent) { Ok(()) } else { Err(rustix::io::Errno::SRCH) }
}

/// The signals that ask this process to end. It must have blocked all signals.
pub(super) struct Interruptions(OwnedFd);

impl Interruptions {
    pub fn watch() -> io::Result<Self> {
        // SAFETY: the set is valid for the call, and a descriptor that it returns is new.
        unsafe {
            let fd = libc::signalfd(-1, &every_signal(), libc::SFD_CLOEXEC | libc::SFD_NONBLOCK);
            (fd >= 0).then(|| Self(OwnedFd::from_raw_fd(fd))).ok_or_else(io::Error::last_os_error)
        }
    }

    /// Takes the next signal that has come, and returns it if it is one of them.
    pub fn take(&self) -> Option<c_int> {
        // The record starts with the signal's number.
        let mut record = [0; size_of::<libc::signalfd_siginfo>()];
        rustix::io::read(&self.0, &mut record).ok()?;
        let signal = i32::from_ne_bytes(*record.first_chunk()?);
        [libc::SIGHUP, libc::SIGINT, libc::SIGTERM].contains(&signal).then_some(signal)
    }
}

/// It is readable while any signal waits.
impl AsFd for Interruptions {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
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
