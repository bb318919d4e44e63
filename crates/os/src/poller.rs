//! Waiting for sockets, a timeout or another thread.

use std::mem::MaybeUninit;
use std::os::fd::AsFd;
use std::time::Duration;

use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::event::{EventfdFlags, Timespec, eventfd};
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
    /// ended the wait. The timeout is rounded up to a millisecond.
    pub fn wait(&self, timeout: Option<Duration>, mut ready: impl FnMut(u64)) -> bool {
        let timeout = timeout.map(|timeout| timeout.min(Duration::from_secs(3600)));
        let timeout = timeout.and_then(|timeout| Timespec::try_from(timeout).ok());
        let mut space = [MaybeUninit::<epoll::Event>::uninit(); 32];
        match epoll::wait(&self.epoll, &mut space, timeout.as_ref()) {
            Ok((events, _)) => {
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

/// For a descriptor that is read until it has no more, since [`Poller`] reports it only once.
pub fn set_nonblocking(fd: impl AsFd) -> Result<()> {
    rustix::io::ioctl_fionbio(fd, true)
}

pub fn is_nonblocking(fd: impl AsFd) -> bool {
    rustix::fs::fcntl_getfl(fd).is_ok_and(|flags| flags.contains(rustix::fs::OFlags::NONBLOCK))
}
