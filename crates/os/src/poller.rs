//! Waiting for sockets, a timeout or another thread.

use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::time::Duration;

use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll};
use rustix::io::Result;

use crate::fork::PrivateFd;

const WAKER: u64 = u64::MAX;

#[derive(Debug)]
pub struct Poller {
    epoll: PrivateFd,
    waker: PrivateFd,
}

impl Poller {
    pub fn new() -> Result<Self> {
        let poller = Self {
            epoll: PrivateFd::open(|| epoll::create(epoll::CreateFlags::CLOEXEC))?,
            waker: PrivateFd::open(|| eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK))?,
        };
        poller.watch(&poller.waker, WAKER)?;
        Ok(poller)
    }

    /// Reports `token` once each time more arrives on `fd`, or it hangs up.
    pub fn watch(&self, fd: impl AsFd, token: u64) -> Result<()> {
        epoll::add(&self.epoll, fd, EventData::new_u64(token), EventFlags::IN | EventFlags::ET)
    }

    /// Reports `token` for as long as `fd` is readable.
    pub fn watch_level(&self, fd: impl AsFd, token: u64) -> Result<()> {
        epoll::add(&self.epoll, fd, EventData::new_u64(token), EventFlags::IN)
    }

    pub fn ignore(&self, fd: impl AsFd) -> Result<()> {
        epoll::delete(&self.epoll, fd)
    }

    /// Ends the current [`Self::wait`], or else the next.
    pub fn wake(&self) {
        let _ = rustix::io::write(&self.waker, &1u64.to_ne_bytes());
    }

    /// Calls `ready` with each token that is, and says whether it was anything but the timeout that
    /// ended the wait.
    pub fn wait(&self, mut timeout: Option<Duration>, mut ready: impl FnMut(u64)) -> bool {
        // `epoll_wait` counts in milliseconds.
        if let Some(exact) = timeout.filter(|it| !it.subsec_nanos().is_multiple_of(1_000_000)) {
            let epoll = &mut [PollFd::new(&self.epoll, PollFlags::IN)];
            let _ = poll(epoll, Timespec::try_from(exact).ok().as_ref());
            timeout = Some(Duration::ZERO);
        }
        let mut space = [MaybeUninit::<epoll::Event>::uninit(); 32];
        match wait_on(&self.epoll, &mut space, timeout) {
            Ok(events) => {
                let tokens = events.iter().map(|event| event.data.u64());
                tokens.filter(|&token| token != WAKER).for_each(&mut ready);
                !events.is_empty()
            }
            Err(_) => {
                // We were stopped and continued; or the program closed our descriptor, and we must
                // not spin.
                crate::thread::sleep(Duration::from_millis(1));
                false
            }
        }
    }
}

/// It is readable while [`Poller::wait`] has something to report.
impl AsFd for Poller {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.epoll.as_fd()
    }
}

/// `epoll_wait`, for up to an hour if not for ever. rustix's leaves an unused argument unset, which
/// Valgrind reports.
pub fn wait_on(
    epoll: impl AsFd,
    space: &mut [MaybeUninit<epoll::Event>],
    timeout: Option<Duration>,
) -> Result<&[epoll::Event]> {
    let milliseconds =
        timeout.map_or(-1, |it| it.as_nanos().div_ceil(1_000_000).min(3_600_000) as i64);
    let (fd, events) = (epoll.as_fd().as_raw_fd(), space.as_mut_ptr());
    // SAFETY: the kernel fills in at most `space`, and says how much of it.
    unsafe {
        let count =
            libc::syscall(libc::SYS_epoll_pwait, fd, events, space.len(), milliseconds, 0u64, 0u64);
        let count = usize::try_from(count).map_err(|_| crate::last_errno())?;
        Ok(std::slice::from_raw_parts(events.cast(), count))
    }
}

/// For a descriptor that is read until it has no more, since [`Poller`] reports it only once.
pub fn set_nonblocking(fd: impl AsFd) -> Result<()> {
    rustix::io::ioctl_fionbio(fd, true)
}
