//! What an Omni-Path port stores beyond what every port does.
//!
//! Its addresses, keys, link and forwarding tables are those of any port, in InfiniBand's layout.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};

use super::opa_counters;
use crate::bits::{Bits, bits, store_bytes};

pub(crate) mod port {
    use super::*;

    /// The part of Omni-Path's PortInfo that can be set.
    pub const INFO: Range<usize> = 0..22;
    pub const BUFFER_CONTROL: Range<usize> = INFO.end..INFO.end + 17;
    pub const MAPS: Range<usize> = BUFFER_CONTROL.end..BUFFER_CONTROL.end + 4 * MAP_WORDS;
    pub const COUNTERS: Range<usize> = MAPS.end..MAPS.end + opa_counters::WORDS;
    pub const WORDS: usize = COUNTERS.end;
}

/// The fields of Omni-Path's PortInfo that more than the agent needs.
pub(crate) mod info {
    use super::*;

    /// On a switch's external port, the LID and the LMC that its neighbour may send with.
    pub const NEIGHBOUR_LIDS: [Bits; 2] = [bits(0, 0, 32), bits(22, 4, 4)];
    pub const IS_CONFIGURED: Bits = bits(17, 2, 1);
    /// The cable was pulled at this end. In the attribute, the reason for being offline covers it.
    pub const MEDIA_REMOVED: Bits = bits(17, 6, 1);
    pub const INIT_REASON: Bits = bits(24, 0, 4);
    pub const OPERATIONAL_LANES: Bits = bits(25, 3, 5);
    pub const DOWN_REASON: Bits = bits(45, 0, 8);
    pub const NEIGHBOUR_DOWN_REASON: Bits = bits(46, 0, 8);
    /// The port becomes active by itself when its neighbour does.
    pub const ACTIVE_OPTIMISE: Bits = bits(73, 1, 1);

    pub const fn lane_mtu(lane: u8) -> Bits {
        bits(128, 4 * (lane as usize % 32), 4)
    }

    /// The value of `INIT_REASON` for a link that has just come up.
    pub const LINK_UP: u8 = 1;
}

/// The buffer that a port has for all its lanes, in units of 64 bytes.
pub(crate) const BUFFER_SPACE: u64 = 2176;

/// Why a link last went down.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum DownReason {
    Unknown = 33,
    NeighbourUnknown = 36,
    Bounced = 39,
    MediaRemoved = 50,
    Disabled = 61,
}

/// The service channel and the lane of subnet management. No other traffic may use either.
pub(crate) const MANAGEMENT: u8 = 15;
pub(crate) const MAP_WORDS: usize = 4;
pub(crate) const MAP_LEN: usize = 8 * MAP_WORDS;

/// The tables that each port has, with an entry for each of 32 service levels or service channels.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum MapKind {
    SlToSc,
    ScToSl,
    /// The lanes on which the port sends.
    ScToVlt,
    /// The lanes on which its neighbour sends.
    ScToVlnt,
}

/// Each entry is its own index.
const IDENTITY: [u64; MAP_WORDS] =
    [0x0001_0203_0405_0607, 0x0809_0a0b_0c0d_0e0f, 0x1011_1213_1415_1617, 0x1819_1a1b_1c1d_1e1f];
/// As hfi1 starts: a channel has the lane of its own number, and lane 0 if there is no such lane.
const INITIAL_LANES: [u64; MAP_WORDS] = [IDENTITY[0], MANAGEMENT as u64, 0, 0];

/// A table of 32 entries. It is stored flipped by what it holds at power-on.
#[derive(Clone, Copy)]
pub(crate) struct Map<'a> {
    words: &'a [AtomicU64],
    initial: &'static [u64; MAP_WORDS],
}

impl<'a> Map<'a> {
    /// `port` has the words of an Omni-Path port.
    #[inline]
    pub fn of(port: &'a [AtomicU64], kind: MapKind) -> Self {
        let start = port::MAPS.start + MAP_WORDS * kind as usize;
        let has_lanes = matches!(kind, MapKind::ScToVlt | MapKind::ScToVlnt);
        let words = port.get(start..start + MAP_WORDS).unwrap_or_default();
        Self { words, initial: if has_lanes { &INITIAL_LANES } else { &IDENTITY } }
    }

    /// A switch's SC-to-SC table between two of its ports.
    #[inline]
    pub fn between_ports(words: &'a [AtomicU64]) -> Self {
        Self { words, initial: &IDENTITY }
    }

    /// The table as it is at power-on.
    pub fn initial(kind: MapKind) -> Self {
        Self::of(&[], kind)
    }

    #[inline]
    pub fn get(self, index: u8) -> u8 {
        let at = usize::from(index) % MAP_LEN;
        let stored = self.words.get(at / 8).map_or(0, |word| word.load(Ordering::Relaxed));
        (stored ^ self.initial[at / 8]).to_be_bytes()[at % 8]
    }

    pub fn read(self, data: &mut [u8]) {
        (0..MAP_LEN as u8).zip(data).for_each(|(index, entry)| *entry = self.get(index));
    }

    /// Says whether that changed it. An entry has five bits.
    pub fn write(self, data: &[u8]) -> bool {
        let entries: Vec<_> = data.iter().map(|entry| entry % MAP_LEN as u8).collect();
        let parts = entries.chunks(8).zip(self.words.chunks(1)).zip(self.initial);
        parts.filter(|&((bytes, word), &flip)| store_bytes(word, bytes, flip)).count() > 0
    }
}
