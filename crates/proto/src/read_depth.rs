//! How many of a responder's resources a QP's reads and atomics take at once (IBA 9.4.4).
//!
//! A responder refuses a request that comes while `max_dest_rd_atomic` others are being answered.
//! Whether that happens depends on the pace of a link, which is not ours. So the requester works out
//! which earlier requests an adapter would still be answering, and tells the responder their number.
//! Only long reads overlap for certain, so a series begins only with one of those.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

/// A read of this many bytes takes longer to answer than the next takes to arrive.
pub const LONG_READ: u64 = 16 << 10;
/// The pace of a link of 100 Gb/s.
const PICOSECONDS_PER_BYTE: u64 = 80;

/// A series of reads and atomics with no other request between them.
#[derive(Debug, Default)]
pub struct ReadSeries {
    /// The number of each among its QP's requests, and when its answer would end.
    answers: VecDeque<(u32, Instant)>,
    /// When the latest was posted.
    pub posted: Option<Instant>,
}

impl ReadSeries {
    /// Whether the request with this number would follow the series directly.
    #[inline]
    pub fn goes_on_with(&self, number: u32) -> bool {
        self.answers.back().is_some_and(|&(last, _)| last.wrapping_add(1) == number)
    }

    /// Adds a request for `len` bytes, and returns how many are still being answered when it arrives.
    /// The `queued` requests before it have not completed, and at most `limit` go out at once.
    pub fn add(&mut self, number: u32, len: u64, now: Instant, queued: usize, limit: u8) -> u8 {
        if !self.goes_on_with(number) {
            self.answers.clear();
        }
        let most = queued.min(usize::from(limit).saturating_sub(1));
        while self.answers.len() > most || self.answers.front().is_some_and(|&(_, end)| end <= now)
        {
            self.answers.pop_front();
        }
        let (ahead, start) = (self.answers.len(), self.answers.back().map_or(now, |&(_, end)| end));
        if ahead > 0 || len >= LONG_READ {
            let takes = Duration::from_nanos(len.saturating_mul(PICOSECONDS_PER_BYTE) / 1000);
            self.answers.push_back((number, start + takes));
        }
        self.posted = Some(now);
        ahead as u8
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Posts reads of a mebibyte, one each `gap`, of which up to `window` have not completed.
    fn overlaps(gap: Duration, window: usize, limit: u8) -> Vec<u8> {
        let (mut series, start) = (ReadSeries::default(), Instant::now());
        let post =
            |at: u32| series.add(at, 1 << 20, start + gap * at, window.min(at as usize), limit);
        (0..5).map(post).collect()
    }

    #[test]
    fn reads_overlap_unless_time_a_completion_or_the_limit_parts_them() {
        assert_eq!(overlaps(Duration::ZERO, 16, 16), [0, 1, 2, 3, 4]);
        assert_eq!(overlaps(Duration::from_micros(100), 16, 16), [0; 5]);
        assert_eq!(overlaps(Duration::ZERO, 1, 16), [0, 1, 1, 1, 1]);
        assert_eq!(overlaps(Duration::ZERO, 16, 3), [0, 1, 2, 2, 2]);
        assert_eq!(overlaps(Duration::ZERO, 16, 0), [0; 5]);
    }
}
