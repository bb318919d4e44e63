//! The descriptor behind an event channel: readable while events wait.

use std::io::IoSliceMut;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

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
