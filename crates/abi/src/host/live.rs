//! Files of ours that are more than their stand-ins: opening one gives another descriptor.

use std::ffi::c_int;
use std::mem::ManuallyDrop;
use std::os::fd::{AsFd, FromRawFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::fs::{OFlags, fcntl_getfl};
use rustix::io::{DupFlags, FdFlags, dup3, fcntl_getfd};
use softverbs_management::sysfs;
use softverbs_observe::faults::is_ruled_down;
use softverbs_os::mapping::SharedFile;
use softverbs_os::redirect::Redirect;

use crate::errno::Result;

/// Puts what the path stands for in place of the stand-in that was opened as `fd`.
///
/// # Safety
/// `fd` is open, and the program does not know of it yet.
pub unsafe fn substitute(fd: c_int, redirect: Redirect) -> Result {
    // SAFETY: the caller's promise; it is never closed here.
    let fd = &mut *ManuallyDrop::new(unsafe { OwnedFd::from_raw_fd(fd) });
    let (path, flags) = (redirect.path(), fcntl_getfl(&*fd)?);
    if flags.contains(OFlags::PATH) {
        return Ok(());
    }
    let closes = fcntl_getfd(&*fd)?.contains(FdFlags::CLOEXEC);
    let closing = if closes { DupFlags::CLOEXEC } else { DupFlags::empty() };
    if let Some(claim) = crate::umad::adapter::open_issm(path, !flags.contains(OFlags::NONBLOCK))? {
        dup3(claim, fd, closing)?;
    } else if let Some(line) = current_line(&path.to_string_lossy()) {
        dup3(SharedFile::holding(format!("{line}\n").as_bytes())?.as_fd(), fd, closing)?;
    }
    Ok(())
}

/// Only a port's files cost an allocation, since an allocator may open the others.
fn current_line(path: &str) -> Option<String> {
    // This drops `.` and repeated slashes.
    let plain: PathBuf =
        path.contains("/ports/").then(|| Path::new(path).components().collect())?;
    sysfs::current_line(&plain.to_string_lossy(), is_ruled_down)
}
