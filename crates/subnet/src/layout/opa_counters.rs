//! What an Omni-Path port counts beyond what every port does.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crate::counters::Counter::{self, *};

/// Eight data lanes, and the lane of subnet management.
const LANES: usize = 9;
const BY_LANE: [Counter; 6] = [XmitData, RcvData, XmitPackets, RcvPackets, XmitWait, XmitDiscards];
const WITH_DETAILS: [Counter; 3] = [XmitConstraintErrors, RcvConstraintErrors, SwitchRelayErrors];

const DETAILS: usize = LANES * BY_LANE.len();
const BASELINES: usize = DETAILS + WITH_DETAILS.len();
pub(crate) const WORDS: usize = BASELINES + Counter::COUNT;

/// On InfiniBand it has no words, and counts nothing.
#[derive(Clone, Copy)]
pub(crate) struct OpaCounters<'a>(pub &'a [AtomicU64]);

impl<'a> OpaCounters<'a> {
    #[inline]
    fn lane_word(self, lane: u8, counter: Counter) -> Option<&'a AtomicU64> {
        let row = BY_LANE.iter().position(|&it| it == counter)?;
        self.0.get(row * LANES + usize::from(lane).min(LANES - 1))
    }

    /// In the units of the port's own counter.
    pub fn of_lane(self, lane: u8, counter: Counter) -> u64 {
        self.lane_word(lane, counter).map_or(0, |word| word.load(Relaxed))
    }

    #[inline]
    pub fn add(self, lane: u8, counter: Counter, amount: u64) {
        self.lane_word(lane, counter).inspect(|word| _ = word.fetch_add(amount, Relaxed));
    }

    /// The port's own counter has been reset from `count`. The administrator's count goes on.
    pub fn note_reset(self, counter: Counter, count: u64) {
        let lanes = (0..LANES as u8).filter_map(|lane| self.lane_word(lane, counter));
        lanes.for_each(|word| word.store(0, Relaxed));
        self.baseline(counter).inspect(|word| _ = word.fetch_sub(count, Relaxed));
    }

    /// What the performance administrator subtracts from the port's counter, modulo 2^64. Users reset
    /// its counts without touching the port's.
    pub fn baseline(self, counter: Counter) -> Option<&'a AtomicU64> {
        self.0.get(BASELINES + counter as usize)
    }

    /// The first such error since the word was cleared, as ErrorInfo shows it.
    pub fn details(self, counter: Counter) -> Option<&'a AtomicU64> {
        self.0.get(DETAILS + WITH_DETAILS.iter().position(|&it| it == counter)?)
    }

    /// `subject` is the P_Key that was refused, or the LID that had no route.
    pub fn note_error(self, counter: Counter, source: u16, subject: u16) {
        const VALID: u64 = 1 << 63;
        /// The error's code, and the forwarding table's entry that caused it.
        const BAD_EGRESS: u64 = 2 << 56 | 0xff << 24;
        let (source, subject) = (u64::from(source), u64::from(subject));
        let details = match counter {
            SwitchRelayErrors => BAD_EGRESS | source << 32 | subject,
            _ => subject << 32 | source,
        };
        let keep_first = |word: &&AtomicU64| {
            let _ = word.compare_exchange(0, VALID | details, Relaxed, Relaxed);
        };
        self.details(counter).inspect(keep_first);
    }
}
