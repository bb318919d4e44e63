//! Files of ours that are more than their stand-ins: opening one gives another descriptor.

use std::ffi::c_int;
use std::mem::ManuallyDrop;
use std::os::fd::{AsFd, FromRawFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::event::epoll;
use rustix::fs::{OFlags, fcntl_getfl};
use rustix::io::{DupFlags, FdFlags, dup3, fcntl_getfd};
use softverbs_management::sysfs::{self, Current};
use softverbs_observe::faults::{is_ruled_down, with_ruled_gids};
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
        return Ok(());
    }
    match current(&path.to_string_lossy()) {
        Current::Unchanged => Ok(()),
        Current::Line(line) => {
            Ok(dup3(SharedFile::holding(format!("{line}\n").as_bytes())?.as_fd(), fd, closing)?)
        }
        // Reading an epoll descriptor fails with EINVAL, as reading that file does.
        Current::Unreadable => Ok(dup3(epoll::create(epoll::CreateFlags::CLOEXEC)?, fd, closing)?),
    }
}

/// Only a port's files cost an allocation, since an allocator may open the others.
fn current(path: &str) -> Current {
    if !path.contains("/ports/") {
        return Current::Unchanged;
    }
    // This drops `.` and repeated slashes.
    let plain: PathBuf = Path::new(path).components().collect();
    sysfs::current(&plain.to_string_lossy(), |settings, adapter| {
        (with_ruled_gids(settings, adapter), is_ruled_down(settings, adapter))
    })
}
