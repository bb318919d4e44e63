//! Waiting for rsockets and ordinary descriptors together.

use std::cell::Cell;
use std::ffi::{c_int, c_ulong};
use std::os::fd::BorrowedFd;
use std::time::Duration;

use libc::{epoll_event, nfds_t, pollfd, timeval};
use softverbs_os::Errno;
use softverbs_rsocket::{Change, DescriptorSet, Event, descriptors, poll, select};

use super::buffers::{array, array_mut};
use super::duration;
use crate::errno::{INVALID, Result, or_minus_one};

/// A negative timeout is none.
fn milliseconds(timeout: c_int) -> Option<Duration> {
    timeout.try_into().ok().map(Duration::from_millis)
}

fn borrow<'a>(fd: c_int) -> Result<BorrowedFd<'a>> {
    // SAFETY: it only goes to the kernel, which checks it.
    Ok((fd >= 0).then(|| unsafe { BorrowedFd::borrow_raw(fd) }).ok_or(Errno::BADF)?)
}

/// # Safety
/// `fds` has `count` entries.
pub unsafe extern "C" fn rpoll(fds: *mut pollfd, count: nfds_t, timeout: c_int) -> c_int {
    or_minus_one(|| {
        // SAFETY: the caller's promise.
        let fds = unsafe { array_mut(fds, count as usize) }?;
        Ok(poll(fds, milliseconds(timeout))? as c_int)
    })
}

/// # Safety
/// Each set is null, or has `limit` bits.
pub unsafe extern "C" fn rselect(
    limit: c_int,
    to_read: *const Cell<c_ulong>,
    to_write: *const Cell<c_ulong>,
    exceptions: *const Cell<c_ulong>,
    timeout: Option<&timeval>,
) -> c_int {
    or_minus_one(|| {
        let words = DescriptorSet::words(limit.try_into().or(Err(INVALID))?);
        let timeout = timeout.map(|&timeout| duration(timeout).ok_or(INVALID)).transpose()?;
        // SAFETY: the caller's promise.
        let view = |set| DescriptorSet(unsafe { array(set, words) }.unwrap_or_default());
        Ok(select(limit, [to_read, to_write, exceptions].map(view), timeout)? as c_int)
    })
}

/// An exec ends the set whatever the flags say.
pub extern "C" fn repoll_create(_flags: c_int) -> c_int {
    or_minus_one(|| Ok(descriptors::add_epoll()?))
}

pub extern "C" fn repoll_ctl(
    set: c_int,
    operation: c_int,
    fd: c_int,
    event: Option<&epoll_event>,
) -> c_int {
    or_minus_one(|| {
        let event =
            event.ok_or(Errno::FAULT).map(|event| Event { events: event.events, data: event.u64 });
        let change = match operation {
            libc::EPOLL_CTL_ADD => Change::Add(event?),
            libc::EPOLL_CTL_MOD => Change::Modify(event?),
            libc::EPOLL_CTL_DEL => Change::Delete,
            _ => return Err(INVALID),
        };
        descriptors::change_epoll(&*descriptors::epoll(set)?, borrow(set)?, borrow(fd)?, change)?;
        Ok(0)
    })
}

/// # Safety
/// `events` has `most` entries.
pub unsafe extern "C" fn repoll_wait(
    set: c_int,
    events: *mut epoll_event,
    most: c_int,
    timeout: c_int,
) -> c_int {
    or_minus_one(|| {
        let most = usize::try_from(most).ok().filter(|&most| most > 0).ok_or(INVALID)?;
        // SAFETY: the caller's promise.
        let events = unsafe { array_mut(events, most) }?;
        let found = descriptors::epoll(set)?.wait(borrow(set)?, most, milliseconds(timeout))?;
        for (slot, event) in events.iter_mut().zip(&found) {
            *slot = epoll_event { events: event.events, u64: event.data };
        }
        Ok(found.len() as c_int)
    })
}
