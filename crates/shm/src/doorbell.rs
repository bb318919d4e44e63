//! Tells peers whether new work needs a system call to be noticed.
//!
//! A sleeper calls [`Doorbell::listen`] and then looks for work once more. A peer publishes work and
//! then calls [`Doorbell::ring`]. The fences in the two make sure that one sees the other.

use softverbs_os::shareable;
use softverbs_os::sync::{AtomicU32, Ordering, fence};

/// The progress thread is running, or has been sent a wake-up.
const AWAKE: u32 = 0;
/// It naps, since the program polls and so finds work itself.
const STANDING_BY: u32 = 1;
/// It sleeps, and nobody else is looking.
const LISTENING: u32 = 2;
const STATE: u32 = 3;

shareable! {
    pub struct Doorbell {
        /// The state, below a count of the owner's changes that makes a late peer's exchange fail.
        word: AtomicU32,
    }
}

/// The doorbell as its progress thread left it.
#[derive(Clone, Copy, Debug)]
pub struct Awake(u32);

const fn next(word: u32, state: u32) -> u32 {
    (word | STATE).wrapping_add(1) | state
}

impl Doorbell {
    fn set(&self, state: u32) -> u32 {
        let change = |word| Some(next(word, state));
        let (Ok(old) | Err(old)) =
            self.word.fetch_update(Ordering::Relaxed, Ordering::Relaxed, change);
        next(old, state)
    }

    pub fn wake_up(&self) -> Awake {
        Awake(self.set(AWAKE))
    }

    pub fn listen(&self) {
        self.set(LISTENING);
        fence(Ordering::SeqCst);
    }

    /// Asks not to be rung. Fails if another thread has asked to be since `awake`.
    pub fn stand_by(&self, Awake(word): Awake) -> bool {
        let standing_by = next(word, STANDING_BY);
        self.word.compare_exchange(word, standing_by, Ordering::Relaxed, Ordering::Relaxed).is_ok()
    }

    /// Calls `wake` if nobody would otherwise see what the caller has published.
    #[inline]
    pub fn ring(&self, wake: impl FnOnce()) {
        fence(Ordering::SeqCst);
        self.ring_after_fence(wake);
    }

    /// The same for a caller that has made the `SeqCst` fence itself.
    #[inline(always)]
    pub fn ring_after_fence(&self, wake: impl FnOnce()) {
        self.wake_if(|state| state & LISTENING != 0, wake);
    }

    /// Calls `wake` even if the program was thought to be polling.
    pub fn kick(&self, wake: impl FnOnce()) {
        self.wake_if(|state| state != AWAKE, wake);
    }

    #[inline]
    fn wake_if(&self, asleep: impl FnOnce(u32) -> bool, wake: impl FnOnce()) {
        let word = self.word.load(Ordering::Relaxed);
        if asleep(word & STATE) {
            // In this order, a caller that is stopped in between keeps nobody else from ringing.
            wake();
            let awake = word & !STATE | AWAKE;
            let _ = self.word.compare_exchange(word, awake, Ordering::Relaxed, Ordering::Relaxed);
        }
    }
}
