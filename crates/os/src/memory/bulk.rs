//! Which instructions should copy bulk data for another process.
//!
//! That depends on the processor, and on whether the two cores share a cache, which a hypervisor may
//! change at any time. The wrong choice can be five times slower. So a thread that copies without pause
//! tries each method now and then, and keeps to the fastest.

use std::cell::Cell;
use std::time::{Duration, Instant};

/// Smaller copies are too short to time, and their latency matters more.
pub(super) const BULK: usize = 8 << 10;
/// The bytes over which a method is timed.
const WINDOW: usize = 2 << 20;
/// The bytes from one look at the clock to the next. A look costs about as much as copying a kilobyte.
const STEP: usize = 256 << 10;
/// Windows from one trial of the methods to the next.
const ROUND: u8 = 160;
/// A step that takes this long had a pause in it, and does not count.
const PAUSE: Duration = Duration::from_micros(200);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Method {
    /// Ordinary stores, which fetch each cache line before they overwrite it.
    Vector,
    /// Stores that go around the caches, so the reader fetches from memory.
    Streaming,
    /// A string instruction, with which some processors take over a whole line without fetching it.
    String,
}

impl Method {
    fn next(self) -> Self {
        match self {
            Self::Vector => Self::Streaming,
            Self::Streaming => Self::String,
            Self::String => Self::Vector,
        }
    }
}

#[derive(Clone, Copy)]
struct Trial {
    method: Method,
    last_step: Instant,
    /// The bytes of this step.
    step: usize,
    /// The time and the bytes of this window, without its pauses.
    spent: Duration,
    bytes: usize,
    window: u8,
    /// The fastest method of this trial so far, with the time of its window.
    best: (Method, Duration),
}

impl Trial {
    fn new(now: Instant) -> Self {
        let (method, spent) = (Method::Vector, Duration::ZERO);
        Self { method, last_step: now, step: 0, spent, bytes: 0, window: 0, best: (method, spent) }
    }

    fn before_copy(&mut self, len: usize, now: impl FnOnce() -> Instant) -> Method {
        self.step += len;
        if self.step < STEP {
            return self.method;
        }
        let (now, bytes) = (now(), std::mem::take(&mut self.step));
        let time = now - std::mem::replace(&mut self.last_step, now);
        if time < PAUSE {
            self.spent += time;
            self.bytes += bytes;
        }
        if self.bytes >= WINDOW {
            self.end_window();
        }
        self.method
    }

    /// Each method gets a window to settle in, since it starts with the caches as another left them.
    fn end_window(&mut self) {
        if let 1 | 3 | 5 = self.window {
            if self.window == 1 || self.spent < self.best.1 {
                self.best = (self.method, self.spent);
            }
            self.method = if self.window == 5 { self.best.0 } else { self.method.next() };
        }
        (self.spent, self.bytes, self.window) = (Duration::ZERO, 0, (self.window + 1) % ROUND);
    }
}

/// Called before each bulk copy.
pub(super) fn choose(len: usize) -> Method {
    thread_local!(static TRIAL: Cell<Option<Trial>> = const { Cell::new(None) });
    let mut trial = TRIAL.get().unwrap_or_else(|| Trial::new(Instant::now()));
    let method = trial.before_copy(len, Instant::now);
    TRIAL.set(Some(trial));
    method
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn most_copies_use_the_fastest_method_even_after_that_changes() {
        use Method::*;
        let mut now = Instant::now();
        let mut trial = Trial::new(now);
        for fastest in [Streaming, Vector, String, Streaming, String, Vector] {
            let copy = |_: &u32| {
                let chosen = trial.before_copy(32 << 10, || now);
                now += Duration::from_micros(if chosen == fastest { 2 } else { 5 });
                chosen == fastest
            };
            assert!((0..60_000).filter(copy).count() > 48_000, "{fastest:?}");
        }
    }
}
