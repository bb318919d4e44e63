//! The C library's calls that look a path up. Each passes its arguments on to the next definition,
//! with the path replaced if [`Redirect`] has another.
//!
//! A thread may be cancelled in these calls, so they hold nothing that must be dropped.

use std::ffi::{c_char, c_int, c_uint, c_void};
use std::os::fd::{FromRawFd, OwnedFd};
use std::ptr;

use softverbs_hooks::call_next;
use softverbs_os::redirect::{Redirect, may_be_port_file};
use softverbs_os::{Errno, last_errno};

use super::live::substitute;
use crate::errno::Error;

type Text = *const c_char;
/// A pointer that is only passed on.
type Opaque = *mut c_void;
/// A path that was resolved, and so must not give the stand-in away.
type Resolved = *mut c_char;

/// What one of these calls returns.
pub(super) trait Outcome: Sized {
    const FAILURE: Self;
    /// For the calls that open a file: the descriptor in what they return, or -1.
    const DESCRIPTOR: Option<unsafe fn(&Self) -> c_int> = None;

    /// What the program gets, when the path was replaced.
    ///
    /// # Safety
    /// The value is what the C library returned.
    unsafe fn restore(self, _redirect: Redirect) -> Self {
        self
    }

    fn fail(errno: Errno) -> Self {
        Error::from(errno).report();
        Self::FAILURE
    }
}

impl Outcome for c_int {
    const FAILURE: Self = -1;
}

impl Outcome for isize {
    const FAILURE: Self = -1;
}

impl Outcome for Opaque {
    const FAILURE: Self = ptr::null_mut();
}

impl Outcome for Resolved {
    const FAILURE: Self = ptr::null_mut();

    unsafe fn restore(self, redirect: Redirect) -> Self {
        // SAFETY: the C library returned null, or a string in the caller's memory.
        unsafe { redirect.restore(self) };
        self
    }
}

/// A file that was opened.
#[repr(transparent)]
pub struct Descriptor(c_int);

impl Descriptor {
    /// For a file that the library itself has just tried to open.
    pub fn owned(self) -> Result<OwnedFd, Errno> {
        // SAFETY: only the calls below make a `Descriptor`, and nobody else has this one.
        (self.0 >= 0).then(|| unsafe { OwnedFd::from_raw_fd(self.0) }).ok_or_else(last_errno)
    }
}

impl Outcome for Descriptor {
    const FAILURE: Self = Self(-1);
    const DESCRIPTOR: Option<unsafe fn(&Self) -> c_int> = Some(|opened| opened.0);

    unsafe fn restore(self, redirect: Redirect) -> Self {
        // SAFETY: the C library has just opened it.
        let Some(Err(error)) = (self.0 >= 0).then(|| unsafe { substitute(self.0, redirect) })
        else {
            return self;
        };
        // SAFETY: as above.
        unsafe { rustix::io::close(self.0) };
        error.report();
        Self::FAILURE
    }
}

impl Outcome for *mut libc::FILE {
    const FAILURE: Self = ptr::null_mut();
    const DESCRIPTOR: Option<unsafe fn(&Self) -> c_int> =
        // SAFETY: the C library has just opened it.
        Some(|&file| if file.is_null() { -1 } else { unsafe { libc::fileno(file) } });

    unsafe fn restore(self, redirect: Redirect) -> Self {
        if !self.is_null() {
            // SAFETY: the C library has just opened it. If this fails, the stand-in has to do.
            let _ = unsafe { substitute(libc::fileno(self), redirect) };
        }
        self
    }
}

/// # Safety
/// `path` is null or a C string, and `call` returns what the C library did.
#[inline]
unsafe fn look_up<T: Outcome>(path: Text, call: impl FnOnce(Text) -> Result<T, Errno>) -> T {
    // SAFETY: the caller's promise.
    let outcome = match unsafe { Redirect::of(path) } {
        // SAFETY: the caller's promise.
        None => match T::DESCRIPTOR.filter(|_| unsafe { may_be_port_file(path) }) {
            None => call(path),
            // SAFETY: as above. If this fails, the stand-in has to do.
            Some(descriptor) => call(path).inspect(|opened| unsafe {
                if let fd @ 0.. = descriptor(opened) {
                    Redirect::of_open_file(fd, |redirect| drop(substitute(fd, redirect)));
                }
            }),
        },
        Some(redirect) => {
            redirect.follow(|path| call(path.as_ptr())).flatten().map(|outcome| {
                // SAFETY: the caller's promise.
                unsafe { outcome.restore(redirect) }
            })
        }
    };
    outcome.unwrap_or_else(T::fail)
}

