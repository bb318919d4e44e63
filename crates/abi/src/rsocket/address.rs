//! Socket addresses, which come with a length.

use std::ffi::c_int;
use std::net::SocketAddr;

use libc::{sa_family_t, sockaddr, sockaddr_in, sockaddr_in6, socklen_t};
use softverbs_os::Errno;

use super::buffers::{load, store};
use crate::cm;
use crate::errno::{INVALID, Result};

/// # Safety
/// `address` is null, or has `len` bytes.
pub unsafe fn family(address: *const sockaddr, len: socklen_t) -> Result<c_int> {
    // SAFETY: the caller's promise.
    Ok(unsafe { load::<sa_family_t>(address.cast(), len) }?.into())
}

/// # Safety
/// As for [`family`].
pub unsafe fn read(address: *const sockaddr, len: socklen_t) -> Result<SocketAddr> {
    // SAFETY: the caller's promise.
    let whole = match unsafe { family(address, len) }? {
        libc::AF_INET => size_of::<sockaddr_in>(),
        libc::AF_INET6 => size_of::<sockaddr_in6>(),
        _ => return Err(Errno::AFNOSUPPORT.into()),
    };
    if (len as usize) < whole {
        return Err(INVALID);
    }
    // SAFETY: it is as long as its family says.
    unsafe { cm::address::read(address) }?.ip().ok_or(INVALID)
}

/// Stores as much as fits, and leaves the whole length in `len`.
///
/// # Safety
/// `to` is null, or has `len` bytes.
pub unsafe fn write(
    address: Option<SocketAddr>,
    to: *mut sockaddr,
    len: Option<&mut socklen_t>,
) -> Result {
    let (len, (storage, whole)) =
        (len.ok_or(Errno::FAULT)?, cm::address::encode(address.map(Into::into)));
    // SAFETY: the caller's promise.
    unsafe { store(storage, to.cast(), (whole as socklen_t).min(*len)) }?;
    *len = whole as socklen_t;
    Ok(())
}
