//! How long a sender waits for its target before it wakes that, or does the work itself.
//!
//! Both cost a system call, so a target that is polling gets plenty of time. One that is not may be
//! spinning on its own memory, and then the sender is quicker than any wake-up.

use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use softverbs_proto::responder::Request;
use softverbs_shm::segment::Segment;

use super::link::Link;

/// No request times out sooner against a live peer, which may just be short of a processor.
pub const STALL_LIMIT: Duration = Duration::from_secs(3);

/// Unreliable requests stop waiting for a link that has not moved for this long.
pub const UNRELIABLE_STALL_LIMIT: Duration = Duration::from_millis(20);

/// About what it takes a polling target to answer.
const POLL_TIME: Duration = Duration::from_nanos(800);
/// About what it takes a progress thread to wake.
const WAKE_TIME: Duration = Duration::from_micros(50);
/// A target that has not turned up by now is stopped, or has lost its processor.
const ABSENCE: Duration = Duration::from_millis(1);

/// What a sender should do about requests that wait.
#[derive(Clone, Copy, Default)]
pub struct Advice {
    /// Wake the target's progress thread.
    pub wakes: bool,
    /// Execute the requests itself.
    pub takes_over: bool,
    /// The target is stopped, or has lost its processor.
    pub is_absent: bool,
}

#[derive(Default)]
pub struct TakeoverTimer {
    looks: u32,
    waiting_since: Option<Instant>,
    has_woken: bool,
    /// The target was absent, and has executed nothing since.
    absent: bool,
    /// How far our last takeover got.
    taken_to: u64,
    /// Counted by the progress thread.
    pub stalled_for: Duration,
}

impl TakeoverTimer {
    #[inline]
    pub fn note_progress(&mut self, executed: u64) {
        let absent = self.absent && executed == self.taken_to;
        *self = Self { absent, taken_to: self.taken_to, ..Self::default() };
    }

    /// Counts a poll that found requests waiting, and returns whether to call [`Self::advise`]. The
    /// clock costs more than a poll, and most responses come within a few.
    #[inline]
    pub fn is_due(&mut self) -> bool {
        self.looks = self.looks.wrapping_add(1);
        self.looks.is_multiple_of(4) || !self.stalled_for.is_zero()
    }

    /// `backlog` requests wait on `link`. `can_take_over` if the target has given access to its memory.
    pub fn advise(
        &mut self,
        target: &Segment,
        can_take_over: bool,
        link: &Link,
        backlog: u64,
    ) -> Advice {
        let now = Instant::now();
        let waited = now - *self.waiting_since.get_or_insert(now);
        if waited < POLL_TIME {
            return Advice::default();
        }
        let is_away = !target.is_polling();
        let oldest = link.ring.slot(link.ring.executed()).request();
        let patience = Duration::from_millis(target.patience.load(Ordering::Relaxed).into());
        let (wake_after, take_over_after) = match oldest {
            // It wants to see each request, so it gets time to show that it is back.
            _ if !patience.is_zero() && self.absent => (POLL_TIME, 4 * WAKE_TIME),
            _ if !patience.is_zero() => (if is_away { POLL_TIME } else { ABSENCE / 2 }, patience),
            _ if self.absent => (ABSENCE, POLL_TIME),
            _ if !is_away => (ABSENCE / 2, ABSENCE),
            // A receive is of no use before the target polls. An atomic is better left to it, where
            // it is atomic with the program's own too.
            Some(Request { opcode, .. }) if opcode.consumes_receive() => (WAKE_TIME, ABSENCE),
            Some(Request { opcode, .. }) if opcode.is_one_word() => (POLL_TIME, ABSENCE),
            _ if !can_take_over => (POLL_TIME, ABSENCE),
            // The kernel copies several times more slowly than a second thread.
            _ if backlog > 2 => (POLL_TIME, WAKE_TIME),
            _ => (WAKE_TIME, POLL_TIME),
        };
        Advice {
            wakes: waited >= wake_after && !std::mem::replace(&mut self.has_woken, true),
            takes_over: waited >= take_over_after,
            is_absent: self.absent || waited >= ABSENCE,
        }
    }

    /// The sender has executed its own requests, up to this position.
    pub fn note_takeover(&mut self, advice: Advice, taken_to: u64) {
        (self.absent, self.taken_to) = (advice.is_absent, taken_to);
    }
}
