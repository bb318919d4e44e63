//! When an armed CQ raises its event: after a number of completions, or a time after the first.

use std::time::{Duration, Instant};

/// The default holds nothing back.
#[derive(Clone, Copy, Debug, Default)]
pub struct Moderation {
    /// Zero leaves it to the period.
    count: u16,
    /// Zero turns moderation off, so that no event is ever lost.
    period: Duration,
    /// The completions that have had no event yet, and when that is due.
    held: Option<(u16, Instant)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Raise,
    /// Ask [`Moderation::expire`] after this long.
    HoldFor(Duration),
    Hold,
}

impl Moderation {
    /// An event that is held already still comes when it was due, if not before.
    pub fn set(&mut self, count: u16, period: Duration) {
        (self.count, self.period) = (count, period);
    }

    /// A completion has come that would raise the event.
    #[inline]
    pub fn admit(&mut self, now: impl FnOnce() -> Instant) -> Verdict {
        let before = self.held.take();
        let count = before.map_or(1, |(count, _)| count.saturating_add(1));
        if self.period.is_zero() || (1..=count).contains(&self.count) {
            return Verdict::Raise;
        }
        self.held = Some((count, before.map_or_else(|| now() + self.period, |(_, due)| due)));
        if before.is_some() { Verdict::Hold } else { Verdict::HoldFor(self.period) }
    }

    /// Whether to raise the event now.
    pub fn expire(&mut self, now: Instant) -> bool {
        self.held.take_if(|(_, due)| *due <= now).is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::Verdict::*;
    use super::*;

    const PERIOD: Duration = Duration::from_micros(100);

    fn moderation(count: u16, period: Duration) -> Moderation {
        let mut moderation = Moderation::default();
        moderation.set(count, period);
        moderation
    }

    #[test]
    fn the_count_ends_the_wait_and_the_old_timer_means_nothing() {
        let (mut moderation, start) = (moderation(3, PERIOD), Instant::now());
        assert_eq!([(); 3].map(|()| moderation.admit(|| start)), [HoldFor(PERIOD), Hold, Raise]);
        assert_eq!(moderation.admit(|| start + PERIOD / 2), HoldFor(PERIOD));
        assert!(!moderation.expire(start + PERIOD));
    }

    #[test]
    fn the_period_runs_from_the_first_completion() {
        let (mut moderation, start) = (moderation(0, PERIOD), Instant::now());
        moderation.admit(|| start);
        assert_eq!(moderation.admit(|| start + PERIOD / 2), Hold);
        let expired = [PERIOD / 2, PERIOD, PERIOD].map(|time| moderation.expire(start + time));
        assert_eq!(expired, [false, true, false]);
    }

    #[test]
    fn a_count_of_one_or_no_period_holds_nothing() {
        for mut moderation in [moderation(1, PERIOD), moderation(8, Duration::ZERO)] {
            assert_eq!(moderation.admit(Instant::now), Raise);
        }
    }
}
