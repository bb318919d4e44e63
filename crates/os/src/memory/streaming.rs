//! Whether bulk data for another process should go around the caches.
//!
//! Between cores that share a cache, ordinary stores are twice as fast. Between those that do not,
//! streaming stores are, and a hypervisor may move us from one case to the other at any time. So a
//! thread that copies without pause tries both now and then, and keeps to the faster.

use std::cell::Cell;
use std::time::{Duration, Instant};

/// Smaller copies are too short to time, and their latency matters more.
pub(super) const BULK: usize = 8 << 10;
/// The bytes over which a way is timed.
const WINDOW: usize = 2 << 20;
/// The bytes from one look at the clock to the next. A look costs about as much as copying a kilobyte.
const STEP: usize = 256 << 10;
/// Windows from one trial of the other way to the next.
const ROUND: u8 = 160;
/// A step that takes this long had a pause in it, and does not count.
const PAUSE: Duration = Duration::from_micros(200);

#[derive(Clone, Copy)]
struct Trial {
    streaming: bool,
    last_step: Instant,
    /// The bytes of this step.
    step: usize,
    /// The time and the bytes of this window, without its pauses.
    spent: Duration,
    bytes: usize,
    window: u8,
    to_beat: Duration,
}

impl Trial {
    fn new(now: Instant) -> Self {
        let (spent, to_beat) = (Duration::ZERO, Duration::ZERO);
        Self { streaming: false, last_step: now, step: 0, spent, bytes: 0, window: 0, to_beat }
    }

    fn before_copy(&mut self, len: usize, now: impl FnOnce() -> Instant) -> bool {
        self.step += len;
        if self.step < STEP {
            return self.streaming;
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
        self.streaming
    }

    /// Each way gets a window to settle in, since it starts with the caches as the other left them.
    fn end_window(&mut self) {
        match self.window {
            1 => (self.to_beat, self.streaming) = (self.spent, !self.streaming),
            3 if self.spent > self.to_beat => self.streaming = !self.streaming,
            _ => {}
        }
        (self.spent, self.bytes, self.window) = (Duration::ZERO, 0, (self.window + 1) % ROUND);
    }
}

/// Called before each bulk copy.
pub(super) fn is_faster(len: usize) -> bool {
    thread_local!(static TRIAL: Cell<Option<Trial>> = const { Cell::new(None) });
    let mut trial = TRIAL.get().unwrap_or_else(|| Trial::new(Instant::now()));
    let streaming = trial.before_copy(len, Instant::now);
    TRIAL.set(Some(trial));
    streaming
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn most_copies_go_the_faster_way_even_after_that_changes() {
        let mut now = Instant::now();
        let mut trial = Trial::new(now);
        for faster in [true, false, true] {
            let copy = |_: &u32| {
                let chosen = trial.before_copy(32 << 10, || now);
                now += Duration::from_micros(if chosen == faster { 2 } else { 5 });
                chosen == faster
            };
            assert!((0..60_000).filter(copy).count() > 48_000);
        }
    }
}
