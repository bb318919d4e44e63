//! The three ways in which rdma-core's functions report failure. All of them set `errno`.

use std::ffi::c_int;

use rustix::io::Errno;

/// A failure, as a C caller learns of it.
#[derive(Clone, Copy, Debug)]
pub struct Error(Errno);

pub type Result<T = ()> = std::result::Result<T, Error>;

pub const INVALID: Error = Error(Errno::INVAL);
pub const UNSUPPORTED: Error = Error(Errno::OPNOTSUPP);

impl From<Errno> for Error {
    fn from(errno: Errno) -> Self {
        Self(errno)
    }
}

impl From<softverbs_device::Error> for Error {
    #[cold]
    fn from(error: softverbs_device::Error) -> Self {
        Self(Errno::from_raw_os_error(error.errno()))
    }
}

impl Error {
    /// Sets `errno`, and returns the number.
    #[cold]
    pub fn report(self) -> c_int {
        let number = self.0.raw_os_error();
        // SAFETY: libc returns the address of this thread's `errno`.
        unsafe { *libc::__errno_location() = number };
        number
    }
}

/// For functions that return zero or a positive error number.
#[inline]
pub fn or_errno(call: impl FnOnce() -> Result) -> c_int {
    call().map_or_else(Error::report, |()| 0)
}

/// For functions that return a count, or -1.
#[inline]
pub fn or_minus_one(call: impl FnOnce() -> Result<c_int>) -> c_int {
    call().inspect_err(|error| _ = error.report()).unwrap_or(-1)
}

/// For functions that return an object, or null.
pub fn or_null<T>(call: impl FnOnce() -> Result<*mut T>) -> *mut T {
    call().inspect_err(|error| _ = error.report()).unwrap_or(std::ptr::null_mut())
}
