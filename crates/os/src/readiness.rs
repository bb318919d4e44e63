//! A descriptor that a program polls, and that is readable for as long as we say.

use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};
use std::time::Duration;

use rustix::event::{EventfdFlags, eventfd};
use rustix::io::Result;

#[derive(Debug)]
pub struct Readiness(OwnedFd);

impl Readiness {
    pub fn new() -> Result<Self> {
        eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK).map(Self)
    }

    pub fn set(&self, readable: bool) {
        let _ = match readable {
            true => rustix::io::write(&self.0, &1u64.to_ne_bytes()),
            false => rustix::io::read(&self.0, &mut [0; 8]),
        };
    }

    pub fn number(&self) -> RawFd {
        self.0.as_fd().as_raw_fd()
    }
}

/// Whether `fd` became readable in time. A negative timeout is endless.
///
/// This is a cancellation point: callers hold no lock, and nothing that must be dropped.
pub fn wait(fd: RawFd, milliseconds: i32) -> Result<bool> {
    let entry = libc::pollfd { fd, events: libc::POLLIN, revents: 0 };
    let timeout = u64::try_from(milliseconds).ok().map(Duration::from_millis);
    Ok(crate::blocking::poll(&mut [entry], timeout)? > 0)
}
