//! C's strings, buffers, streams and ways of failing.

use std::borrow::Cow;
use std::ffi::{CStr, c_char, c_int};
use std::fmt::Display;
use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::{ptr, slice};

use softverbs_ibmad::{Error, PortId, Result};

pub const NULL: Error = Error::Invalid("a required argument is null");

/// Whether to print the failures that callers often expect, such as a MAD's error status.
pub static SHOW_ERRORS: AtomicBool = AtomicBool::new(false);

unsafe extern "C" {
    /// Programs have their own copy of it, which only a reference by name finds.
    static mut ibdebug: c_int;
    static mut stdout: *mut libc::FILE;
}

pub fn debug_level() -> c_int {
    // SAFETY: the table of exports defines it, and programs set it before they make calls.
    unsafe { ibdebug }
}

/// # Safety
/// `start` is null, or points to `length` bytes that nothing changes during `'a`.
pub unsafe fn bytes<'a>(start: *const u8, length: usize) -> Result<&'a [u8]> {
    // SAFETY: by the caller's promise.
    (!start.is_null()).then(|| unsafe { slice::from_raw_parts(start, length) }).ok_or(NULL)
}

/// # Safety
/// `start` is null, or points to `length` bytes that nothing else uses during `'a`.
pub unsafe fn bytes_mut<'a>(start: *mut u8, length: usize) -> Result<&'a mut [u8]> {
    // SAFETY: by the caller's promise.
    (!start.is_null()).then(|| unsafe { slice::from_raw_parts_mut(start, length) }).ok_or(NULL)
}

/// # Safety
/// `text` is null or a string that lasts for `'a`.
pub unsafe fn string<'a>(text: *const c_char) -> Option<&'a CStr> {
    // SAFETY: by the caller's promise.
    (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) })
}

/// # Safety
/// As for [`string`]. Null is empty.
pub unsafe fn text<'a>(text: *const c_char) -> Cow<'a, str> {
    // SAFETY: by the caller's promise.
    unsafe { string(text) }.unwrap_or_default().to_string_lossy()
}

/// Stores as much of `text` as fits before a terminator, and returns `buffer`.
///
/// # Safety
/// `buffer` is null, or has room for `size` bytes.
pub unsafe fn put(
    buffer: *mut c_char,
    size: impl TryInto<usize>,
    text: impl AsRef<[u8]>,
) -> *mut c_char {
    let text = text.as_ref();
    let length = size.try_into().unwrap_or(0).min(text.len() + 1);
    // SAFETY: by the caller's promise.
    if let Ok([start @ .., end]) = unsafe { bytes_mut(buffer.cast(), length) } {
        start.copy_from_slice(&text[..length - 1]);
        *end = 0;
    }
    buffer
}

/// Prints through the program's own buffer, so that lines keep their order.
pub fn print(text: &[u8]) {
    // SAFETY: the C library's stream is always there.
    unsafe { libc::fwrite(text.as_ptr().cast(), 1, text.len(), stdout) };
}

/// A message in the form that the diagnostics' own have.
pub fn warn(function: &str, message: impl Display) {
    let line = format!("ibwarn: [{}] {function}: {message}\n", std::process::id());
    _ = std::io::stderr().write_all(line.as_bytes());
}

pub fn errno_of(error: Error) -> c_int {
    match error {
        Error::Invalid(_) => libc::EINVAL,
        Error::Transport(_, errno) => errno,
        Error::Timeout { .. } => libc::ETIMEDOUT,
        Error::Status(_) | Error::RmppVersion(_) => libc::EIO,
        Error::NoManager => libc::ENXIO,
    }
}

pub fn set_errno(errno: c_int) {
    // SAFETY: the location is this thread's own.
    unsafe { *libc::__errno_location() = errno };
}

/// Runs the body of `function`. A failure is told to the user, and left in `errno`.
pub fn attempt<T>(function: &str, body: impl FnOnce() -> Result<T>) -> Option<T> {
    body().map_err(|error| report(function, error, None)).ok()
}

/// As [`attempt`], for a function that sends to `to`.
pub fn attempt_at<T>(
    function: &str,
    to: Option<&mut PortId>,
    body: impl FnOnce(&mut PortId) -> Result<T>,
) -> Option<T> {
    let to = attempt(function, || to.ok_or(NULL))?;
    if debug_level() > 0 {
        warn(function, format_args!("route {to}"));
    }
    body(to).map_err(|error| report(function, error, Some(to))).ok()
}

fn report(function: &str, error: Error, to: Option<&PortId>) {
    if !matches!(error, Error::Status(_)) || SHOW_ERRORS.load(Relaxed) || debug_level() > 0 {
        match to {
            Some(to) => warn(function, format_args!("{error}; dport ({to})")),
            None => warn(function, error),
        }
    }
    set_errno(errno_of(error));
}

/// The two ways in which these libraries tell success from failure.
pub trait Outcome {
    fn then_pointer<T>(self, pointer: *mut T) -> *mut T;
    fn or_minus_one(self) -> c_int;
}

impl Outcome for Option<()> {
    fn then_pointer<T>(self, pointer: *mut T) -> *mut T {
        self.map_or(ptr::null_mut(), |()| pointer)
    }

    fn or_minus_one(self) -> c_int {
        self.map_or(-1, |()| 0)
    }
}
