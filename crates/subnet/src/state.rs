//! Where everything is among the words, and views of a node and a port.
//!
//! Other processes write the words, so an index that is read from them is clamped before use.
//! Any change to this layout needs a new `LAYOUT_VERSION` in `softverbs_os::fabric`.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};

use softverbs_proto::ids::{Lid, Pkey};
use softverbs_topology::Kind;

use crate::agent::port_info;
use crate::bits::{Bits, bits, load_bytes};
use crate::counters::Counter;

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
    /// The end port at which the built-in manager answers.
    pub const MANAGER: Bits = bits(26, 0, 16);
    /// Counts of changes that call for a sweep, and of those that have had one.
    pub const WANTED: usize = 4;
    pub const SWEPT: usize = 5;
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
    pub const WORDS: usize = LEVELS.end;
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
/// Service level n travels on lane n modulo 8.
pub(crate) const DEFAULT_LANES: u64 = 0x0123_4567_0123_4567;
/// No port, for eight LIDs.
pub(crate) const NO_ROUTES: u64 = u64::MAX;

/// The sizes of a subnet's parts, which never change.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Shape {
    nodes: Range<usize>,
    ports: Range<usize>,
    ends: Range<usize>,
    pub(crate) groups: Range<usize>,
    pub(crate) members: Range<usize>,
    pub(crate) services: Range<usize>,
    tables: Range<usize>,
    /// The entries of a linear forwarding table: a multiple of 64.
    pub(crate) lids: usize,
}

impl Shape {
    pub(crate) fn new(nodes: usize, ports: usize, ends: usize, lids: usize, tables: usize) -> Self {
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
            tables: take(tables),
            lids,
        }
    }

    /// `None` unless the words hold a whole subnet.
    pub fn of(words: &[AtomicU64]) -> Option<Self> {
        let head =
            words.get(..header::WORDS).filter(|it| it[0].load(Ordering::Acquire) == MAGIC)?;
        let [nodes, ports, ends, lids, tables] = Self::SIZES.map(|field| field.load(head) as usize);
        let shape = Self::new(nodes, ports, ends, lids, tables);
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
        words[0].store(MAGIC, Ordering::Release);
    }

    pub fn words(&self) -> usize {
        self.tables.end
    }

    /// The words of a node's lane, multicast and linear tables.
    pub(crate) fn table_words(is_switch: bool, ports: usize, lids: usize) -> [usize; 3] {
        match is_switch {
            true => [ports * ports, ports.div_ceil(16) * MULTICAST_LIDS / 4, lids / 8],
            false => [ports, 0, 0],
        }
    }
}

/// What a call has done that others must hear of. [`Subnet::settle`] publishes it.
#[derive(Debug, Default)]
pub struct Changes {
    /// Traffic may go another way now, or not at all.
    pub paths: bool,
    /// Watched end ports that look different to their hosts.
    pub ports: Vec<u16>,
    /// End ports that have a trap to send.
    pub traps: Vec<u16>,
}

impl Changes {
    pub(crate) fn note(&mut self, port: Port<'_>) {
        self.paths = true;
        self.ports.extend(port.id().filter(|_| port::WATCHED.is_set(port.words)));
    }
}

#[derive(Clone, Copy)]
pub struct Subnet<'a> {
    pub(crate) words: &'a [AtomicU64],
    pub(crate) shape: &'a Shape,
    /// The end ports whose links are down in this view, whatever the words say.
    pub(crate) outages: &'a [u16],
}

impl<'a> Subnet<'a> {
    /// `shape` is what [`Shape::of`] found in the words.
    #[inline]
    pub fn new(words: &'a [AtomicU64], shape: &'a Shape) -> Self {
        Self { words, shape, outages: &[] }
    }

    /// A view in which the links of these end ports are down. A fault rule holds only for the
    /// processes that it names, and may end with a `kill -9`, so it never changes the words.
    #[must_use]
    pub fn with_outages(self, outages: &'a [u16]) -> Self {
        Self { outages, ..self }
    }

