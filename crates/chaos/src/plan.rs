//! The decisions. Each is a hash of the seed, the QP or CQ, a place in that, and a question.
//!
//! So a seed replays its decisions however threads run, and leaving one freedom out changes none of
//! the decisions about the others.

use std::time::Duration;

use softverbs_fault::Dice;

use crate::freedom::{Freedom, Freedoms};

/// Up to this place in a queue, long holds are common. Later they thin out, or a program with
/// millions of requests would take hours.
const YOUNG: u64 = 1024;
/// The holds of the first few places are longer still. A short test has no other chance, and on a busy
/// machine it may wait milliseconds for a processor.
const FIRST: u64 = 8;
/// Chances are counted out of this.
const CERTAIN: u64 = 1 << 16;

/// The freedoms that a process takes, and the seed of its decisions.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Plan {
    pub freedoms: Freedoms,
    pub seed: u64,
}

#[derive(Clone, Copy)]
pub(crate) enum Question {
    /// How long a request waits: to be sent, or else for what it fetches to be stored.
    Request,
    Arrival,
    RelaxedArrival,
    Datagram,
    SendCompletion,
    ReceiveCompletion,
    UnarmedCompletion,
    JoinsEarlier,
    ShowsTail,
    Scribbles,
    Repeats,
    FailedFields,
    BatchSize,
    BeforeArming,
    AfterArming,
    StaleEvent,
    Repetition,
    Waits,
    LeavesHeld,
}

/// The plan, for one QP or CQ.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Schedule {
    pub freedoms: Freedoms,
    dice: Dice,
}

impl Plan {
    /// `ordinal` counts the objects of its kind that the process has made before.
    pub(crate) fn schedule(self, ordinal: usize) -> Schedule {
        Schedule { freedoms: self.freedoms, dice: Dice::new(!self.seed, ordinal) }
    }
}

impl Schedule {
    pub fn has(self, freedom: Freedom) -> bool {
        self.freedoms.has(freedom)
    }

    /// 32 uniformly distributed bits.
    pub fn draw(self, question: Question, place: u64) -> u64 {
        self.dice.sample(place, question as u32)
    }

    /// True once in `times`.
    pub fn one_in(self, times: u64, question: Question, place: u64) -> bool {
        self.draw(question, place).is_multiple_of(times)
    }

    /// How long something is held back, if at all. A short hold catches a program that goes straight
    /// on, and a long one a program that sleeps or makes a system call first.
    pub fn hold(self, question: Question, place: u64) -> Option<Duration> {
        let bits = self.draw(question, place);
        let (chance, length) = (bits % CERTAIN, bits / CERTAIN);
        let age = place.clamp(YOUNG, 16 * YOUNG);
        let long = CERTAIN * 3 / 8 * YOUNG.pow(3) / age.pow(3);
        let short = CERTAIN / 4 * YOUNG / age;
        let micros = match chance {
            _ if chance < long / 12 => 12_000,
            _ if chance < long && place < FIRST => 6000 + length % 6000,
            _ if chance < long => 1500 + length % 2000,
            _ if chance < long + short => 4 << (length % 6),
            _ => return None,
        };
        Some(Duration::from_micros(micros))
    }

    /// The same, if this freedom is taken.
    pub fn hold_for(self, freedom: Freedom, question: Question, place: u64) -> Option<Duration> {
        self.hold(question, place).filter(|_| self.has(freedom))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn holds(seed: u64, places: std::ops::Range<u64>) -> impl Iterator<Item = Duration> {
        let schedule = Plan { freedoms: Freedoms::ALL, seed }.schedule(0);
        places.map(move |place| schedule.hold(Question::Request, place).unwrap_or_default())
    }

    #[test]
    fn no_hold_and_a_long_one_are_both_common_among_seeds_and_among_places() {
        let among_seeds: Vec<_> = (1..=200).flat_map(|seed| holds(seed, 0..1)).collect();
        for holds in [among_seeds, holds(1, 0..200).collect()] {
            assert!(holds.iter().filter(|hold| hold.is_zero()).count() > 50);
            assert!(holds.iter().filter(|hold| hold.as_millis() >= 1).count() > 50);
        }
    }

    #[test]
    fn a_million_requests_wait_for_seconds_and_the_last_are_still_held() {
        assert!(holds(1, 0..1_000_000).sum::<Duration>() < Duration::from_secs(4));
        assert!(holds(1, 900_000..1_000_000).any(|hold| hold.as_millis() >= 1));
    }
}
