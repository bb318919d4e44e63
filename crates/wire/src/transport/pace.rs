//! How much a requester has in flight, and how soon it suspects a loss.

use std::time::{Duration, Instant};

use softverbs_proto::ids::Psn;

const FIRST_WINDOW: u32 = 32;
const SMALLEST_WINDOW: u32 = 2;
/// Less than this would take a busy scheduler for a loss.
const SHORTEST_PROBE: Duration = Duration::from_millis(3);
const LONGEST_PROBE: Duration = Duration::from_secs(1);

/// A congestion window in packets, which grows and halves as TCP's does. No switch pauses a UDP
/// sender, so nothing else keeps it from overrunning the receiver's socket.
#[derive(Debug)]
pub(super) struct Window {
    size: u32,
    threshold: u32,
    largest: u32,
    /// Packets acknowledged since it last grew.
    credit: u32,
}

impl Window {
    pub fn new(largest: u32) -> Self {
        let largest = largest.max(SMALLEST_WINDOW);
        Self { size: FIRST_WINDOW.min(largest), threshold: largest, largest, credit: 0 }
    }

    pub fn size(&self) -> u32 {
        self.size
    }

    pub fn grow(&mut self, acknowledged: u32) {
        if self.size < self.threshold {
            self.size = (self.size + acknowledged).min(self.threshold);
        } else if self.size < self.largest {
            self.credit += acknowledged;
            if self.credit >= self.size {
                (self.size, self.credit) = (self.size + 1, 0);
            }
        }
    }

    pub fn halve(&mut self) {
        self.size = (self.size / 2).max(SMALLEST_WINDOW);
        (self.threshold, self.credit) = (self.size, 0);
    }
}

/// Sends again well before the QP's timeout, which programs set to half a second or more. It does so
/// only on a path that has lost a packet and then delivered one, and uses up no retries.
#[derive(Debug, Default)]
pub(super) struct Probe {
    pub is_lossy: bool,
    round_trip: Duration,
    /// The packet that is being timed.
    sample: Option<(Psn, Instant)>,
    /// Since the last progress.
    tries: u32,
    pub due: Option<Instant>,
}

impl Probe {
    /// For a packet that asks for an answer and has not been sent before.
    pub fn time(&mut self, psn: Psn, now: Instant) {
        self.sample.get_or_insert((psn, now));
    }

    /// There is no telling which of two copies an answer is to.
    pub fn forget_sample(&mut self) {
        self.sample = None;
    }

    /// `count` packets from `first` on have been acknowledged.
    pub fn note_progress(&mut self, first: Psn, count: u32, now: Instant) {
        self.tries = 0;
        if let Some((_, sent)) = self.sample.take_if(|(psn, _)| psn.since(first) < count) {
            let taken = now.saturating_duration_since(sent);
            self.round_trip = taken.max((self.round_trip * 7 + taken) / 8);
        }
    }

    pub fn arm(&mut self, now: Instant) {
        let delay = || (3 * self.round_trip).max(SHORTEST_PROBE) * (1 << self.tries.min(10));
        self.due = self.is_lossy.then(|| now + delay().min(LONGEST_PROBE));
    }

    pub fn back_off(&mut self) {
        self.tries = self.tries.saturating_add(1);
    }
}
