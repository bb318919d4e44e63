//! What ports count.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::bits::{Bits, bits};
use crate::state::{Port, port};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Counter {
    /// In units of four bytes, as is `RcvData`.
    XmitData,
    RcvData,
    XmitPackets,
    RcvPackets,
    UnicastXmitPackets,
    UnicastRcvPackets,
    MulticastXmitPackets,
    MulticastRcvPackets,
    LinkDowned,
    SwitchRelayErrors,
    XmitDiscards,
    XmitConstraintErrors,
    RcvConstraintErrors,
}

impl Counter {
    pub(crate) const COUNT: usize = Self::RcvConstraintErrors as usize + 1;
}

/// Packets that went the same way.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Traffic {
    pub packets: u64,
    /// With their headers.
    pub bytes: u64,
    pub is_multicast: bool,
    /// `None` for SMPs, which travel on no service level.
    pub sl: Option<u8>,
}

#[derive(Clone, Copy)]
pub(crate) enum Direction {
    Xmit,
    Rcv,
}

/// Where a port's words count the data of one service level. It stops at its largest value.
pub(crate) const fn level_data(direction: Direction, sl: u8) -> Bits {
    bits(8 * port::LEVELS.start + 4 * (16 * direction as usize + sl as usize % 16), 0, 32)
}

impl<'a> Port<'a> {
    #[inline]
    fn counter_word(self, counter: Counter) -> &'a AtomicU64 {
        &self.words[port::COUNTERS][counter as usize]
    }

    pub fn counter(self, counter: Counter) -> u64 {
        self.counter_word(counter).load(Relaxed)
    }

    #[inline]
    pub(crate) fn add(self, counter: Counter, amount: u64) {
        self.counter_word(counter).fetch_add(amount, Relaxed);
    }

    pub(crate) fn clear(self, counter: Counter) {
        self.counter_word(counter).store(0, Relaxed);
    }

    /// Counts traffic from this port to `receiver`.
    #[inline]
    pub fn count(self, traffic: Traffic, receiver: Self) {
        use Counter::*;
        let (sent, received) = match traffic.is_multicast {
            true => (MulticastXmitPackets, MulticastRcvPackets),
            false => (UnicastXmitPackets, UnicastRcvPackets),
        };
        let words = traffic.bytes.div_ceil(4);
        if let Some(sl) = traffic.sl {
            level_data(Direction::Xmit, sl).add(self.words, words);
            level_data(Direction::Rcv, sl).add(receiver.words, words);
        }
        for (port, [data, all, kind]) in
            [(self, [XmitData, XmitPackets, sent]), (receiver, [RcvData, RcvPackets, received])]
        {
            port.add(data, words);
            port.add(all, traffic.packets);
            port.add(kind, traffic.packets);
        }
    }
}
