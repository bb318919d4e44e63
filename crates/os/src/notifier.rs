//! The descriptor behind an event channel: readable while events wait.

use std::io::IoSliceMut;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicBool, Ordering};

use rustix::io::{Errno, ReadWriteFlags, Result, ioctl_fionbio, preadv2};
use rustix::pipe::{IoSliceRaw, PipeFlags, SpliceFlags, fcntl_setpipe_size, pipe_with, vmsplice};

use crate::blocking;
use crate::mapping::page_size;
use crate::sync::Lock;

/// A count of events, kept as one byte each in a pipe. The program sees the reading end, polls it,
/// and may set `O_NONBLOCK` and `O_ASYNC` on it.
///
/// An eventfd would save a descriptor, but it always reports `POLLOUT` and never sends `SIGIO`.
#[derive(Debug)]
pub struct Notifier {
    /// Closed first. Otherwise it would see a hang-up, which with `O_ASYNC` is a signal.
    reader: OwnedFd,
    writer: OwnedFd,
    /// Events that the pipe had no room for.
    overflow: Lock<usize>,
    /// Keeps readers off that lock until the pipe has been full once.
    has_overflowed: AtomicBool,
}

impl Notifier {
    pub fn new() -> Result<Self> {
        let (reader, writer) = pipe_with(PipeFlags::CLOEXEC)?;
        ioctl_fionbio(&writer, true)?;
        // At the usual size, a thousand pipes use up their user's allowance, and Linux then shrinks
        // every new pipe of that user.
        let _ = fcntl_setpipe_size(&writer, 2 * page_size());
        Ok(Self { reader, writer, overflow: Lock::new(0), has_overflowed: AtomicBool::new(false) })
    }

    pub fn post(&self) {
        if rustix::io::write(&self.writer, &[0]) == Err(Errno::AGAIN) {
            // Relaxed: if the write in `refill` fails too, then the pipe's lock orders this store
            // before the reads that make room.
            self.has_overflowed.store(true, Ordering::Relaxed);
            self.refill(1);
        }
    }

    /// As [`Self::post`], for a descriptor that on Linux sends no `SIGIO` and does not keep `O_ASYNC`.
    pub fn post_without_signal(&self) {
        // SAFETY: the request only reads the integer.
        unsafe { libc::ioctl(self.reader.as_raw_fd(), libc::FIOASYNC, &0 as *const libc::c_int) };
        self.post();
    }

    /// Adds `more` to the overflow, and moves as much of that into the pipe as fits.
    fn refill(&self, more: usize) {
        if self.has_overflowed.load(Ordering::Relaxed) {
            let mut overflow = self.overflow.lock();
            *overflow += more;
            while *overflow > 0 && rustix::io::write(&self.writer, &[0]).is_ok() {
                *overflow -= 1;
            }
        }
    }

    /// Takes one event, and blocks for it unless the descriptor says not to.
    ///
    /// This is a cancellation point: callers hold no lock, and nothing that must be dropped.
    /// Programs destroy a channel on which another thread still waits. That thread then goes on
    /// waiting, as with Linux, and the only way out is an error.
    pub fn wait(&self) -> Result<()> {
        if blocking::read(self.reader.as_raw_fd(), &mut [0])? == 0 {
            return Err(blocking::until_interrupted());
        }
        self.refill(0);
        Ok(())
    }

    /// Takes one event back, without ever blocking. A waiter may have been quicker, so waiters must
    /// expect to be woken for nothing.
    pub fn retract(&self) {
        let (byte, nowait) = (&mut [0], ReadWriteFlags::NOWAIT);
        let outcome = preadv2(&self.reader, &mut [IoSliceMut::new(byte)], u64::MAX, nowait);
        // Pipes have taken that flag only since Linux 6.4.
        if outcome.is_err_and(|errno| errno != Errno::AGAIN) {
            let buffers = [IoSliceRaw::from_slice_mut(byte)];
            // SAFETY: on a pipe's reading end this only copies into the buffer, which is ours.
            let _ = unsafe { vmsplice(&self.reader, &buffers, SpliceFlags::NONBLOCK) };
        }
        self.refill(0);
    }
}

impl AsFd for Notifier {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.reader.as_fd()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_counts_more_events_than_the_pipe_holds() {
        let events = 6 * page_size();
        let notifier = Notifier::new().unwrap();
        ioctl_fionbio(&notifier, true).unwrap();
        (0..events).for_each(|_| notifier.post());
        (0..events / 2).for_each(|_| notifier.retract());
        assert_eq!(std::iter::from_fn(|| notifier.wait().ok()).count(), events / 2);
    }
}
