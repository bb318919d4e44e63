//! Threads of ours in someone else's process, and giving the processor away.

use std::mem::MaybeUninit;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread::{Builder, JoinHandle};
use std::time::Duration;
use std::{io, ptr};

use rustix::param::page_size;

use crate::stat::Stat;

/// Starts a thread that takes none of the program's signals.
pub fn spawn(name: &str, body: impl FnOnce() + Send + 'static) -> io::Result<JoinHandle<()>> {
    let (mut blocked, mut before) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    // SAFETY: each set is filled in before it is read. The new thread inherits the mask.
    unsafe {
        libc::sigfillset(blocked.as_mut_ptr());
        // The kernel ends a process that faults with these blocked, handler or not.
        libc::sigdelset(blocked.as_mut_ptr(), libc::SIGSEGV);
        libc::sigdelset(blocked.as_mut_ptr(), libc::SIGBUS);
        libc::pthread_sigmask(libc::SIG_SETMASK, blocked.as_ptr(), before.as_mut_ptr());
    }
    let thread = builder().name(name.into()).spawn(body);
    // SAFETY: the call above filled `before` in.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), ptr::null_mut()) };
    thread
}

/// A forked child would reuse the stack of a parent's thread, and so its id, which ThreadSanitizer
/// takes for a fatal error. A stack that is larger than every earlier one cannot be a reused one.
fn builder() -> Builder {
    static STACK_SIZE: AtomicUsize = AtomicUsize::new(2 << 20);
    match crate::tsan::is_on() {
        true => Builder::new().stack_size(STACK_SIZE.fetch_add(page_size(), Ordering::Relaxed)),
        false => Builder::new(),
    }
}

/// Sleeps for at most `duration`. Not a cancellation point, unlike the standard library's.
pub fn sleep(duration: Duration) {
    if let Ok(duration) = duration.try_into() {
        let _ = rustix::thread::nanosleep(&duration);
    }
}

/// Asks the kernel to end this thread's naps on time, and then to run it ahead of threads that spin.
/// A short time slice does that since Linux 6.12, and needs no privilege.
pub fn wake_promptly() {
    const SHORTEST_SLICE_NS: u64 = 100_000;
    let _ = rustix::thread::set_current_timer_slack(std::num::NonZeroU64::new(1000));
    // SAFETY: the structure is all integers, and the kernel is told its size.
    unsafe {
        let mut attr: libc::sched_attr = std::mem::zeroed();
        let size = size_of::<libc::sched_attr>() as u64;
        if libc::syscall(libc::SYS_sched_getattr, 0u64, &raw mut attr, size, 0u64) == 0
            && attr.sched_policy == libc::SCHED_OTHER as u32
        {
            attr.sched_runtime = SHORTEST_SLICE_NS;
            libc::syscall(libc::SYS_sched_setattr, 0u64, &raw const attr, 0u64);
        }
    }
}

pub fn yield_now() {
    rustix::thread::sched_yield();
}

/// The processor that this thread is on, found without a system call.
#[inline]
pub fn processor() -> u32 {
    // SAFETY: it takes no arguments and touches no memory of ours.
    unsafe { libc::sched_getcpu() as u32 }
}

/// Waits for something that is usually a moment away, at less and less cost.
#[derive(Debug, Default)]
pub struct Backoff(u32);

impl Backoff {
    pub fn pause(&mut self) {
        match self.0 {
            0..200 => std::hint::spin_loop(),
            200..220 => yield_now(),
            _ => sleep(Duration::from_micros(100)),
        }
        self.0 = self.0.saturating_add(1);
    }
}

/// Tries for some milliseconds to take a lock. A thread that is stopped may hold that for good.
pub fn briefly<T>(try_lock: impl Fn() -> Option<T>) -> Option<T> {
    let mut backoff = Backoff::default();
    (0..400).find_map(|_| {
        try_lock().or_else(|| {
            backoff.pause();
            None
        })
    })
}

/// Whether every thread of process `pid` is stopped, by a signal or a debugger; `None` if that
/// cannot be seen from here.
pub fn is_stopped(pid: u32) -> Option<bool> {
    crate::cancellation::postponed(|| has_only_stopped_threads(pid))
}

fn has_only_stopped_threads(pid: u32) -> Option<bool> {
    for task in std::fs::read_dir(format!("/proc/{pid}/task")).ok()? {
        let stat = Stat::read(task.ok()?.path().join("stat"))?;
        if !matches!(stat.state()?, "T" | "t" | "Z" | "X") {
            return Some(false);
        }
    }
    Some(true)
}

/// A value that no other live thread has, and that is never zero.
#[inline(always)]
pub fn thread_pointer() -> usize {
    let pointer;
    // SAFETY: both instructions only read what the ABI keeps there for every thread.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!("mov {}, fs:0", out(reg) pointer, options(nostack, pure, nomem, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!("mrs {}, tpidr_el0", out(reg) pointer, options(nostack, pure, nomem, preserves_flags));
    }
    pointer
}
