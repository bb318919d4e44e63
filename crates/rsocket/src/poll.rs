//! `poll`, for rsockets and ordinary descriptors together.

use std::time::Duration;

use libc::{POLLERR, POLLHUP, POLLNVAL, pollfd};
use softverbs_os::blocking;

use crate::wait::Wait;
use crate::{Error, Result, descriptors};

/// Fills in every `revents`, and counts those that are not zero. A cancellation point.
pub fn poll(fds: &mut [pollfd], timeout: Option<Duration>) -> Result<usize> {
    if fds.iter().all(|entry| descriptors::socket(entry.fd).is_err()) {
        return Ok(blocking::poll(fds, timeout)?);
    }
    let sockets: Vec<_> = fds.iter().map(|entry| descriptors::socket(entry.fd).ok()).collect();
    let ordinary = fds.iter().zip(&sockets).filter(|(_, socket)| socket.is_none());
    let ordinary: Vec<_> = ordinary.map(|(&entry, _)| entry).collect();
    let mut polled = ordinary.clone();
    let outcome = Wait::for_many(timeout, &ordinary).until(|sleeper| {
        if !polled.is_empty() {
            blocking::poll(&mut polled, Some(Duration::ZERO))?;
        }
        let (mut polled, mut ready) = (polled.iter(), 0);
        for (entry, socket) in fds.iter_mut().zip(&sockets) {
            entry.revents = match socket {
                Some(socket) => {
                    socket.readiness(sleeper).0 & (entry.events | POLLERR | POLLHUP | POLLNVAL)
                }
                None => polled.next().map_or(0, |entry| entry.revents),
            };
            ready += usize::from(entry.revents != 0);
        }
        if ready > 0 { Ok(ready) } else { Err(Error::WouldBlock) }
    });
    if outcome == Err(Error::WouldBlock) { Ok(0) } else { outcome }
}