/// Defines the functions of each row, which share a signature. The path is the parameter that is
/// named before the table.
macro_rules! redirected {
    ($path:ident in $($($name:ident)|+ ($($parameters:tt)*) -> $result:ty;)+) => {
        $(redirected!(@row $path, $($name)+, ($($parameters)*), $result);)+
    };
    (@row $path:ident, $($name:ident)+, $parameters:tt, $result:ty) => {
        $(redirected!(@function $path, $name, $parameters, $result);)+
    };
    (@function $path:ident, $name:ident, ($($parameter:ident: $type:ty),*), $result:ty) => {
        /// # Safety
        /// As for the C library's function.
        pub unsafe extern "C" fn $name($($parameter: $type),*) -> $result {
            let call = move |$path| call_next!($name, Current, ($($parameter: $type),*) -> $result);
            // SAFETY: the caller's promise.
            unsafe { look_up($path, call) }
        }
    };
}

// `open` is variadic. Linux's calling conventions pass its mode like a fixed argument, and the
// callee ignores the register when the flags call for none.
redirected! {
    path in
    open | open64 (path: Text, flags: c_int, mode: c_uint) -> Descriptor;
    openat | openat64 (dir: c_int, path: Text, flags: c_int, mode: c_uint) -> Descriptor;
    __open_2 | __open64_2 (path: Text, flags: c_int) -> Descriptor;
    __openat_2 | __openat64_2 (dir: c_int, path: Text, flags: c_int) -> Descriptor;
    fopen | fopen64 (path: Text, mode: Text) -> *mut libc::FILE;
    freopen | freopen64 (path: Text, mode: Text, stream: Opaque) -> *mut libc::FILE;

    stat | stat64 | lstat | lstat64 (path: Text, status: Opaque) -> c_int;
    fstatat | fstatat64 (dir: c_int, path: Text, status: Opaque, flags: c_int) -> c_int;
    statx (dir: c_int, path: Text, flags: c_int, mask: c_uint, status: Opaque) -> c_int;
    // What programs that were built before glibc 2.33 call instead.
    __xstat | __xstat64 | __lxstat | __lxstat64 (layout: c_int, path: Text, status: Opaque) -> c_int;
    __fxstatat | __fxstatat64
        (layout: c_int, dir: c_int, path: Text, status: Opaque, flags: c_int) -> c_int;

    access | eaccess | euidaccess (path: Text, mode: c_int) -> c_int;
    faccessat (dir: c_int, path: Text, mode: c_int, flags: c_int) -> c_int;
    getxattr | lgetxattr (path: Text, name: Text, value: Opaque, size: usize) -> isize;
    listxattr | llistxattr (path: Text, names: Opaque, size: usize) -> isize;

    chdir (path: Text) -> c_int;
    opendir (path: Text) -> Opaque;
    scandir | scandir64 (path: Text, list: Opaque, filter: Opaque, order: Opaque) -> c_int;
    scandirat | scandirat64
        (dir: c_int, path: Text, list: Opaque, filter: Opaque, order: Opaque) -> c_int;

    readlink (path: Text, target: Opaque, size: usize) -> isize;
    readlinkat (dir: c_int, path: Text, target: Opaque, size: usize) -> isize;
    __readlink_chk (path: Text, target: Opaque, size: usize, room: usize) -> isize;
    __readlinkat_chk (dir: c_int, path: Text, target: Opaque, size: usize, room: usize) -> isize;
    realpath (path: Text, resolved: Opaque) -> Resolved;
    __realpath_chk (path: Text, resolved: Opaque, room: usize) -> Resolved;
    canonicalize_file_name (path: Text) -> Resolved;
}

/// Of the calls that change a directory, only those that ibacm makes are redirected, and only for it.
///
/// # Safety
/// `path` is null or a C string.
unsafe fn change(path: Text, call: impl Fn(Text) -> Result<c_int, Errno>) -> c_int {
    // SAFETY: the caller's promise.
    let outcome = match unsafe { Redirect::of_ibacm(path) } {
        None => call(path),
        Some(redirect) => redirect.follow(|path| call(path.as_ptr())).flatten(),
    };
    outcome.unwrap_or_else(c_int::fail)
}

/// # Safety
/// As for the C library's function.
pub unsafe extern "C" fn unlink(path: Text) -> c_int {
    // SAFETY: the caller's promise.
    unsafe { change(path, |path| call_next!(unlink, Current, (path: Text) -> c_int)) }
}

/// # Safety
/// As for the C library's function.
pub unsafe extern "C" fn symlink(target: Text, path: Text) -> c_int {
    let call = |path| call_next!(symlink, Current, (target: Text, path: Text) -> c_int);
    // SAFETY: the caller's promise.
    unsafe { change(path, call) }
}
