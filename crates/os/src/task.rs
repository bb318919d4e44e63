//! Naming a thread so that another process can see whether it is stopped.

use std::cell::Cell;
use std::ffi::CStr;
use std::io::Write;
use std::os::fd::{BorrowedFd, IntoRawFd, RawFd};

use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;

use crate::fork::Generation;

/// A thread's number in a mount of `/proc`, below that mount's device number. Containers have
/// mounts of their own, in which the same number names another thread.
#[derive(Clone, Copy)]
pub struct Task(u64);

impl Task {
    const UNKNOWN: Self = Self(u64::MAX);

    pub fn current() -> Self {
        thread_local!(static KNOWN: Cell<Option<(Generation, Task)>> = const { Cell::new(None) });
        match KNOWN.get() {
            Some((generation, task)) if generation.is_current() => task,
            _ => {
                let task = Self::look_up().unwrap_or(Self::UNKNOWN);
                KNOWN.set(Some((Generation::current(), task)));
                task
            }
        }
    }

    fn look_up() -> Option<Self> {
        let link = rustix::fs::readlink(c"/proc/thread-self", Vec::new()).ok()?;
        let number: u32 = link.to_str().ok()?.rsplit('/').next()?.parse().ok()?;
        Some(Self(u64::from(proc_device()?) << 32 | u64::from(number)))
    }

    pub fn raw(self) -> u64 {
        self.0
    }

    pub fn from_raw(raw: u64) -> Self {
        Self(raw)
    }

    /// Whether it has ended or is stopped, by a signal or a debugger; `None` if that cannot be seen
    /// from here. It does not allocate.
    pub fn is_halted(self) -> Option<bool> {
        proc_device().filter(|&device| device == (self.0 >> 32) as u32)?;
        let mut stat = [0; 128];
        let file = ProcFile::open(format_args!("{}/stat", self.0 as u32));
        let stat = match file.and_then(|file| file.read(&mut stat)) {
            Ok(len) => &stat[..len],
            Err(Errno::NOENT | Errno::SRCH) => return Some(true),
            Err(_) => return None,
        };
        // The state follows the name, which is in parentheses and may hold anything.
        let state = stat.get(stat.iter().rposition(|&byte| byte == b')')? + 2)?;
        Some(b"TtZX".contains(state))
    }
}

fn proc_device() -> Option<u32> {
    rustix::fs::stat(c"/proc/thread-self").ok()?.st_dev.try_into().ok()
}

/// A file in `/proc`. Unlike the standard library's, it neither allocates nor is a cancellation
/// point, so it can be used inside the program's allocator.
pub struct ProcFile(RawFd);

impl ProcFile {
    pub fn open(name: std::fmt::Arguments<'_>) -> Result<Self, Errno> {
        let mut path = [0; 48];
        write!(&mut path[..], "/proc/{name}").map_err(|_| Errno::NAMETOOLONG)?;
        let path = CStr::from_bytes_until_nul(&path).map_err(|_| Errno::NAMETOOLONG)?;
        let file = rustix::fs::open(path, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty())?;
        Ok(Self(file.into_raw_fd()))
    }

    pub fn read(&self, to: &mut [u8]) -> Result<usize, Errno> {
        // SAFETY: the descriptor is open until we are dropped.
        rustix::io::read(unsafe { BorrowedFd::borrow_raw(self.0) }, to)
    }
}

impl Drop for ProcFile {
    fn drop(&mut self) {
        // SAFETY: we own it.
        unsafe { rustix::io::close(self.0) };
    }
}
