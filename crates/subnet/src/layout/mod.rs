//! Where everything is among the subnet's words.
//!
//! Any change to this layout needs a new `LAYOUT_VERSION` in `softverbs_os::fabric`.

pub mod link;
pub mod opa;
pub mod opa_counters;
pub mod port_info;
pub mod switch_info;
pub mod trap;

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};

use softverbs_proto::address::Architecture;

use crate::bits::{Bits, bits};
use crate::counters::{Counter, Direction};

const MAGIC: u64 = u64::from_be_bytes(*b"subnet\0\0");

pub(crate) mod header {
    use super::*;

    pub const NODES: Bits = bits(8, 0, 32);
    pub const PORTS: Bits = bits(12, 0, 32);
    pub const ENDS: Bits = bits(16, 0, 16);
    pub const LIDS: Bits = bits(18, 0, 16);
    pub const TABLE_WORDS: Bits = bits(20, 0, 32);
    pub const PKEYS: Bits = bits(24, 0, 8);
    pub const ONE_SWITCH: Bits = bits(25, 0, 1);
    pub const HAS_MANAGER: Bits = bits(25, 1, 1);
    /// A trap may be waiting for its repression.
    pub const TRAPS: Bits = bits(25, 2, 1);
    pub const OMNI_PATH: Bits = bits(25, 3, 1);
    /// Some link has been given a rate or a delay.
    pub const CABLES: Bits = bits(25, 7, 1);
    /// The end port at which the built-in manager answers.
    pub const MANAGER: Bits = bits(26, 0, 16);
    /// Counts of changes that call for a sweep, and of those that have had one.
    pub const WANTED: usize = 4;
    pub const SWEPT: usize = 5;
    /// Numbers the administrator's reports. It is zero until someone has subscribed to them.
    pub const REPORTS: usize = 6;
    /// End ports that a program's subnet manager runs on, each plus one.
    pub const CLAIMS: Range<usize> = 8..24;
    /// In cache lines of its own, since every send reads it.
    pub const EPOCH: usize = 32;
    pub const WORDS: usize = 48;
}

pub(crate) mod node {
    use super::*;

    pub const GUID: Bits = bits(0, 0, 64);
    pub const SYSTEM_GUID: Bits = bits(8, 0, 64);
    pub const KIND: Bits = bits(16, 0, 8);
    pub const PORT_COUNT: Bits = bits(17, 0, 8);
    pub const DEVICE: Bits = bits(18, 0, 16);
    pub const VENDOR: Bits = bits(20, 0, 24);
    pub const LED: Bits = bits(23, 0, 1);
    pub const FIRST_PORT: Bits = bits(24, 0, 32);
    pub const TABLES: Bits = bits(28, 0, 32);
    pub const SWITCH_INFO: Range<usize> = 4..7;
    pub const DESCRIPTION: Range<usize> = 7..15;
    pub const WORDS: usize = 15;
}

pub(crate) mod port {
    use super::*;

    pub const NODE: Bits = bits(0, 0, 16);
    pub const NUMBER: Bits = bits(2, 0, 8);
    /// The most that the port can do, as indices into `Width::ALL` and `Speed::ALL`.
    pub const WIDTH: Bits = bits(3, 0, 4);
    pub const SPEED: Bits = bits(3, 4, 4);
    /// Plus one, as is `END`.
    pub const PEER: Bits = bits(4, 0, 32);
    pub const END: Bits = bits(8, 0, 16);
    pub const WATCHED: Bits = bits(10, 0, 1);
    pub const FDR10_ENABLED: Bits = bits(10, 1, 1);
    /// A fault rule has taken it down at some time.
    pub const HAD_OUTAGE: Bits = bits(10, 2, 1);
    pub const TRAPS: Bits = bits(10, 4, 4);
    pub const REREGISTRATIONS: Bits = bits(11, 0, 8);
    /// When the M_Key's lease began to run, in seconds; zero if it does not.
    pub const LEASE_START: Bits = bits(12, 0, 32);
    pub const LINK: usize = 2;
    pub const GUID: Bits = bits(24, 0, 64);
    pub const OFFENDER: usize = 4;
    pub const INFO: Range<usize> = 5..13;
    pub const COUNTERS: Range<usize> = 13..13 + Counter::COUNT;
    pub const PKEYS: Range<usize> = COUNTERS.end..COUNTERS.end + 8;
    pub const ARBITRATION: Range<usize> = PKEYS.end..PKEYS.end + 4;
    /// For each direction and service level, 32 bits that count data.
    pub const LEVELS: Range<usize> = ARBITRATION.end..ARBITRATION.end + 16;
    pub const CABLE: Range<usize> = LEVELS.end..LEVELS.end + 4;
    pub const WORDS: usize = CABLE.end;
}

pub(crate) mod end {
    use super::*;

    pub const PORT: Bits = bits(0, 0, 32);
    /// The end port that has this place in the order of GUIDs.
    pub const BY_GUID: Bits = bits(4, 0, 16);
}

