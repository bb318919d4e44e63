//! A lock among processes that is only ever tried, and that names its holder so that it can be
//! taken from a dead one.

use softverbs_os::fabric::MemberId;
use softverbs_os::shareable;
use softverbs_os::sync::{AtomicU64, Ordering, fence, fence_after_exchange};

shareable! {
    pub struct SharedLock {
        /// The number of past holds in the high half, and the holder or zero in the low.
        word: AtomicU64,
    }
}

/// One holding of a lock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LockHold(u64);

impl LockHold {
    pub fn holder(self) -> Option<MemberId> {
        MemberId::from_raw(self.0 as u32)
    }

    fn ended(self) -> u64 {
        (self.0 | u64::from(u32::MAX)).wrapping_add(1)
    }
}

pub struct Held<'a> {
    lock: &'a SharedLock,
    hold: LockHold,
}

impl SharedLock {
    #[inline]
    pub fn try_lock(&self, member: MemberId) -> Option<Held<'_>> {
        let word = self.word.load(Ordering::Relaxed);
        if word as u32 == 0 { self.replace(word, member) } else { None }
    }

    /// Like [`Self::try_lock`], for a holder that goes on to look up keys: either it sees a key
    /// withdrawn, or whoever withdrew that sees it in [`Self::current_hold`].
    #[inline]
    pub fn try_enter(&self, member: MemberId) -> Option<Held<'_>> {
        self.try_lock(member).inspect(|_| fence_after_exchange())
    }

    /// Takes the lock over if `dead` holds it.
    pub fn inherit(&self, dead: MemberId, member: MemberId) -> Option<Held<'_>> {
        let hold = self.current_hold().filter(|hold| hold.holder() == Some(dead))?;
        self.replace(hold.0, member).inspect(|_| fence(Ordering::SeqCst))
    }

    #[inline]
    fn replace(&self, word: u64, member: MemberId) -> Option<Held<'_>> {
        let hold = LockHold(word >> 32 << 32 | u64::from(member.raw()));
        // Acquire: pairs with the last holder's release.
        self.word.compare_exchange(word, hold.0, Ordering::Acquire, Ordering::Relaxed).ok()?;
        Some(Held { lock: self, hold })
    }

    /// The present hold. Once this differs, all that its holder did is visible.
    pub fn current_hold(&self) -> Option<LockHold> {
        fence(Ordering::SeqCst); // Pairs with `try_enter`.
        Some(LockHold(self.word.load(Ordering::Acquire))).filter(|hold| hold.0 as u32 != 0)
    }
}

impl Held<'_> {
    /// Leaves the lock held for ever, by no member.
    pub(crate) fn seal(self) {
        self.lock.word.store(u64::MAX, Ordering::Release);
        std::mem::forget(self);
    }
}

impl Drop for Held<'_> {
    #[inline]
    fn drop(&mut self) {
        self.lock.word.store(self.hold.ended(), Ordering::Release);
    }
}
