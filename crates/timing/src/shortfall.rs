//! Notices that the machine, and not a link, sets the pace.
//!
//! While a QP has more to send, its links should never rest. If they do, the processors have not
//! moved the data in time.

use std::ops::Range;

/// A verdict needs this much time of streaming: the first while a program runs, and the second at
/// its end. A shorter time would take one turn of the scheduler for a slow machine.
const WHILE_RUNNING: u64 = 1_000_000_000;
const AT_THE_END: u64 = 5_000_000;
/// Links that work for less than this part of the time have waited for the machine.
const ENOUGH: f64 = 0.9;
/// A longer pause between two fragments is a stopped process, and not a slow one.
const LONGEST_PAUSE: u64 = 100_000_000;

/// What the machine has reached.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Shortfall {
    /// The part of the time for which the links have worked.
    pub busy: f64,
    /// The rate of the path that was used last.
    pub rate: u64,
}

/// It sums over the QPs of a process.
#[derive(Debug, Default)]
pub struct ShortfallMeter {
    streaming: u64,
    busy: u64,
    rate: u64,
    /// `streaming` has been counted up to this time.
    counted: u64,
}

impl ShortfallMeter {
    /// A QP has sent a fragment at the end of `wait`, by a path of this `rate`. Its links have worked
    /// for `busy` since its last one.
    pub fn add(&mut self, wait: Range<u64>, busy: u64, rate: u64) -> Option<Shortfall> {
        if !wait.is_empty() {
            let waited = wait.end.saturating_sub(wait.start.max(self.counted));
            self.streaming += if waited < LONGEST_PAUSE { waited } else { 0 };
            self.counted = self.counted.max(wait.end);
        }
        (self.busy, self.rate) = (self.busy + busy, rate);
        self.judge(WHILE_RUNNING)
    }

    pub fn finish(&mut self) -> Option<Shortfall> {
        self.judge(AT_THE_END)
    }

    fn judge(&mut self, least: u64) -> Option<Shortfall> {
        if self.streaming < least {
            return None;
        }
        let busy =
            std::mem::take(&mut self.busy) as f64 / std::mem::take(&mut self.streaming) as f64;
        Some(Shortfall { busy, rate: self.rate }).filter(|it| it.busy < ENOUGH)
    }
}
