//! A lock that costs no atomic instruction while one thread has it to itself.
//!
//! Most QPs and CQs are used by one thread, and an atomic instruction takes as long as fifty others.
//! So a lock that one thread takes many times in a row becomes *biased* to it: that thread then only
//! sets a flag. Any other thread first revokes the bias, and pays for the barrier of both.

use std::cell::UnsafeCell;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};

use crate::sync::{BriefGuard, BriefLock};
use crate::thread::{Backoff, thread_pointer};
use crate::{barrier, clock};

const NOBODY: usize = 0;
/// The times in a row that a thread takes a lock before it asks for the bias.
const STREAK: u32 = 256;
/// A revocation interrupts every running thread for microseconds. So a process gets one new bias for
/// each of these intervals, and can save up a few.
const GRANT_INTERVAL_NS: u64 = 1_000_000;
const SAVED_GRANTS: u64 = 32;

#[derive(Default)]
pub struct BiasedLock<T> {
    /// The thread that it is biased to. This changes only under `unbiased`.
    owner: AtomicUsize,
    /// That thread holds the lock, or is about to find that it has lost the bias.
    owner_holds: AtomicBool,
    unbiased: BriefLock<History>,
    value: UnsafeCell<T>,
}

#[derive(Default)]
struct History {
    latest: usize,
    streak: u32,
    /// A thread that has lost the bias and may not know it. It may yet write `owner_holds`, so no other
    /// gets the bias until it has come back.
    former_owner: usize,
}

// SAFETY: a thread reaches the value by `owner_holds`, or by `unbiased` once that flag is clear and
// nobody has the bias. So one at a time does.
unsafe impl<T: Send> Sync for BiasedLock<T> {}

impl<T> BiasedLock<T> {
    #[inline(always)]
    pub fn lock(&self) -> BriefGuard<'_, T> {
        self.guard(self.try_as_owner().unwrap_or_else(|| self.wait()))
    }

    /// It may also fail while another thread only tries.
    #[inline(always)]
    pub fn try_lock(&self) -> Option<BriefGuard<'_, T>> {
        Some(self.guard(self.try_as_owner().or_else(|| self.try_unbiased())?))
    }

    #[inline(always)]
    fn guard<'a>(&'a self, held: &'a AtomicBool) -> BriefGuard<'a, T> {
        // SAFETY: the callers have taken the lock by setting this flag.
        unsafe { BriefGuard::new(held, &self.value) }
    }

    /// This and the next two return the flag whose clearing releases the lock.
    #[inline(always)]
    fn try_as_owner(&self) -> Option<&AtomicBool> {
        let is_owner = || self.owner.load(Ordering::Relaxed) == thread_pointer();
        if is_owner() && !self.owner_holds.load(Ordering::Relaxed) {
            self.owner_holds.store(true, Ordering::Relaxed);
            barrier::light(); // Pairs with `try_unbiased`.
            if is_owner() {
                return Some(&self.owner_holds);
            }
            self.owner_holds.store(false, Ordering::Release);
        }
        None
    }

    #[cold]
    #[inline(never)]
    fn try_unbiased(&self) -> Option<&AtomicBool> {
        let (mut history, thread) = (self.unbiased.try_lock()?, thread_pointer());
        let owner = self.owner.load(Ordering::Relaxed);
        if owner != NOBODY && owner != thread {
            self.owner.store(NOBODY, Ordering::Relaxed);
            history.former_owner = owner;
            // From here on the owner sees that it has lost the bias, or we see its flag.
            barrier::heavy();
        }
        if self.owner_holds.load(Ordering::Acquire) {
            return None;
        } else if !history.earns_bias(thread) {
            return Some(history.into_flag());
        }
        self.owner_holds.store(true, Ordering::Relaxed);
        self.owner.store(thread, Ordering::Relaxed);
        Some(&self.owner_holds)
    }

    #[cold]
    #[inline(never)]
    fn wait(&self) -> &AtomicBool {
        let mut backoff = Backoff::default();
        loop {
            if !self.unbiased.is_held()
                && let Some(held) = self.try_unbiased()
            {
                return held;
            }
            backoff.pause();
        }
    }
}

impl History {
    /// `thread` has taken the lock.
    #[inline]
    fn earns_bias(&mut self, thread: usize) -> bool {
        if self.former_owner == thread {
            self.former_owner = NOBODY;
        }
        self.streak = if self.latest == thread { (self.streak + 1) % STREAK } else { 1 };
        self.latest = thread;
        self.streak == 0 && self.former_owner == NOBODY && take_grant()
    }
}

#[cold]
fn take_grant() -> bool {
    static USED_UNTIL: AtomicU64 = AtomicU64::new(0);
    let now = clock::now();
    let take = |used_until: u64| {
        let start = used_until.max(now.saturating_sub(SAVED_GRANTS * GRANT_INTERVAL_NS));
        Some(start + GRANT_INTERVAL_NS).filter(|&end| end <= now)
    };
    barrier::is_quick()
        && USED_UNTIL.fetch_update(Ordering::Relaxed, Ordering::Relaxed, take).is_ok()
}

#[cfg(test)]
mod tests {
    use std::thread;

    use super::*;

    fn owner<T>(lock: &BiasedLock<T>) -> usize {
        lock.owner.load(Ordering::Relaxed)
    }

    fn take_bias<T>(lock: &BiasedLock<T>) {
        assert!(barrier::prepare(), "the kernel refuses membarrier");
        while owner(lock) != thread_pointer() {
            drop(lock.lock());
        }
    }

    fn on_another_thread<T: Send>(body: impl FnOnce() -> T + Send) -> T {
        thread::scope(|scope| scope.spawn(body).join().unwrap())
    }

    #[test]
    fn a_hold_by_bias_keeps_out_its_own_thread_and_others() {
        let lock = BiasedLock::<u32>::default();
        take_bias(&lock);
        let mut held = lock.lock();
        assert!(lock.try_lock().is_none());
        // The first try revokes the bias, and the second finds it gone.
        assert!(on_another_thread(|| lock.try_lock().is_none() && lock.try_lock().is_none()));
        assert!(owner(&lock) == NOBODY && lock.try_lock().is_none());
        *held = 7;
        drop(held);
        assert_eq!(on_another_thread(|| *lock.lock()), 7);
    }

    #[test]
    fn the_bias_moves_only_once_its_former_owner_knows() {
        let lock = BiasedLock::<()>::default();
        take_bias(&lock);
        on_another_thread(|| (0..100 * STREAK).for_each(|_| drop(lock.lock())));
        assert_eq!(owner(&lock), NOBODY);
        drop(lock.lock());
        on_another_thread(|| take_bias(&lock));
    }

    #[test]
    fn revocations_under_a_busy_owner_lose_no_update() {
        const REVOCATIONS: u64 = 300;
        assert!(barrier::prepare(), "the kernel refuses membarrier");
        let (lock, is_over) = (BiasedLock::<u64>::default(), AtomicBool::new(false));
        let add = || {
            let mut count = lock.lock();
            *count = std::hint::black_box(*count) + 1;
        };
        let added = thread::scope(|scope| {
            let turns = || (0..).take_while(|_| !is_over.load(Ordering::Relaxed));
            let busy = scope.spawn(move || turns().inspect(|_: &u64| add()).count() as u64);
            for _ in 0..REVOCATIONS {
                while owner(&lock) == NOBODY {
                    thread::sleep(std::time::Duration::from_micros(50));
                }
                add();
            }
            is_over.store(true, Ordering::Relaxed);
            busy.join().unwrap()
        });
        assert_eq!(*lock.lock(), added + REVOCATIONS);
    }
}
