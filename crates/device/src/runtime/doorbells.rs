//! How the progress thread looks for doorbells: often while there is traffic, and seldom at rest.
//!
//! A program that rings them spins on its own memory, and never gives its processor up. So this
//! thread never yields, which would cost it a whole time slice. It spins only where that has paid,
//! and otherwise takes short naps, at the end of which the kernel lets it run at once.

use std::time::{Duration, Instant};

use softverbs_os::thread;

use super::pass;
use super::polling::set_waiting;
use super::state::Runtime;
use crate::process::lanes::lane;
use crate::process::progress::TICK;

/// How long it spins for the next doorbell.
const SPIN: Duration = Duration::from_micros(50);
/// Doorbells that show that the program has a processor of its own, if they come while it spins.
const ENOUGH_HITS: u32 = 8;
/// A nap lasts for this part of the time since the last traffic, within the bounds below.
const NAP_DIVISOR: u32 = 8;
const SHORTEST_NAP: Duration = Duration::from_micros(10);
const LONGEST_NAP: Duration = Duration::from_millis(10);

pub struct Pace {
    last_work: Instant,
    receives_due: Instant,
    /// Doorbells that the present bout of spinning has found.
    hits: u32,
    /// Bouts in a row that were in vain, and chances to skip because of that.
    misses: u8,
    skips: u16,
}

impl Pace {
    /// For the thread that calls it.
    pub fn new(now: Instant) -> Self {
        thread::wake_promptly();
        Self { last_work: now, receives_due: now, hits: 0, misses: 0, skips: 0 }
    }

    /// Works for up to a tick, and returns whether it should go on.
    pub fn work(&mut self, runtime: &Runtime, is_woken: bool) -> bool {
        let (process, start) = (runtime.process(), Instant::now());
        let (mut now, mut has_worked, mut has_spun) = (start, is_woken, false);
        if is_woken {
            self.last_work = start;
        }
        set_waiting(process, lane(), true);
        loop {
            let with_receives = now >= self.receives_due;
            if with_receives {
                self.receives_due = now + TICK;
            }
            let has_rung = process.doorbells.serve(with_receives);
            let is_busy = pass::work(runtime) || has_rung;
            now = Instant::now();
            if is_busy {
                self.hits += u32::from(has_rung && has_spun && self.hits < ENOUGH_HITS);
                (self.last_work, has_worked, has_spun) = (now, true, false);
            } else if has_worked && self.skips == 0 && now - self.last_work < SPIN {
                has_spun = true;
            } else {
                break;
            }
            if now - start > TICK || process.progress.timers.is_urgent(now) {
                return true;
            }
        }
        set_waiting(process, lane(), false);
        if has_worked {
            self.end_bout();
        }
        false
    }

    fn end_bout(&mut self) {
        if self.skips > 0 {
            self.skips -= 1;
        } else if std::mem::take(&mut self.hits) == ENOUGH_HITS {
            self.misses = 0;
        } else {
            self.misses = (self.misses + 1).min(12);
            self.skips = (1 << self.misses) / 4;
        }
    }

    /// How long the thread may sleep now.
    pub fn nap(&self) -> Duration {
        (self.last_work.elapsed() / NAP_DIVISOR).clamp(SHORTEST_NAP, LONGEST_NAP)
    }
}
