//! rsocket, which is part of librdmacm. Its calls have the contracts of the C library's.

mod address;
mod buffers;
pub mod options;
pub mod poll;
pub mod socket;
pub mod transfer;

use std::ffi::c_int;
use std::time::Duration;

use softverbs_rsocket::{Socket, descriptors};

use crate::errno::{Error, Result, or_minus_one};
use crate::sanitizer;

/// For functions of a socket that return zero or -1.
fn or_status(fd: c_int, call: impl FnOnce(&Socket) -> Result) -> c_int {
    or_size(fd, |socket| call(socket).map(|()| 0)) as c_int
}

/// For functions of a socket that return a size or an offset, or -1.
fn or_size(fd: c_int, call: impl FnOnce(&Socket) -> Result<usize>) -> isize {
    sanitizer::before_output();
    let outcome = descriptors::socket(fd).map_err(Error::from).and_then(|socket| call(&socket));
    sanitizer::after_input();
    match outcome {
        Ok(size) => size as isize,
        Err(error) => or_minus_one(|| Err(error)) as isize,
    }
}

/// `None` if it is negative.
fn duration(time: libc::timeval) -> Option<Duration> {
    let micros = Duration::from_micros(time.tv_usec.try_into().ok()?);
    Some(Duration::from_secs(time.tv_sec.try_into().ok()?).saturating_add(micros))
}
