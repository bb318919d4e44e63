//! Reading the kernel's attribute files.

use std::ffi::{CStr, c_char, c_int};

use rustix::io::Errno;
use softverbs_os::cancellation;

use crate::errno::{INVALID, or_minus_one};
use crate::host::files;

pub extern "C" fn ibv_get_sysfs_path() -> *const c_char {
    c"/sys".as_ptr()
}

/// Reads `dir/file` as a string without its final newline, and returns the length.
///
/// # Safety
/// `dir` and `file` are null or C strings; `buf` is null or has room for `size` bytes.
pub unsafe extern "C" fn ibv_read_sysfs_file(
    dir: *const c_char,
    file: *const c_char,
    buf: *mut u8,
    size: usize,
) -> c_int {
    let read = || {
        if dir.is_null() || file.is_null() || buf.is_null() {
            return Err(INVALID);
        }
        // SAFETY: the caller's promise, and none is null.
        let (dir, file, buf) = unsafe {
            let buf = std::slice::from_raw_parts_mut(buf, size.min(c_int::MAX as usize));
            (CStr::from_ptr(dir), CStr::from_ptr(file), buf)
        };
        if dir.is_empty() {
            return Err(INVALID);
        }
        let path = [dir.to_bytes(), file.to_bytes_with_nul()].join(&b'/');
        let path = CStr::from_bytes_with_nul(&path).or(Err(INVALID))?;
        // SAFETY: the path is a C string of our own.
        let fd =
            unsafe { files::open(path.as_ptr(), libc::O_RDONLY | libc::O_CLOEXEC, 0) }.owned()?;
        let read = rustix::io::read(fd, &mut *buf)?;
        let length = read - usize::from(buf[..read].ends_with(b"\n"));
        *buf.get_mut(length).ok_or(Errno::OVERFLOW)? = 0;
        Ok(length as c_int)
    };
    or_minus_one(|| cancellation::postponed(read))
}
