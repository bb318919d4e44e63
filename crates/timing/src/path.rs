//! The links that packets cross in one direction.

use std::time::Duration;

use crate::rate::{UNLIMITED, time_for};

/// What a port's VL arbitration tables give one lane (IBA 7.6.9).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Arbitration {
    /// The sum of the lane's weights in the table of high priority, and in that of low.
    pub high: u16,
    pub low: u16,
    /// The port's VLHighLimit.
    pub high_limit: u8,
}

/// One direction of one link.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Hop {
    /// It names the port that sends.
    pub port: u32,
    /// Programs that describe one cable differently share its time, each at its own rate.
    pub rate: u64,
    pub lane: u8,
    pub arbitration: Arbitration,
}

impl Hop {
    pub(crate) const WORDS: usize = 3;

    pub fn new(port: u32, rate: Option<u64>) -> Self {
        Self { port, rate: rate.unwrap_or(UNLIMITED), lane: 0, arbitration: Arbitration::default() }
    }

    pub(crate) fn to_words(self) -> [u64; Self::WORDS] {
        let Arbitration { high, low, high_limit } = self.arbitration;
        let weights = u64::from(high) | u64::from(low) << 16 | u64::from(high_limit) << 32;
        [u64::from(self.port) | u64::from(self.lane) << 32, self.rate, weights]
    }

    pub(crate) fn from_words([place, rate, weights]: [u64; Self::WORDS]) -> Self {
        let (high, low, high_limit) =
            (weights as u16, (weights >> 16) as u16, (weights >> 32) as u8);
        let arbitration = Arbitration { high, low, high_limit };
        Self { port: place as u32, rate: rate.max(1), lane: (place >> 32) as u8, arbitration }
    }
}

/// The way from one port to another, or to all members of a multicast group.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Leg {
    pub hops: Vec<Hop>,
    /// That of all its cables together. Switches cut through, and take no time.
    pub delay: u64,
}

impl Leg {
    pub fn push(&mut self, hop: Hop, delay: Option<Duration>) {
        self.hops.push(hop);
        self.delay += delay.unwrap_or_default().as_nanos() as u64;
    }

    /// Adds the links of another branch of a multicast tree. A link carries a packet only once.
    pub fn join(&mut self, branch: &Self) {
        for hop in &branch.hops {
            if self.hops.iter().all(|known| known.port != hop.port) {
                self.hops.push(*hop);
            }
        }
    }

    /// That of its slowest link.
    pub fn rate(&self) -> u64 {
        self.hops.iter().map(|hop| hop.rate).fold(UNLIMITED, u64::min)
    }

    pub fn is_timed(&self) -> bool {
        self.delay > 0 || self.rate() < UNLIMITED
    }

    /// How long the last of `bytes` takes to arrive, if they have the links to themselves.
    pub fn time_for(&self, bytes: u64) -> u64 {
        match self.rate() {
            UNLIMITED => self.delay,
            rate => self.delay + time_for(bytes as f64, rate as f64),
        }
    }
}
