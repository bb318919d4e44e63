//! `poll`, for rsockets and ordinary descriptors together.

use std::time::Duration;

use libc::{POLLERR, POLLHUP, POLLNVAL, pollfd};
use softverbs_os::blocking;

use crate::wait::Wait;
use crate::{Error, Result, descriptors};

/// Fills in every `revents`, and counts those that are not zero. A cancellation point.
pub fn poll(fds: &mut [pollfd], timeout: Option<Duration>) -> Result<usize> {
    if !fds.iter().any(|entry| descriptors::is_issued(entry.fd)) {
        return Ok(blocking::poll(fds, timeout)?);
    }
    let sockets: Vec<_> = fds.iter().map(|entry| descriptors::socket(entry.fd).ok()).collect();
    let ordinary = fds.iter().zip(&sockets).filter(|(_, socket)| socket.is_none());
    let ordinary: Vec<_> = ordinary.map(|(&entry, _)| entry).collect();
    // The kernel knows of a set's ordinary members, and we add its rsockets.
    let as_set = |fd| descriptors::is_issued(fd).then(|| descriptors::epoll(fd).ok()).flatten();
    let sets: Vec<_> = ordinary.iter().map(|entry| as_set(entry.fd)).collect();
    let mut polled = ordinary.clone();
    let outcome = Wait::for_many(timeout, &ordinary).until(|sleeper| {
        if !polled.is_empty() {
            blocking::poll(&mut polled, Some(Duration::ZERO))?;
        }
        let (mut polled, mut ready) = (polled.iter().zip(&sets), 0);
        for (entry, socket) in fds.iter_mut().zip(&sockets) {
            entry.revents = match socket {
                Some(socket) => {
                    socket.readiness(sleeper).0 & (entry.events | POLLERR | POLLHUP | POLLNVAL)
                }
                None => polled.next().map_or(0, |(polled, set)| {
                    polled.revents
                        | set.as_ref().map_or(0, |it| it.readiness(sleeper).0 & entry.events)
                }),
            };
            ready += usize::from(entry.revents != 0);
        }
        if ready > 0 { Ok(ready) } else { Err(Error::WouldBlock) }
    });
    if outcome == Err(Error::WouldBlock) { Ok(0) } else { outcome }
}
