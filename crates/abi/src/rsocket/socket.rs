//! A socket's life, from creation to closing.

use std::ffi::{c_int, c_long};
use std::net::Shutdown;
use std::os::fd::BorrowedFd;

use libc::{sockaddr, socklen_t};
use rustix::io::{FdFlags, fcntl_getfd, fcntl_setfd};
use softverbs_rsocket::{Family, Socket, Style, descriptors};

use super::{address, or_status};
use crate::errno::{INVALID, UNSUPPORTED, or_minus_one};
use crate::sanitizer;

pub extern "C" fn rsocket(domain: c_int, kind: c_int, protocol: c_int) -> c_int {
    or_minus_one(|| {
        let family = match domain {
            libc::AF_INET => Family::V4,
            libc::AF_INET6 => Family::V6,
            _ => return Err(UNSUPPORTED),
        };
        let style = match (kind & !(libc::SOCK_NONBLOCK | libc::SOCK_CLOEXEC), protocol) {
            (libc::SOCK_STREAM, 0 | libc::IPPROTO_TCP) => Style::Stream,
            (libc::SOCK_DGRAM, 0 | libc::IPPROTO_UDP) => Style::Datagram,
            _ => return Err(UNSUPPORTED),
        };
        let socket = Socket::new(family, style)?;
        socket.set_nonblocking(kind & libc::SOCK_NONBLOCK != 0);
        Ok(descriptors::add_socket(socket)?)
    })
}

/// # Safety
/// `local` has `len` bytes.
pub unsafe extern "C" fn rbind(fd: c_int, local: *const sockaddr, len: socklen_t) -> c_int {
    // SAFETY: the caller's promise.
    or_status(fd, |socket| Ok(socket.bind(unsafe { address::read(local, len) }?)?))
}

/// As with `listen`, a negative backlog is the largest.
pub extern "C" fn rlisten(fd: c_int, backlog: c_int) -> c_int {
    or_status(fd, |socket| Ok(socket.listen(backlog.try_into().unwrap_or(usize::MAX))?))
}

/// # Safety
/// `peer` is null, or has `len` bytes.
pub unsafe extern "C" fn raccept(
    fd: c_int,
    peer: *mut sockaddr,
    len: Option<&mut socklen_t>,
) -> c_int {
    or_minus_one(|| {
        let socket = descriptors::socket(fd)?.accept()?;
        sanitizer::after_input();
        if !peer.is_null() {
            // SAFETY: the caller's promise.
            unsafe { address::write(Some(socket.peer_address()?), peer, len) }?;
        }
        Ok(descriptors::add_socket(socket)?)
    })
}

/// # Safety
/// `peer` has `len` bytes.
pub unsafe extern "C" fn rconnect(fd: c_int, peer: *const sockaddr, len: socklen_t) -> c_int {
    // SAFETY: the caller's promise.
    or_status(fd, |socket| unsafe {
        Ok(match address::family(peer, len)? {
            libc::AF_UNSPEC => socket.disconnect(),
            _ => socket.connect(address::read(peer, len)?),
        }?)
    })
}

pub extern "C" fn rshutdown(fd: c_int, how: c_int) -> c_int {
    or_status(fd, |socket| {
        Ok(socket.shut_down(match how {
            libc::SHUT_RD => Shutdown::Read,
            libc::SHUT_WR => Shutdown::Write,
            libc::SHUT_RDWR => Shutdown::Both,
            _ => return Err(INVALID),
        })?)
    })
}

pub extern "C" fn rclose(fd: c_int) -> c_int {
    sanitizer::before_output();
    or_minus_one(|| {
        descriptors::remove(fd)?;
        // SAFETY: we gave the descriptor to the program, which now gives it back.
        unsafe { rustix::io::close(fd) };
        Ok(0)
    })
}

/// # Safety
/// `peer` has `len` bytes.
pub unsafe extern "C" fn rgetpeername(
    fd: c_int,
    peer: *mut sockaddr,
    len: Option<&mut socklen_t>,
) -> c_int {
    // SAFETY: the caller's promise.
    or_status(fd, |socket| unsafe { address::write(Some(socket.peer_address()?), peer, len) })
}

/// # Safety
/// `local` has `len` bytes.
pub unsafe extern "C" fn rgetsockname(
    fd: c_int,
    local: *mut sockaddr,
    len: Option<&mut socklen_t>,
) -> c_int {
    // SAFETY: the caller's promise.
    or_status(fd, |socket| unsafe { address::write(Some(socket.local_address()), local, len) })
}

/// It is variadic. Linux's calling conventions pass the third argument like a fixed one, and only
/// the commands that have it look at it.
pub extern "C" fn rfcntl(fd: c_int, command: c_int, argument: c_long) -> c_int {
    or_minus_one(|| {
        let (socket, flags) = (descriptors::socket(fd)?, argument as c_int);
        // SAFETY: it is the descriptor of that socket.
        let own = unsafe { BorrowedFd::borrow_raw(fd) };
        match command {
            libc::F_GETFL if socket.is_nonblocking() => return Ok(libc::O_NONBLOCK),
            libc::F_GETFL => {}
            libc::F_SETFL => socket.set_nonblocking(flags & libc::O_NONBLOCK != 0),
            libc::F_GETFD => return Ok(fcntl_getfd(own)?.bits() as c_int),
            libc::F_SETFD => fcntl_setfd(own, FdFlags::from_bits_retain(flags as u32))?,
            _ => return Err(UNSUPPORTED),
        }
        Ok(0)
    })
}