    /// Differs after anything that can change a path.
    #[inline]
    pub fn epoch(self) -> &'a AtomicU64 {
        &self.words[header::EPOCH]
    }

    /// Whether this is the fabric that nobody created from a topology.
    pub fn is_one_switch(self) -> bool {
        header::ONE_SWITCH.is_set(self.words)
    }

    pub(crate) fn part(self, range: &Range<usize>) -> &'a [AtomicU64] {
        &self.words[range.clone()]
    }

    #[inline]
    fn record<const N: usize>(self, part: &Range<usize>, at: usize) -> (u32, &'a [AtomicU64; N]) {
        let records = self.part(part).as_chunks().0;
        let at = at.min(records.len() - 1);
        (at as u32, &records[at])
    }

    #[inline]
    pub(crate) fn node(self, index: usize) -> Node<'a> {
        let (index, words) = self.record(&self.shape.nodes, index);
        Node { subnet: self, index, words }
    }

    /// In the order of the topology.
    pub fn nodes(self) -> impl Iterator<Item = Node<'a>> {
        (0..self.shape.nodes.len() / node::WORDS).map(move |index| self.node(index))
    }

    /// By [`Port::index`].
    #[inline]
    pub fn port(self, index: u32) -> Port<'a> {
        let (index, words) = self.record(&self.shape.ports, index as usize);
        Port { subnet: self, index, words }
    }

    pub(crate) fn end_words(self, id: u16) -> &'a [AtomicU64; 1] {
        self.record(&self.shape.ends, id.into()).1
    }

    /// By [`Port::id`].
    #[inline]
    pub fn end(self, id: u16) -> Port<'a> {
        self.port(end::PORT.load(self.end_words(id)) as u32)
    }

    pub fn end_count(self) -> u16 {
        self.shape.ends.len() as u16
    }

    /// The ports that have addresses: those of hosts first, then of routers and switches.
    pub fn ends(self) -> impl Iterator<Item = Port<'a>> + Clone {
        (0..self.end_count()).map(move |id| self.end(id))
    }
}

#[derive(Clone, Copy)]
pub struct Node<'a> {
    pub(crate) subnet: Subnet<'a>,
    pub(crate) index: u32,
    pub(crate) words: &'a [AtomicU64; node::WORDS],
}

impl<'a> Node<'a> {
    pub fn kind(self) -> Kind {
        match node::KIND.load(self.words) {
            2 => Kind::Switch,
            3 => Kind::Router,
            _ => Kind::Ca,
        }
    }

    #[inline]
    pub fn is_switch(self) -> bool {
        self.kind() == Kind::Switch
    }

    pub fn guid(self) -> u64 {
        node::GUID.load(self.words)
    }

    pub fn description(self) -> String {
        let mut bytes = [0; 64];
        load_bytes(&mut bytes, &self.words[node::DESCRIPTION], 0);
        String::from_utf8_lossy(bytes.split(|&byte| byte == 0).next().unwrap_or_default()).into()
    }

    /// Port 0 is not counted.
    #[inline]
    pub fn port_count(self) -> u8 {
        node::PORT_COUNT.load(self.words) as u8
    }

    /// Only a switch has a port 0.
    #[inline]
    pub fn port(self, number: u8) -> Option<Port<'a>> {
        (number <= self.port_count() && (number > 0 || self.is_switch()))
            .then(|| self.port_unchecked(number))
    }

    #[inline]
    pub(crate) fn port_unchecked(self, number: u8) -> Port<'a> {
        self.subnet.port((node::FIRST_PORT.load(self.words) as u32).wrapping_add(number.into()))
    }

    pub fn ports(self) -> impl Iterator<Item = Port<'a>> {
        (0..=self.port_count()).filter_map(move |number| self.port(number))
    }

    #[inline]
    fn table(self, which: usize) -> &'a [AtomicU64] {
        let ports = usize::from(self.port_count()) + 1;
        let sizes = Shape::table_words(self.is_switch(), ports, self.subnet.shape.lids);
        let start = node::TABLES.load(self.words) as usize + sizes[..which].iter().sum::<usize>();
        let tables = self.subnet.part(&self.subnet.shape.tables);
        tables.get(start..start + sizes[which]).unwrap_or_default()
    }

    /// The SL-to-VL table between two ports, flipped by [`DEFAULT_LANES`].
    #[inline]
    pub(crate) fn lanes(self, input: u8, output: u8) -> &'a [AtomicU64] {
        let row = if self.is_switch() { usize::from(input) } else { 0 };
        let at = row * (usize::from(self.port_count()) + 1) + usize::from(output);
        self.table(0).get(at..=at).unwrap_or_default()
    }

    /// For each 16 ports, a mask for each multicast LID.
    pub(crate) fn multicast_table(self) -> &'a [AtomicU64] {
        self.table(1)
    }

    /// A port for each LID, flipped by [`NO_ROUTES`].
    #[inline]
    pub(crate) fn linear_table(self) -> &'a [AtomicU64] {
        self.table(2)
    }

    #[inline]
    pub(crate) fn switch_info(self) -> &'a [AtomicU64] {
        &self.words[node::SWITCH_INFO]
    }
}

