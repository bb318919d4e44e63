//! Timers, which whoever polls runs, or else the progress thread.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use softverbs_os::sync::Lock;

/// Who is told when a time has come.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Timer {
    /// The index of a QP whose requester waits.
    Qp(u32),
    /// The index of a CQ that holds an event back.
    Cq(u32),
    /// The index of a CQ whose completions a thread may be waiting for in vain.
    Wait(u32),
    /// The scheduler of `--chaos`.
    Chaos,
    /// The delay line, which has a fragment that arrives.
    Arrival,
    /// Those who wait for news of a peer's end, which has come after the peer's last responses.
    PeerExit,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Entry {
    due: Instant,
    timer: Timer,
    /// The progress thread wakes for it at once, and not only with its next tick.
    is_urgent: bool,
}

#[derive(Default)]
pub struct Timers {
    entries: Lock<BinaryHeap<Reverse<Entry>>>,
    /// A timer is due so soon that a poller should look at the clock.
    is_imminent: AtomicBool,
}

/// A thread that wakes among busy ones may have to wait this long for a processor.
const IMMINENT: Duration = Duration::from_millis(4);

impl Timers {
    pub fn add(&self, now: Instant, due: Instant, timer: Timer, is_urgent: bool) {
        let entries = &mut *self.entries.lock();
        entries.push(Reverse(Entry { due, timer, is_urgent }));
        if due < now + IMMINENT {
            self.is_imminent.store(true, Ordering::Relaxed);
        }
    }

    #[inline]
    pub fn is_imminent(&self) -> bool {
        self.is_imminent.load(Ordering::Relaxed)
    }

    fn next(&self) -> Option<Entry> {
        self.entries.lock().peek().map(|&Reverse(entry)| entry)
    }

    pub fn is_due(&self, now: Instant) -> bool {
        self.next().is_some_and(|next| next.due <= now)
    }

    /// Whether the progress thread should stop what it does, to run a timer.
    pub fn is_urgent(&self, now: Instant) -> bool {
        self.is_imminent() && self.next().is_some_and(|next| next.is_urgent && next.due <= now)
    }

    /// How long the progress thread may sleep.
    pub fn time_to_next(&self, tick: Duration) -> Option<Duration> {
        let Entry { due, is_urgent, .. } = self.next()?;
        let left = due.saturating_duration_since(Instant::now());
        Some(if is_urgent { left } else { left.max(tick) })
    }

    pub fn take_due(&self, now: Instant) -> Option<Timer> {
        let entries = &mut *self.entries.lock();
        let next = entries.peek().map(|Reverse(entry)| entry.due);
        self.is_imminent.store(next.is_some_and(|due| due < now + IMMINENT), Ordering::Relaxed);
        next.filter(|&due| due <= now).and_then(|_| entries.pop()).map(|Reverse(it)| it.timer)
    }
}
