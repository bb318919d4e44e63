//! The descriptor behind an event channel: readable while events wait.

use std::io::IoSliceMut;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use rustix::event::{EventfdFlags, eventfd};
use rustix::io::{ReadWriteFlags, Result, preadv2};

/// A count of events. The program sees the descriptor, polls it, and may set `O_NONBLOCK` on it.
#[derive(Debug)]
pub struct Notifier(OwnedFd);

impl Notifier {
    pub fn new() -> Result<Self> {
        eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::SEMAPHORE).map(Self)
    }

    pub fn post(&self) {
        let _ = rustix::io::write(&self.0, &1u64.to_ne_bytes());
    }

    /// Takes one event, and blocks for it unless the descriptor says not to.
    ///
    /// This is a cancellation point: callers hold no lock, and nothing that must be dropped.
    pub fn wait(&self) -> Result<()> {
        let mut count = 0u64;
        // SAFETY: the buffer is ours, and 8 bytes long.
        match unsafe { libc::read(self.0.as_raw_fd(), (&raw mut count).cast(), 8) } {
            8 => Ok(()),
            _ => Err(crate::last_errno()),
        }
    }

    /// Takes one event back, without ever blocking. An old kernel cannot, and a waiter may have
    /// been quicker, so waiters must expect to be woken for nothing.
    pub fn retract(&self) {
        let mut count = [0; 8];
        let _ =
            preadv2(&self.0, &mut [IoSliceMut::new(&mut count)], u64::MAX, ReadWriteFlags::NOWAIT);
    }
}

impl AsFd for Notifier {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Waits for the program's descriptors, and counts those that are ready.
///
/// This is a cancellation point, like [`Notifier::wait`].
pub fn poll(fds: &mut [libc::pollfd], timeout: Option<Duration>) -> Result<usize> {
    let timeout = timeout.map(|timeout| libc::timespec {
        tv_sec: timeout.as_secs().try_into().unwrap_or(i64::MAX),
        tv_nsec: timeout.subsec_nanos().into(),
    });
    let timeout = timeout.as_ref().map_or(std::ptr::null(), std::ptr::from_ref);
    // SAFETY: the entries are as many as we say, and the timeout is null or ours.
    let ready = unsafe { libc::ppoll(fds.as_mut_ptr(), fds.len() as _, timeout, std::ptr::null()) };
    ready.try_into().map_err(|_| crate::last_errno())
}
