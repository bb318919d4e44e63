//! Atomics that loom can stand in for, and locks without poisoning.

use std::cell::UnsafeCell;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::AtomicBool;
use std::sync::{Mutex, MutexGuard, PoisonError, TryLockError};

#[cfg(loom)]
pub use loom::sync::atomic::{AtomicPtr, AtomicU32, AtomicU64, Ordering, fence};
#[cfg(not(loom))]
pub use std::sync::atomic::{AtomicPtr, AtomicU32, AtomicU64, Ordering, fence};

/// A `SeqCst` fence that directly follows a successful compare-and-exchange. On x86-64 that
/// instruction is a full barrier already.
#[inline(always)]
pub fn fence_after_exchange() {
    if cfg!(all(target_arch = "x86_64", not(loom))) {
        std::sync::atomic::compiler_fence(Ordering::SeqCst);
    } else {
        fence(Ordering::SeqCst);
    }
}

pub type Guard<'a, T> = MutexGuard<'a, T>;

/// A mutex among the threads of one process. Panics abort, so none is ever poisoned.
#[derive(Debug, Default)]
pub struct Lock<T>(Mutex<T>);

impl<T> Lock<T> {
    pub const fn new(value: T) -> Self {
        Self(Mutex::new(value))
    }

    #[inline]
    pub fn lock(&self) -> Guard<'_, T> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    #[inline]
    pub fn try_lock(&self) -> Option<Guard<'_, T>> {
        match self.0.try_lock() {
            Ok(guard) => Some(guard),
            Err(TryLockError::Poisoned(poisoned)) => Some(poisoned.into_inner()),
            Err(TryLockError::WouldBlock) => None,
        }
    }
}

/// A mutex for the data path. Nobody sleeps on it, so unlocking is a plain store, which need not
/// wait for earlier ones to reach another processor. A waiter polls, less and less often.
#[derive(Default)]
pub struct BriefLock<T> {
    held: AtomicBool,
    value: UnsafeCell<T>,
}

// SAFETY: `held` lets one thread at a time reach the value.
unsafe impl<T: Send> Sync for BriefLock<T> {}

pub struct BriefGuard<'a, T> {
    held: &'a AtomicBool,
    value: &'a UnsafeCell<T>,
}

impl<T> BriefLock<T> {
    pub const fn new(value: T) -> Self {
        Self { held: AtomicBool::new(false), value: UnsafeCell::new(value) }
    }

    #[inline]
    pub fn lock(&self) -> BriefGuard<'_, T> {
        self.try_lock().unwrap_or_else(|| self.wait())
    }

    #[inline]
    pub fn try_lock(&self) -> Option<BriefGuard<'_, T>> {
        (!self.held.swap(true, Ordering::Acquire))
            .then(|| BriefGuard { held: &self.held, value: &self.value })
    }

    #[inline]
    pub(crate) fn is_held(&self) -> bool {
        self.held.load(Ordering::Relaxed)
    }

    #[cold]
    fn wait(&self) -> BriefGuard<'_, T> {
        let mut backoff = crate::thread::Backoff::default();
        loop {
            backoff.pause();
            if let Some(guard) = (!self.is_held()).then(|| self.try_lock()).flatten() {
                return guard;
            }
        }
    }
}

#[cfg(not(loom))]
impl<'a, T> BriefGuard<'a, T> {
    /// # Safety
    /// Nobody else reaches `value` until `held` is cleared.
    #[inline(always)]
    pub(crate) unsafe fn new(held: &'a AtomicBool, value: &'a UnsafeCell<T>) -> Self {
        Self { held, value }
    }

    /// Leaves the lock held until the flag is cleared.
    #[inline(always)]
    pub(crate) fn into_flag(self) -> &'a AtomicBool {
        std::mem::ManuallyDrop::new(self).held
    }
}

impl<T> Deref for BriefGuard<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: we hold the lock.
        unsafe { &*self.value.get() }
    }
}

impl<T> DerefMut for BriefGuard<'_, T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: we hold the lock, and are borrowed exclusively.
        unsafe { &mut *self.value.get() }
    }
}

impl<T> Drop for BriefGuard<'_, T> {
    #[inline]
    fn drop(&mut self) {
        self.held.store(false, Ordering::Release);
    }
}
