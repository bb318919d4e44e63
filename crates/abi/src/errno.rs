//! The three ways in which rdma-core's functions report failure. All of them set `errno`.

use std::ffi::c_int;

use rustix::io::Errno;
use softverbs_observe::calls::{self, Scoped, Site};
use softverbs_os::{cancellation, heap};

use crate::sanitizer;

pub type Error = calls::Failure;
pub type Result<T = (), E = Error> = std::result::Result<T, E>;

pub const INVALID: Error =
    invalid("an argument is null, or has a value that the call does not take");
pub const UNSUPPORTED: Error = Error::plain(Errno::OPNOTSUPP);

pub const fn invalid(cause: &'static str) -> Error {
    Error::mistake(Errno::INVAL, cause)
}

/// For functions that return zero or a positive error number.
#[inline]
pub fn or_errno(call: impl FnOnce() -> Result) -> c_int {
    call().map_or_else(Error::report, |()| 0)
}

/// For functions that return a count, or -1.
#[inline]
pub fn or_minus_one(call: impl FnOnce() -> Result<c_int>) -> c_int {
    call().map_err(Error::report).unwrap_or(-1)
}

/// For functions that return an object, or null.
pub fn or_null<T>(call: impl FnOnce() -> Result<*mut T>) -> *mut T {
    call().map_err(Error::report).unwrap_or(std::ptr::null_mut())
}

/// A set-up call, by the name that programs know. It reports as the functions above do, and passes
/// through [`calls::call`], where it is explained or made to fail.
#[derive(Clone, Copy)]
pub struct Call<S = &'static str>(pub S);

impl Call {
    /// Says what it acts on. Rules can be narrowed to that, and its adapter may have failed.
    pub fn on(self, object: impl Scoped) -> Call<Site> {
        Call(Site { name: self.0, scope: object.scope() })
    }

    /// For a call that is not passed through [`calls::call`]: fails if the object is gone, and says so.
    #[inline]
    pub fn check(self, is_open: Result) -> Result {
        is_open.inspect_err(|error| calls::refused(self.0, error))
    }

    /// For the data path, where only failures are observed: as [`Error::report`].
    #[cold]
    pub fn refuse(self, error: Error) -> c_int {
        calls::refused(self.0, &error);
        error.report()
    }
}

/// Whether the call makes an object, and so must be refused while memory is short.
fn creates(name: &str) -> bool {
    ["_create_", "_alloc_", "_reg_", "_open_", "_import_"].iter().any(|verb| name.contains(verb))
}

impl<S: Into<Site>> Call<S> {
    /// Only librdmacm has set-up calls that are cancellation points: some wait for an event.
    fn make<T>(self, call: impl FnOnce() -> Result<T>) -> Result<T> {
        let site = self.0.into();
        let call = || {
            if creates(site.name) {
                heap::check_room().map_err(softverbs_device::Error::from)?;
            }
            call()
        };
        sanitizer::before_output();
        match site.name.starts_with("ibv_") || site.name.contains("dv_") {
            true => cancellation::postponed(|| calls::call(site, call)),
            false => {
                let outcome = calls::call(site, call);
                sanitizer::after_input();
                outcome
            }
        }
    }

    pub fn or_errno(self, call: impl FnOnce() -> Result) -> c_int {
        or_errno(|| self.make(call))
    }

    pub fn or_minus_one(self, call: impl FnOnce() -> Result<c_int>) -> c_int {
        or_minus_one(|| self.make(call))
    }

    /// For functions that return zero or -1.
    pub fn or_status(self, call: impl FnOnce() -> Result) -> c_int {
        self.or_minus_one(|| call().map(|()| 0))
    }

    pub fn or_null<T>(self, call: impl FnOnce() -> Result<*mut T>) -> *mut T {
        or_null(|| self.make(call))
    }
}
