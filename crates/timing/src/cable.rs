//! What the options say of a cable.

use std::time::Duration;

use crate::rate::{Rate, UNLIMITED};

const LONGEST_DELAY: Duration = Duration::from_secs(10);

/// A rate and a delay, each for both directions. What is `None` is left as it was.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cable {
    pub rate: Option<Rate>,
    pub delay: Option<Duration>,
    /// When this was said, since 1970. Of two statements about one cable, the later holds.
    pub since: u64,
}

impl Cable {
    pub fn is_unset(self) -> bool {
        self.rate.is_none() && self.delay.is_none()
    }

    /// Whether anything takes time on it.
    pub fn is_timed(self) -> bool {
        self.rate.is_some_and(|rate| rate != Rate::Bits(UNLIMITED))
            || self.delay.is_some_and(|delay| !delay.is_zero())
    }

    /// The cable of which both have been said. If that was at one time, `other` holds.
    #[must_use]
    pub fn and(self, other: Self) -> Self {
        let (old, new) = if self.since <= other.since { (self, other) } else { (other, self) };
        Self { rate: new.rate.or(old.rate), delay: new.delay.or(old.delay), since: new.since }
    }

    /// Its rate on a link whose width and speed give `megabits`; `None` if it has no limit.
    pub fn bits(self, megabits: u32) -> Option<u64> {
        self.rate.map(|rate| rate.bits(megabits)).filter(|&bits| bits < UNLIMITED)
    }

    /// All zero if it is the default.
    pub fn to_words(self) -> [u64; 3] {
        let delay = self.delay.map_or(0, |delay| delay.as_nanos() as u64 + 1);
        [self.rate.map_or(0, Rate::to_word), delay, self.since]
    }

    pub fn from_words([rate, delay, since]: [u64; 3]) -> Self {
        let delay = delay.checked_sub(1).map(|it| Duration::from_nanos(it).min(LONGEST_DELAY));
        Self { rate: Rate::from_word(rate), delay, since }
    }

    /// `None` if a cable cannot be so long.
    pub fn checked_delay(delay: Duration) -> Option<Duration> {
        Some(delay).filter(|&delay| delay <= LONGEST_DELAY)
    }
}

/// As `--delay` takes it, in ASCII.
pub fn format_delay(delay: Duration) -> String {
    format!("{delay:?}").replace('µ', "u")
}

/// The error says what would have been right.
pub fn parse_delay(text: &str) -> Result<Duration, &'static str> {
    let delay = softverbs_fault::parse_duration(&text.to_lowercase().replace(' ', ""));
    (delay.ok().and_then(Cable::checked_delay))
        .ok_or("a time with a unit (ns, us, ms or s) such as 100us, up to 10s")
}
