//! What softverbs needs from Linux, behind safe interfaces where there can be one.
//!
//! System calls go through `rustix`, which libc's interposers and `pthread_cancel` do not see.
//! The exceptions are in [`blocking`], where a program's thread waits.

pub mod barrier;
#[cfg(not(loom))]
pub mod biased;
#[cfg(not(loom))]
pub mod blocking;
pub mod call_site;
pub mod cancellation;
pub mod capture;
#[cfg(not(loom))]
pub mod checkers;
pub mod child;
pub mod clock;
pub mod dirs;
pub mod fabric;
pub mod fifo;
pub mod fork;
pub mod glibc;
mod guarded;
pub mod heap;
pub mod host;
pub mod ibacm;
pub mod interpose;
pub mod lineage;
pub mod loan;
pub mod mapping;
// The models leave out `pinned`, whose statics loom cannot make, and which uses the rest of this.
#[cfg_attr(loom, allow(dead_code))]
pub mod memory;
pub mod netlink;
#[cfg(not(loom))]
pub mod notifier;
#[cfg(not(loom))]
pub mod pinned;
pub mod poller;
pub mod process;
#[cfg(not(loom))]
pub mod readiness;
pub mod redirect;
pub mod rules;
pub mod run;
pub mod settings;
pub mod socket;
mod stat;
pub mod sync;
pub mod system_verbs;
mod task;
pub mod thread;
pub mod tsan;
pub mod udp;
pub mod waiters;
mod weak;

use std::io::{Cursor, Write};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
pub use rustix::io::Errno;

/// Writes one line to standard error, in one piece so that processes' lines do not mix.
///
/// A line of up to 1 KiB needs no allocation, so it may be said after `vfork` or in a signal handler.
pub fn say(message: std::fmt::Arguments<'_>) {
    let line = format_args!("softverbs: {message}\n");
    let mut short = Cursor::new([0; 1024]);
    match short.write_fmt(line) {
        Ok(()) => write_to_stderr(&short.get_ref()[..short.position() as usize]),
        Err(_) => write_to_stderr(line.to_string().as_bytes()),
    }
}

fn write_to_stderr(line: &[u8]) {
    // SAFETY: the descriptor is only written to; if the program closed it, the write fails.
    let stderr = unsafe { std::os::fd::BorrowedFd::borrow_raw(libc::STDERR_FILENO) };
    // Standard error is inherited. A descriptor that would not be has only taken its number.
    let is_inherited = rustix::io::fcntl_getfd(stderr).is_ok_and(|flags| flags.is_empty());
    // Writing to a pipe that nobody reads any more would end the program with `SIGPIPE`.
    let mut state = [PollFd::new(&stderr, PollFlags::empty())];
    if is_inherited && poll(&mut state, Some(&Timespec::default())) != Ok(1) {
        let _ = rustix::io::write(stderr, line);
    }
}

/// Bits that differ from call to call and from process to process.
pub fn random() -> u64 {
    use std::hash::{BuildHasher, RandomState};
    // The keys are drawn once per thread and copied by fork, so mix in what a child does not share.
    cancellation::postponed(RandomState::new)
        .hash_one((std::process::id(), std::time::Instant::now()))
}

/// What the last failed libc call on this thread set `errno` to.
pub fn last_errno() -> Errno {
    Errno::from_io_error(&std::io::Error::last_os_error()).unwrap_or(Errno::IO)
}

pub fn set_errno(errno: Errno) {
    // SAFETY: libc returns the address of this thread's `errno`.
    unsafe { *libc::__errno_location() = errno.raw_os_error() };
}

/// Returns its argument. The call tells the compiler that the branches which lead to it are rare, so
/// that it keeps its registers for the others.
#[cold]
#[inline(never)]
pub fn rarely<T>(value: T) -> T {
    std::hint::black_box(value)
}

/// Returns `value`, of which the compiler then knows nothing. Unlike `black_box`, it stays in its register.
#[inline(always)]
pub fn opaque(value: u32) -> u32 {
    let mut word = value as usize;
    // SAFETY: there is no instruction.
    unsafe {
        std::arch::asm!("/* {} */", inout(reg) word, options(pure, nomem, nostack, preserves_flags))
    };
    word as u32
}
