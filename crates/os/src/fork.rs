//! Surviving `fork`: the child has our memory, but not our threads, and must not keep our
//! descriptors, since peers learn of our end when those close.

use std::cell::UnsafeCell;
use std::marker::PhantomData;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, IntoRawFd, OwnedFd, RawFd};
use std::sync::atomic::{AtomicBool, AtomicU32};

use crate::sync::{AtomicPtr, Guard, Lock, Ordering};

static GENERATION: AtomicU32 = AtomicU32::new(0);
/// `GENERATION`, plus [`SlowPath::WEIGHT`] for each [`SlowPath`] of this process.
static FAST_GENERATION: AtomicU32 = AtomicU32::new(0);
static PRIVATE_FDS: Lock<Vec<RawFd>> = Lock::new(Vec::new());
static HELD_OVER_FORK: HeldOverFork = HeldOverFork(UnsafeCell::new(None));

struct HeldOverFork(UnsafeCell<Option<Guard<'static, Vec<RawFd>>>>);

// SAFETY: only the thread that holds `PRIVATE_FDS` touches the cell.
unsafe impl Sync for HeldOverFork {}

extern "C" fn before_fork() {
    let guard = PRIVATE_FDS.lock();
    // SAFETY: we hold the lock.
    unsafe { *HELD_OVER_FORK.0.get() = Some(guard) };
}

extern "C" fn in_parent() {
    // SAFETY: this thread holds the lock, from `before_fork`, until the guard is dropped.
    drop(unsafe { (*HELD_OVER_FORK.0.get()).take() });
}

extern "C" fn in_child() {
    FAST_GENERATION.store(GENERATION.fetch_add(1, Ordering::Relaxed) + 1, Ordering::Relaxed);
    // SAFETY: as in `in_parent`.
    let Some(mut fds) = (unsafe { (*HELD_OVER_FORK.0.get()).take() }) else { return };
    for fd in fds.drain(..) {
        // SAFETY: its `PrivateFd` is of the old generation now, and so never closes it again.
        unsafe { rustix::io::close(fd) };
    }
}

/// Which process of a line of forks made something.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Generation(u32);

impl Generation {
    pub fn current() -> Self {
        // Not a `Once`, which a fork in mid-call would leave locked in the child for ever.
        static WATCHING: AtomicBool = AtomicBool::new(false);
        if !WATCHING.load(Ordering::Relaxed) && !WATCHING.swap(true, Ordering::Relaxed) {
            // SAFETY: the handlers live as long as the process: the library is never unloaded.
            unsafe { libc::pthread_atfork(Some(before_fork), Some(in_parent), Some(in_child)) };
        }
        Self(GENERATION.load(Ordering::Relaxed))
    }

    /// False in a child that was forked since.
    #[inline]
    pub fn is_current(self) -> bool {
        self.0 == GENERATION.load(Ordering::Relaxed)
    }

    /// As [`Self::is_current`], but also false while there is a [`SlowPath`]. A call that must check
    /// for a fork anyway so learns of that with no further instruction.
    #[inline]
    pub fn has_fast_path(self) -> bool {
        self.0 == FAST_GENERATION.load(Ordering::Relaxed)
    }
}

/// While one exists, [`Generation::has_fast_path`] is false in the process that made it.
pub struct SlowPath(Generation);

impl SlowPath {
    /// More than the length of any line of forks.
    const WEIGHT: u32 = 1 << 16;

    pub fn require() -> Self {
        let generation = Generation::current();
        FAST_GENERATION.fetch_add(Self::WEIGHT, Ordering::Relaxed);
        Self(generation)
    }
}

impl Drop for SlowPath {
    fn drop(&mut self) {
        if self.0.is_current() {
            FAST_GENERATION.fetch_sub(Self::WEIGHT, Ordering::Relaxed);
        }
    }
}

/// A descriptor that is closed in a forked child.
#[derive(Debug)]
pub struct PrivateFd {
    fd: RawFd,
    generation: Generation,
}

impl PrivateFd {
    /// Runs `open`, which must not block, with forks held off.
    pub fn open<E>(open: impl FnOnce() -> Result<OwnedFd, E>) -> Result<Self, E> {
        Self::adopting(|adopt| open().map(adopt))
    }

    /// Like [`Self::open`], for a call that makes any number of descriptors.
    pub(crate) fn adopting<T>(open: impl FnOnce(&mut dyn FnMut(OwnedFd) -> Self) -> T) -> T {
        let generation = Generation::current();
        let mut fds = PRIVATE_FDS.lock();
        open(&mut |fd| {
            fds.push(fd.as_raw_fd());
            Self { fd: fd.into_raw_fd(), generation }
        })
    }
}

impl AsFd for PrivateFd {
    fn as_fd(&self) -> BorrowedFd<'_> {
        // In a child the number may be another file's by now. No descriptor is as large as this.
        let fd = if self.generation.is_current() { self.fd } else { RawFd::MAX };
        // SAFETY: it is open until we are dropped, or else names nothing.
        unsafe { BorrowedFd::borrow_raw(fd) }
    }
}

impl Drop for PrivateFd {
    fn drop(&mut self) {
        if self.generation.is_current() {
            let mut fds = PRIVATE_FDS.lock();
            fds.retain(|&fd| fd != self.fd);
            // SAFETY: we own it.
            unsafe { rustix::io::close(self.fd) };
        }
    }
}

/// A value made on first use, and made again in a forked child. It takes no lock, which a fork
/// could leave held; racing threads may each make one, and all but one are dropped.
pub struct ProcessLocal<T> {
    value: AtomicPtr<(Generation, T)>,
    shares: PhantomData<std::sync::OnceLock<T>>,
}

impl<T> ProcessLocal<T> {
    #[cfg(not(loom))]
    pub const fn new() -> Self {
        Self { value: AtomicPtr::new(std::ptr::null_mut()), shares: PhantomData }
    }

    #[cfg(loom)]
    pub fn new() -> Self {
        Self { value: AtomicPtr::new(std::ptr::null_mut()), shares: PhantomData }
    }

    pub fn get(&self) -> Option<&T> {
        // Acquire: pairs with the exchange in `get_or_init`.
        // SAFETY: a published value is never freed, not even a parent's.
        let (generation, value) = unsafe { self.value.load(Ordering::Acquire).as_ref() }?;
        generation.is_current().then_some(value)
    }

    pub fn get_or_init(&self, make: impl Fn() -> T) -> &T {
        loop {
            // Acquire: pairs with the exchange below, so that the value is seen whole.
            let seen = self.value.load(Ordering::Acquire);
            // SAFETY: a published value is never freed, not even a parent's.
            match unsafe { seen.as_ref() } {
                Some((generation, value)) if generation.is_current() => return value,
                _ => {}
            }
            let fresh = Box::into_raw(Box::new((Generation::current(), make())));
            if self
                .value
                .compare_exchange(seen, fresh, Ordering::Release, Ordering::Relaxed)
                .is_err()
            {
                // SAFETY: it came from `Box::into_raw`, and nobody else has seen it.
                drop(unsafe { Box::from_raw(fresh) });
            }
        }
    }
}

impl<T> Default for ProcessLocal<T> {
    fn default() -> Self {
        Self::new()
    }
}

/// Has `handler` run when the process exits in order.
pub fn at_exit(handler: extern "C" fn()) {
    // SAFETY: the handler lives as long as the process: the library is never unloaded.
    unsafe { libc::atexit(handler) };
}
