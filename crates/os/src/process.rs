//! Looking at processes, this one included.

use std::ffi::{c_int, c_void};
use std::fs;

use rustix::fs::{Mode, OFlags};

use crate::cancellation;
use crate::fork::PrivateFd;
use crate::mapping::SharedFile;

/// What `ps` calls the process: up to 15 bytes of the program's choice. Empty if it cannot be seen.
pub fn name(pid: Option<u32>) -> Vec<u8> {
    let path = pid.map_or("/proc/self/comm".into(), |pid| format!("/proc/{pid}/comm"));
    let mut bytes = [0; 64];
    let len = cancellation::postponed(|| {
        rustix::fs::open(path, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty())
            .and_then(|file| rustix::io::read(file, &mut bytes))
    });
    match (len, pid) {
        (Ok(len), _) => bytes[..len.saturating_sub(1)].into(),
        // Out of descriptors, perhaps. Most threads have the name of their process.
        (Err(_), None) => rustix::thread::name().unwrap_or_default().into_bytes(),
        (Err(_), Some(_)) => Vec::new(),
    }
}

/// The id of every process that can be seen.
pub(crate) fn ids() -> impl Iterator<Item = u32> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

/// The shared files that another process has open, if the kernel lets us see them.
pub fn shared_files(pid: u32) -> impl Iterator<Item = SharedFile> {
    let descriptors = fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
    descriptors.filter_map(|entry| {
        let path = entry.path();
        fs::read_link(&path).ok()?.to_str()?.strip_prefix("/memfd:softverbs")?;
        let open = || rustix::fs::open(&path, OFlags::RDWR | OFlags::CLOEXEC, Mode::empty());
        PrivateFd::open(open).ok().map(SharedFile::from)
    })
}

/// Has `handler` run, with the exit status, when the process exits in order.
pub fn on_exit(handler: extern "C" fn(c_int, *mut c_void)) {
    unsafe extern "C" {
        fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
    }
    // SAFETY: the handler lives as long as the process: the library is never unloaded.
    unsafe { on_exit(handler, std::ptr::null_mut()) };
}
