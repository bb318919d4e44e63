//! Sending and receiving.
//!
//! # Safety
//! In every function here, each pointer has as much behind it as its length or count says.

use std::ffi::{c_int, c_void};
use std::ptr::{null, null_mut};

use libc::{iovec, msghdr, off_t, sockaddr, socklen_t};
use softverbs_os::Errno;
use softverbs_rsocket::{ReceiveFlags, Received, Socket};

use super::buffers::{array, array_mut, vectors};
use super::{address, or_size, or_status};
use crate::errno::{INVALID, Result, UNSUPPORTED};

/// Whether the call must not wait. Nothing is out of band, and errors have no queue.
fn dont_wait(flags: c_int) -> Result<bool> {
    match flags & (libc::MSG_OOB | libc::MSG_ERRQUEUE) {
        0 => Ok(flags & libc::MSG_DONTWAIT != 0),
        _ => Err(UNSUPPORTED),
    }
}

unsafe fn send(
    socket: &Socket,
    parts: &[&[u8]],
    flags: c_int,
    to: *const sockaddr,
    len: socklen_t,
) -> Result<usize> {
    // SAFETY: the caller's promise.
    let to = (!to.is_null() && len > 0).then(|| unsafe { address::read(to, len) }).transpose()?;
    Ok(socket.send(parts, to, dont_wait(flags)?)?)
}

/// Also gives what the C function returns.
fn receive(socket: &Socket, parts: &mut [&mut [u8]], flags: c_int) -> Result<(Received, usize)> {
    let has = |flag| flags & flag != 0;
    let (peek, wait_all) = (has(libc::MSG_PEEK), has(libc::MSG_WAITALL));
    let received =
        socket.receive(parts, ReceiveFlags { dont_wait: dont_wait(flags)?, peek, wait_all })?;
    Ok((received, if has(libc::MSG_TRUNC) { received.len } else { received.copied }))
}

unsafe fn gather<'a>(list: *const iovec, count: usize) -> Result<Vec<&'a [u8]>> {
    // SAFETY: the caller's promise.
    unsafe { vectors(list, count, |start, len| array(start, len)) }
}

unsafe fn scatter<'a>(list: *const iovec, count: usize) -> Result<Vec<&'a mut [u8]>> {
    // SAFETY: the caller's promise.
    unsafe { vectors(list, count, |start, len| array_mut(start, len)) }
}

pub unsafe extern "C" fn rsendto(
    fd: c_int,
    bytes: *const u8,
    len: usize,
    flags: c_int,
    to: *const sockaddr,
    to_len: socklen_t,
) -> isize {
    // SAFETY: the caller's promise.
    or_size(fd, |socket| unsafe { send(socket, &[array(bytes, len)?], flags, to, to_len) })
}

pub unsafe extern "C" fn rsend(fd: c_int, bytes: *const u8, len: usize, flags: c_int) -> isize {
    // SAFETY: the caller's promise.
    unsafe { rsendto(fd, bytes, len, flags, null(), 0) }
}

pub unsafe extern "C" fn rwrite(fd: c_int, bytes: *const u8, len: usize) -> isize {
    // SAFETY: the caller's promise.
    unsafe { rsend(fd, bytes, len, 0) }
}

pub unsafe extern "C" fn rwritev(fd: c_int, list: *const iovec, count: c_int) -> isize {
    // SAFETY: the caller's promise.
    or_size(fd, |socket| unsafe { send(socket, &gather(list, count as usize)?, 0, null(), 0) })
}

pub unsafe extern "C" fn rsendmsg(fd: c_int, message: Option<&msghdr>, flags: c_int) -> isize {
    or_size(fd, |socket| {
        let message = message.ok_or(Errno::FAULT)?;
        if !message.msg_control.is_null() && message.msg_controllen > 0 {
            return Err(UNSUPPORTED);
        }
        // SAFETY: the caller's promise.
        unsafe {
            let parts = gather(message.msg_iov, message.msg_iovlen)?;
            send(socket, &parts, flags, message.msg_name.cast(), message.msg_namelen)
        }
    })
}

pub unsafe extern "C" fn rrecvfrom(
    fd: c_int,
    bytes: *mut u8,
    len: usize,
    flags: c_int,
    from: *mut sockaddr,
    from_len: Option<&mut socklen_t>,
) -> isize {
    // SAFETY: the caller's promise.
    or_size(fd, |socket| unsafe {
        let (received, size) = receive(socket, &mut [array_mut(bytes, len)?], flags)?;
        if !from.is_null() {
            address::write(received.source, from, from_len)?;
        }
        Ok(size)
    })
}

pub unsafe extern "C" fn rrecv(fd: c_int, bytes: *mut u8, len: usize, flags: c_int) -> isize {
    // SAFETY: the caller's promise.
    unsafe { rrecvfrom(fd, bytes, len, flags, null_mut(), None) }
}

pub unsafe extern "C" fn rread(fd: c_int, bytes: *mut u8, len: usize) -> isize {
    // SAFETY: the caller's promise.
    unsafe { rrecv(fd, bytes, len, 0) }
}

pub unsafe extern "C" fn rreadv(fd: c_int, list: *const iovec, count: c_int) -> isize {
    // SAFETY: the caller's promise.
    or_size(fd, |socket| Ok(receive(socket, &mut unsafe { scatter(list, count as usize) }?, 0)?.1))
}

pub unsafe extern "C" fn rrecvmsg(fd: c_int, message: Option<&mut msghdr>, flags: c_int) -> isize {
    or_size(fd, |socket| {
        let message = message.ok_or(Errno::FAULT)?;
        // SAFETY: the caller's promise.
        let mut parts = unsafe { scatter(message.msg_iov, message.msg_iovlen) }?;
        let (received, size) = receive(socket, &mut parts, flags)?;
        message.msg_controllen = 0;
        message.msg_flags = if received.copied < received.len { libc::MSG_TRUNC } else { 0 };
        if !message.msg_name.is_null() {
            let (from, from_len) = (message.msg_name.cast(), Some(&mut message.msg_namelen));
            // SAFETY: the caller's promise.
            unsafe { address::write(received.source, from, from_len) }?;
        }
        Ok(size)
    })
}

/// With an offset of -1, the peer finds the memory at its address.
pub unsafe extern "C" fn riomap(
    fd: c_int,
    start: *mut c_void,
    len: usize,
    protection: c_int,
    _flags: c_int,
    offset: off_t,
) -> off_t {
    let map = |socket: &Socket| {
        let offset =
            if offset == -1 { start as u64 } else { offset.try_into().or(Err(INVALID))? };
        let shown = match protection {
            libc::PROT_NONE => None,
            libc::PROT_WRITE => Some(offset),
            _ => return Err(INVALID),
        };
        // SAFETY: the caller asks for the peer to write there.
        unsafe { socket.map(start as u64, len as u64, shown) }?;
        Ok(offset as usize)
    };
    or_size(fd, map) as off_t
}

pub extern "C" fn riounmap(fd: c_int, start: *mut c_void, len: usize) -> c_int {
    or_status(fd, |socket| Ok(socket.unmap(start as u64, len as u64)?))
}

pub unsafe extern "C" fn riowrite(
    fd: c_int,
    bytes: *const u8,
    len: usize,
    offset: off_t,
    flags: c_int,
) -> isize {
    or_size(fd, |socket| {
        // SAFETY: the caller's promise.
        let bytes = unsafe { array(bytes, len) }?;
        Ok(socket.write_mapped(bytes, offset.try_into().or(Err(INVALID))?, dont_wait(flags)?)?)
    })
}
