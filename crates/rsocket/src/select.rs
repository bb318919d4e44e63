//! `select`, on top of `poll`.

use std::cell::Cell;
use std::ffi::{c_short, c_ulong};
use std::os::fd::RawFd;
use std::time::{Duration, Instant};

use libc::{POLLERR, POLLHUP, POLLIN, POLLNVAL, POLLOUT, POLLPRI, pollfd};
use softverbs_os::Errno;

use crate::{Result, poll};

/// For the sets to read, to write and of exceptions: the event to ask for, and those that count.
const EVENTS: [(c_short, c_short); 3] =
    [(POLLIN, POLLIN | POLLHUP | POLLERR), (POLLOUT, POLLOUT | POLLERR), (POLLPRI, POLLPRI)];

/// The words of an `fd_set`, or none for a set that is not given.
#[derive(Clone, Copy)]
pub struct DescriptorSet<'a>(pub &'a [Cell<c_ulong>]);

impl DescriptorSet<'_> {
    const BITS: usize = c_ulong::BITS as usize;

    /// How many words hold the descriptors below `limit`.
    pub fn words(limit: usize) -> usize {
        limit.div_ceil(Self::BITS)
    }

    fn bit(&self, fd: RawFd) -> Option<(&Cell<c_ulong>, c_ulong)> {
        Some((self.0.get(fd as usize / Self::BITS)?, 1 << (fd as usize % Self::BITS)))
    }

    fn contains(&self, fd: RawFd) -> bool {
        self.bit(fd).is_some_and(|(word, bit)| word.get() & bit != 0)
    }

    fn insert(&self, fd: RawFd) {
        self.bit(fd).inspect(|(word, bit)| word.set(word.get() | bit));
    }
}

/// Leaves in the sets those descriptors below `limit` that are ready, and counts them. A failure
/// leaves the sets as they were. A cancellation point.
pub fn select(
    limit: RawFd,
    sets: [DescriptorSet<'_>; 3],
    timeout: Option<Duration>,
) -> Result<usize> {
    let entry = |fd| {
        let asked = sets.iter().zip(EVENTS).filter(|(set, _)| set.contains(fd));
        pollfd { fd, events: asked.fold(0, |all, (_, (event, _))| all | event), revents: 0 }
    };
    let mut fds: Vec<_> = (0..limit).map(entry).filter(|entry| entry.events != 0).collect();
    let start = Instant::now();
    loop {
        let polled =
            poll(&mut fds, timeout.map(|timeout| timeout.saturating_sub(start.elapsed())))?;
        if fds.iter().any(|entry| entry.revents & POLLNVAL != 0) {
            return Err(Errno::BADF.into());
        }
        let mut ready = Vec::new();
        for (set, (asked, counted)) in sets.iter().zip(EVENTS) {
            let is_ready =
                |entry: &&pollfd| entry.events & asked != 0 && entry.revents & counted != 0;
            ready.extend(fds.iter().filter(is_ready).map(|entry| (set, entry.fd)));
        }
        if polled == 0 || !ready.is_empty() {
            sets.iter().flat_map(|set| set.0).for_each(|word| word.set(0));
            ready.iter().for_each(|(set, fd)| set.insert(*fd));
            return Ok(ready.len());
        }
        // A hang-up that was not asked about would end every further poll at once.
        fds.retain(|entry| entry.revents == 0);
    }
}
