//! The system calls in which a program's thread waits.
//!
//! Each is a cancellation point: callers hold no lock, and nothing that must be dropped. They use
//! glibc's second names, which ThreadSanitizer does not intercept: it does not survive the
//! cancellation of a thread inside a call that it was told to ignore.

use std::ffi::{c_int, c_void};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::time::Duration;

use libc::{nfds_t, pollfd, sigset_t, timespec};
use rustix::event::{EventfdFlags, eventfd};
use rustix::io::{Errno, Result};

use crate::fork::ProcessLocal;

unsafe extern "C" {
    fn __read(fd: c_int, buffer: *mut c_void, len: usize) -> isize;
    fn __ppoll_chk(
        fds: *mut pollfd,
        count: nfds_t,
        timeout: *const timespec,
        signals: *const sigset_t,
        size: usize,
    ) -> c_int;
}

/// The kernel restarts it after a signal handler with `SA_RESTART`.
pub(crate) fn read(fd: RawFd, buffer: &mut [u8]) -> Result<usize> {
    // SAFETY: the buffer is ours, and as long as we say.
    let len = unsafe { __read(fd, buffer.as_mut_ptr().cast(), buffer.len()) };
    len.try_into().map_err(|_| crate::last_errno())
}

/// Counts the descriptors that are ready. Any signal handler interrupts it.
pub fn poll(fds: &mut [pollfd], timeout: Option<Duration>) -> Result<usize> {
    let timeout = timeout.map(|timeout| timespec {
        tv_sec: timeout.as_secs().try_into().unwrap_or(i64::MAX),
        tv_nsec: timeout.subsec_nanos().into(),
    });
    let timeout = timeout.as_ref().map_or(std::ptr::null(), std::ptr::from_ref);
    let (count, size) = (fds.len() as nfds_t, size_of_val(fds));
    // SAFETY: the entries are as many as we say, and the timeout is null or ours.
    let ready = unsafe { __ppoll_chk(fds.as_mut_ptr(), count, timeout, std::ptr::null(), size) };
    ready.try_into().map_err(|_| crate::last_errno())
}

/// Waits as a read does for data that never comes.
pub(crate) fn until_interrupted() -> Errno {
    static NEVER_WOKEN: ProcessLocal<Result<Wakeup>> = ProcessLocal::new();
    let outcome = match NEVER_WOKEN.get_or_init(Wakeup::new) {
        Ok(wakeup) => wakeup.wait(),
        Err(_) => poll(&mut [], None).map(drop),
    };
    outcome.err().unwrap_or(Errno::INTR)
}

/// Lets one thread end the wait of another. Programs never see its descriptor.
#[derive(Debug)]
pub struct Wakeup(OwnedFd);

impl Wakeup {
    pub fn new() -> Result<Self> {
        eventfd(0, EventfdFlags::CLOEXEC).map(Self)
    }

    /// Ends the current wait, or else the next.
    pub fn wake(&self) {
        let _ = rustix::io::write(&self.0, &1u64.to_ne_bytes());
    }

    pub fn wait(&self) -> Result<()> {
        read(self.0.as_raw_fd(), &mut [0; 8]).map(drop)
    }
}

impl AsFd for Wakeup {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
