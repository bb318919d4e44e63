//! Socket options.

use std::ops::RangeInclusive;
use std::time::Duration;

use softverbs_proto::limits::{MAX_INLINE, MAX_WR, MIN_INLINE};

use crate::protocol::Terms;

/// Only the first two change anything. Data is never delayed, none is out of band, a dead peer is
/// noticed without probes, and no address is a broadcast.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flag {
    ReuseAddress,
    V6Only,
    KeepAlive,
    OutOfBandInline,
    NoDelay,
    Broadcast,
}

/// A socket's queues have the sizes that were set when it connected, or else first had traffic.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Number {
    SendBuffer,
    ReceiveBuffer,
    SendQueue,
    ReceiveQueue,
    Inline,
    Mappings,
    /// The most data in one message of a stream.
    MaxSegment,
    KeepAliveIdle,
    KeepAliveInterval,
    KeepAliveCount,
    TypeOfService,
}

/// The default and the range of each [`Number`], in their order.
const NUMBERS: [(u32, RangeInclusive<u32>); 11] = [
    (128 << 10, Terms::RING_LEN),
    (256 << 10, Terms::RING_LEN),
    (256, 2..=MAX_WR),
    (256, Terms::RECEIVES),
    (MIN_INLINE, 0..=MAX_INLINE),
    (0, 0..=u16::MAX as u32),
    (32 << 10, 256..=1 << 20),
    (7200, 1..=32767),
    (75, 1..=32767),
    (9, 1..=127),
    (0, 0..=255),
];

/// An accepted socket starts with its listener's.
#[derive(Clone, Copy, Debug)]
pub struct Options {
    flags: u8,
    numbers: [u32; NUMBERS.len()],
    /// How long closing waits for data to reach the peer. Zero resets the connection.
    pub linger: Option<Duration>,
    pub send_timeout: Option<Duration>,
    pub receive_timeout: Option<Duration>,
}

impl Default for Options {
    fn default() -> Self {
        let numbers = NUMBERS.map(|(default, _)| default);
        Self { flags: 0, numbers, linger: None, send_timeout: None, receive_timeout: None }
    }
}

impl Options {
    pub fn flag(&self, flag: Flag) -> bool {
        self.flags >> flag as u8 & 1 == 1
    }

    pub fn set_flag(&mut self, flag: Flag, on: bool) {
        self.flags = self.flags & !(1 << flag as u8) | u8::from(on) << flag as u8;
    }

    pub fn number(&self, number: Number) -> u32 {
        self.numbers[number as usize]
    }

    /// Takes the nearest value that is possible.
    pub fn set_number(&mut self, number: Number, value: u32) {
        let (_, range) = &NUMBERS[number as usize];
        self.numbers[number as usize] = value.clamp(*range.start(), *range.end());
    }
}