pub(crate) const MULTICAST_LIDS: usize = 512;
pub(crate) const GROUP_WORDS: usize = 8;
pub(crate) const SERVICE_WORDS: usize = 23;
const SERVICES: usize = 64;
pub(crate) const SUBSCRIPTION_WORDS: usize = 6;
/// Service level n travels on lane n modulo 8.
pub(crate) const DEFAULT_LANES: u64 = 0x0123_4567_0123_4567;
/// No port, for eight LIDs.
pub(crate) const NO_ROUTES: u64 = u64::MAX;

/// The sizes of a subnet's parts, which never change.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Shape {
    pub(crate) nodes: Range<usize>,
    pub(crate) ports: Range<usize>,
    pub(crate) ends: Range<usize>,
    pub(crate) groups: Range<usize>,
    pub(crate) members: Range<usize>,
    pub(crate) services: Range<usize>,
    pub(crate) subscriptions: Range<usize>,
    /// A bit for each end port that the last sweep has reached.
    pub(crate) in_service: Range<usize>,
    pub(crate) tables: Range<usize>,
    /// Empty on InfiniBand.
    pub(crate) opa_ports: Range<usize>,
    pub(crate) architecture: Architecture,
    /// The entries of a linear forwarding table: a multiple of 64.
    pub(crate) lids: usize,
}

impl Shape {
    /// `sizes` are in the order of [`Self::SIZES`].
    pub(crate) fn new(sizes: [usize; 5], architecture: Architecture) -> Self {
        let [nodes, ports, ends, lids, tables] = sizes;
        let opa_ports = if architecture == Architecture::OmniPath { ports } else { 0 };
        let mut next = header::WORDS;
        let mut take = |len| {
            next += len;
            next - len..next
        };
        Self {
            nodes: take(nodes * node::WORDS),
            ports: take(ports * port::WORDS),
            ends: take(ends),
            groups: take(MULTICAST_LIDS * GROUP_WORDS),
            members: take(1024 + 4 * ends),
            services: take(SERVICES * SERVICE_WORDS),
            subscriptions: take((256 + 4 * ends) * SUBSCRIPTION_WORDS),
            in_service: take(ends.div_ceil(64)),
            opa_ports: take(opa_ports * opa::port::WORDS),
            tables: take(tables),
            architecture,
            lids,
        }
    }

    /// `None` unless the words hold a whole subnet.
    pub fn of(words: &[AtomicU64]) -> Option<Self> {
        let head =
            words.get(..header::WORDS).filter(|it| it[0].load(Ordering::Acquire) == MAGIC)?;
        let sizes @ [nodes, ports, ends, ..] = Self::SIZES.map(|field| field.load(head) as usize);
        let shape = match header::OMNI_PATH.is_set(head) {
            true => Self::new(sizes, Architecture::OmniPath),
            false => Self::new(sizes, Architecture::InfiniBand),
        };
        (nodes * ports * ends > 0 && shape.words() == words.len()).then_some(shape)
    }

    const SIZES: [Bits; 5] =
        [header::NODES, header::PORTS, header::ENDS, header::LIDS, header::TABLE_WORDS];

    pub(crate) fn write(&self, words: &[AtomicU64]) {
        let (nodes, ports) = (self.nodes.len() / node::WORDS, self.ports.len() / port::WORDS);
        let sizes = [nodes, ports, self.ends.len(), self.lids, self.tables.len()];
        for (field, size) in Self::SIZES.into_iter().zip(sizes) {
            field.store(words, size as u64);
        }
        header::OMNI_PATH.store(words, self.architecture == Architecture::OmniPath);
        words[0].store(MAGIC, Ordering::Release);
    }

    pub fn architecture(&self) -> Architecture {
        self.architecture
    }

    pub fn words(&self) -> usize {
        self.tables.end
    }

    /// The words of the table between two ports: SL-to-VL, or on Omni-Path SC-to-SC.
    #[inline]
    pub(crate) fn lane_words(architecture: Architecture) -> usize {
        if architecture == Architecture::OmniPath { opa::MAP_WORDS } else { 1 }
    }

    /// The entries of a multicast forwarding table. Omni-Path's manager expects as many as its
    /// switches have, which is more than the built-in administrator has groups.
    #[inline]
    pub(crate) fn multicast_lids(architecture: Architecture) -> usize {
        if architecture == Architecture::OmniPath { 8192 } else { MULTICAST_LIDS }
    }

    /// The words of a node's lane, multicast and linear tables.
    pub(crate) fn table_words(
        architecture: Architecture,
        is_switch: bool,
        ports: usize,
        lids: usize,
    ) -> [usize; 3] {
        let row = ports * Self::lane_words(architecture);
        match is_switch {
            true => {
                [ports * row, ports.div_ceil(16) * Self::multicast_lids(architecture) / 4, lids / 8]
            }
            false => [row, 0, 0],
        }
    }
}

/// Where a port's words count the data of one service level. It stops at its largest value.
pub(crate) const fn level_data(direction: Direction, sl: u8) -> Bits {
    bits(8 * port::LEVELS.start + 4 * (16 * direction as usize + sl as usize % 16), 0, 32)
}

pub(crate) const FIRST_MLID: u16 = 0xc000;