#[derive(Clone, Copy)]
pub struct Port<'a> {
    pub(crate) subnet: Subnet<'a>,
    index: u32,
    pub(crate) words: &'a [AtomicU64; port::WORDS],
}

impl PartialEq for Port<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.index == other.index
    }
}

impl<'a> Port<'a> {
    /// Its place among all ports of the subnet.
    #[inline]
    pub fn index(self) -> u32 {
        self.index
    }

    /// Its place among the end ports, if it is one.
    #[inline]
    pub fn id(self) -> Option<u16> {
        (port::END.load(self.words) as u16).checked_sub(1)
    }

    #[inline]
    pub fn node(self) -> Node<'a> {
        self.subnet.node(port::NODE.load(self.words) as usize)
    }

    #[inline]
    pub fn number(self) -> u8 {
        port::NUMBER.load(self.words) as u8
    }

    pub fn guid(self) -> u64 {
        port::GUID.load(self.words)
    }

    /// The other end of its cable, whether or not that is plugged in.
    #[inline]
    pub fn peer(self) -> Option<Self> {
        Some(self.subnet.port((port::PEER.load(self.words) as u32).checked_sub(1)?))
    }

    /// The port whose addresses this one goes by: port 0 on a switch, and otherwise itself.
    #[inline]
    pub fn end(self) -> Self {
        self.node().port(0).unwrap_or(self)
    }

    /// PortInfo, as far as it can be set.
    #[inline]
    pub(crate) fn info(self) -> &'a [AtomicU64] {
        &self.words[port::INFO]
    }

    #[inline]
    pub fn lid(self) -> Lid {
        Lid(port_info::LID.load(self.info()) as u16)
    }

    #[inline]
    pub fn lmc(self) -> u8 {
        port_info::LMC.load(self.info()) as u8
    }

    /// Empty until it has been given one.
    #[inline]
    pub(crate) fn lids(self) -> Range<usize> {
        let base = usize::from(self.lid().0) >> self.lmc() << self.lmc();
        if base == 0 { 0..0 } else { base..base + (1 << self.lmc()) }
    }

    #[inline]
    pub fn has_lid(self, lid: Lid) -> bool {
        self.lids().contains(&lid.0.into())
    }

    pub fn pkey_table_len(self) -> u16 {
        (header::PKEYS.load(self.subnet.words) as u16).min(4 * port::PKEYS.len() as u16)
    }

    /// Zero beyond the table's end.
    pub fn pkey(self, index: u16) -> Pkey {
        let entry = || bits(2 * usize::from(index), 0, 16).load(&self.words[port::PKEYS]) as u16;
        Pkey(if index < self.pkey_table_len() { entry() } else { 0 })
    }

    pub fn pkeys(self) -> impl Iterator<Item = Pkey> {
        (0..self.pkey_table_len()).map(move |index| self.pkey(index))
    }

    /// Lets [`Self::had_outage`] tell which ports are worth asking about.
    pub fn note_outage(self) {
        port::HAD_OUTAGE.store(self.words, true);
    }

    pub fn had_outage(self) -> bool {
        port::HAD_OUTAGE.is_set(self.words)
    }

    /// From now on, changes to it are listed in [`Changes::ports`].
    pub fn watch(self) {
        port::WATCHED.store(self.words, true);
    }
}
