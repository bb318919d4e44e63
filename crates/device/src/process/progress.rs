//! How the rest of the process steers its progress thread: waking it, and setting timers.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::time::{Duration, Instant};

use softverbs_os::Errno;
use softverbs_os::mapping::Shareable;
use softverbs_os::poller::Poller;
use softverbs_shm::doorbell::Doorbell;

use super::timers::{Timer, Timers};

/// The length of a nap, and so about how late the thread notices that polling has stopped.
pub const TICK: Duration = Duration::from_millis(1);
/// The thread usually needs two ticks to see that polling has stopped. After [`Progress::assume_polls`]
/// one look tells it, so it wakes once in place of twice. That spares a program on the same processor.
pub const LONGEST_NAP: Duration = TICK.saturating_mul(2);
/// The program counts as polling if it does so this often in a tick.
const POLLS_PER_TICK: u32 = 16;

pub struct Progress {
    pub poller: Poller,
    /// Rung from this process, when the thread must be sure to look in within a tick.
    pub doorbell: Doorbell,
    /// Recent polls by the program, up to two ticks' worth, so that it is seldom written.
    polls: AtomicU32,
    pub timers: Timers,
    stopping: AtomicBool,
}

impl Progress {
    pub fn new() -> Result<Self, Errno> {
        Ok(Self {
            poller: Poller::new()?,
            doorbell: Doorbell::zeroed(),
            polls: AtomicU32::new(0),
            timers: Timers::default(),
            stopping: AtomicBool::new(false),
        })
    }

    #[inline]
    pub fn count_poll(&self) {
        let polls = self.polls.load(Ordering::Relaxed);
        if polls < 2 * POLLS_PER_TICK {
            self.polls.store(polls + 1, Ordering::Relaxed);
        }
    }

    pub fn program_polls(&self) -> bool {
        self.polls.load(Ordering::Relaxed) >= POLLS_PER_TICK
    }

    pub fn age_polls(&self) {
        let polls = self.polls.load(Ordering::Relaxed);
        self.polls.store(polls.saturating_sub(POLLS_PER_TICK), Ordering::Relaxed);
    }

    /// The program counts as polling until the next [`Self::age_polls`].
    pub fn assume_polls(&self) {
        self.polls.store(POLLS_PER_TICK, Ordering::Relaxed);
    }

    pub fn forget_polls(&self) {
        self.polls.store(0, Ordering::Relaxed);
    }

    /// Call after starting something that may need the thread later.
    #[inline]
    pub fn ring(&self) {
        self.doorbell.ring(|| self.poller.wake());
    }

    /// While nobody polls, a timer that is not urgent waits for the thread's next tick.
    pub fn set_timer(&self, now: Instant, due: Instant, timer: Timer, is_urgent: bool) {
        self.timers.add(now, due, timer, is_urgent);
        // A thread that polls runs the timer itself. Otherwise a nap would make it late.
        if is_urgent && due < now + TICK && !self.program_polls() {
            self.poller.wake();
        }
        self.ring();
    }

    pub fn is_stopping(&self) -> bool {
        self.stopping.load(Ordering::Acquire) // Pairs with `stop`.
    }

    pub fn stop(&self) {
        self.stopping.store(true, Ordering::Release);
        self.poller.wake();
    }
}
