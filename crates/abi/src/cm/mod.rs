//! librdmacm. `softverbs-cm` does what the kernel would; here are the C objects that hang on an id.

pub mod adapters;
pub mod address;
pub mod addrinfo;
pub mod channel;
pub mod connect;
pub mod endpoint;
pub mod event;
pub mod id;
pub mod lookup;
pub mod multicast;
pub mod names;
mod qp;
pub mod queues;
pub mod resolve;
mod route_lookup;

use std::ffi::c_int;

use rustix::io::Errno;

use crate::errno::Result;

/// What one of our verbs made. It has explained its own failure.
fn made<T>(object: *mut T) -> Result<*mut T> {
    if object.is_null() { Err(softverbs_os::last_errno().into()) } else { Ok(object) }
}

/// The same for a verb that returns an error number.
fn done(errno: c_int) -> Result {
    if errno == 0 { Ok(()) } else { Err(Errno::from_raw_os_error(errno).into()) }
}
