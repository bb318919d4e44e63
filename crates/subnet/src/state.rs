//! Views of the subnet, a node and a port.
//!
//! Other processes write the words, so an index that is read from them is clamped before use.

use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use softverbs_proto::adapter::EndPort;
use softverbs_proto::address::{Architecture, LinkLayer, Mtu};
use softverbs_proto::attributes::{DATA_LANES, PORT_CAPABILITIES, PORT_CAPABILITIES_2, PortAttr};
use softverbs_proto::ids::{Gid, Lid, Pkey};
use softverbs_topology::{Kind, Speed, Width};

use crate::bits::{Bits, bits, load_bytes, store_bytes};
use crate::counters::Counter;
use crate::layout::link::{
    ABSENT, DISABLED, FAILURES, PULLED, PhysicalState, PortState, SPEED, STATE, WIDTH, decode,
};
use crate::layout::opa::{self, Map, MapKind};
use crate::layout::opa_counters::OpaCounters;
use crate::layout::port_info::{self, PKEY_VIOLATIONS};
use crate::layout::trap::{Notice, OFFENDER_LID, OFFENDER_PKEY, Trap};
use crate::layout::{FIRST_MLID, Shape, end, header, node, port, switch_info};

/// The changes that others must be told of. [`crate::manager::settle`] publishes it.
#[derive(Debug, Default)]
pub struct Changes {
    /// Traffic may go another way now, or not at all.
    pub paths: bool,
    /// Watched end ports that look different to their hosts.
    pub ports: Vec<u16>,
    /// End ports that have a trap to send.
    pub traps: Vec<u16>,
    /// For [`crate::reports`].
    pub(crate) notices: Vec<Notice>,
}

impl Changes {
    pub(crate) fn announce(&mut self, subnet: Subnet<'_>, notice: Notice) {
        self.notices.extend(subnet.has_had_subscribers().then_some(notice));
    }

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

    #[inline]
    pub fn architecture(self) -> Architecture {
        self.shape.architecture
    }

    #[inline]
    pub fn is_omni_path(self) -> bool {
        self.architecture() == Architecture::OmniPath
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

    pub(crate) fn claim_slots(self) -> &'a [AtomicU64] {
        &self.words[header::CLAIMS]
    }

    /// The end ports on which programs have said that they are subnet managers.
    pub fn claims(self) -> impl Iterator<Item = Port<'a>> {
        let ids = self.claim_slots().iter().filter_map(|slot| slot.load(SeqCst).checked_sub(1));
        ids.map(move |id| self.end(id as u16))
    }

    /// The port of the built-in manager. There is none while a program's manager runs.
    pub fn built_in_manager(self) -> Option<Port<'a>> {
        (header::HAS_MANAGER.is_set(self.words) && self.claims().next().is_none())
            .then(|| self.end(header::MANAGER.load(self.words) as u16))
    }

    pub(crate) fn reports(self) -> &'a AtomicU64 {
        &self.words[header::REPORTS]
    }

    pub(crate) fn has_had_subscribers(self) -> bool {
        self.reports().load(Relaxed) != 0
    }

    pub(crate) fn want_sweep(self) {
        self.words[header::WANTED].fetch_add(1, SeqCst);
    }

    pub fn end_with_guid(self, guid: u64) -> Option<Port<'a>> {
        let sorted = |rank| self.end(end::BY_GUID.load(self.end_words(rank)) as u16);
        let mut ranks = 0..self.end_count();
        while !ranks.is_empty() {
            let middle = ranks.start + (ranks.end - ranks.start) / 2;
            match sorted(middle).guid().cmp(&guid) {
                std::cmp::Ordering::Less => ranks.start = middle + 1,
                std::cmp::Ordering::Equal => return Some(sorted(middle)),
                std::cmp::Ordering::Greater => ranks.end = middle,
            }
        }
        None
    }

    /// A port also answers to its GUID under the link-local prefix.
    pub fn end_with_gid(self, gid: Gid) -> Option<Port<'a>> {
        let guid = u128::from_be_bytes(gid.0) as u64;
        self.end_with_guid(guid).filter(|port| gid == port.gid() || gid == Gid::link_local(guid))
    }

    pub fn end_with_lid(self, lid: Lid) -> Option<Port<'a>> {
        self.ends().find(|port| port.has_lid(lid) && port.is_installed())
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

    /// Those of its vendor and of its device.
    pub(crate) fn ids(self) -> (u32, u16) {
        (node::VENDOR.load(self.words) as u32, node::DEVICE.load(self.words) as u16)
    }

    pub(crate) fn set_identity(self, vendor: u32, device: u16, description: &str) {
        node::VENDOR.store(self.words, vendor);
        node::DEVICE.store(self.words, device);
        let mut bytes = [0; 64];
        bytes.iter_mut().zip(description.bytes()).for_each(|(to, byte)| *to = byte);
        store_bytes(&self.words[node::DESCRIPTION], &bytes, 0);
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
        let Shape { architecture, lids, .. } = *self.subnet.shape;
        let sizes = Shape::table_words(architecture, self.is_switch(), ports, lids);
        let start = node::TABLES.load(self.words) as usize + sizes[..which].iter().sum::<usize>();
        let tables = self.subnet.part(&self.subnet.shape.tables);
        tables.get(start..start + sizes[which]).unwrap_or_default()
    }

    /// The SL-to-VL table between two ports, flipped by [`DEFAULT_LANES`]. On Omni-Path, the words
    /// of their SC-to-SC table.
    #[inline]
    pub(crate) fn lanes(self, input: u8, output: u8) -> &'a [AtomicU64] {
        let row = if self.is_switch() { usize::from(input) } else { 0 };
        let at = row * (usize::from(self.port_count()) + 1) + usize::from(output);
        let len = Shape::lane_words(self.subnet.architecture());
        self.table(0).get(at * len..(at + 1) * len).unwrap_or_default()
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

    pub fn system_guid(self) -> u64 {
        node::SYSTEM_GUID.load(self.words)
    }

    /// Where its table has the mask that covers a port, for the group at this place.
    pub(crate) fn group_mask(self, group: usize, port: u8) -> Option<Bits> {
        let groups = Shape::multicast_lids(self.subnet.architecture());
        let at = 2 * (usize::from(port / 16) * groups + group);
        (group < groups && at / 8 < self.multicast_table().len()).then(|| bits(at, 0, 16))
    }

    /// The external port that the linear forwarding table names.
    #[inline]
    pub(crate) fn forward(self, Lid(lid): Lid) -> Option<Port<'a>> {
        let (table, at) = (self.linear_table(), usize::from(lid));
        let known =
            at / 8 < table.len() && u64::from(lid) <= switch_info::TOP.load(self.switch_info());
        let number = known.then(|| !bits(at, 0, 8).load(table) as u8);
        self.port(number.filter(|&number| number != 0)?)
    }

    pub(crate) fn group_ports(self, Lid(mlid): Lid) -> impl Iterator<Item = Port<'a>> {
        let group = usize::from(mlid.wrapping_sub(FIRST_MLID));
        self.ports().filter(move |port| {
            let mask = self.group_mask(group, port.number());
            mask.is_some_and(|it| it.load(self.multicast_table()) >> (port.number() % 16) & 1 != 0)
        })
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

    /// What it stores for Omni-Path. Empty on InfiniBand.
    #[inline]
    pub(crate) fn opa_words(self) -> &'a [AtomicU64] {
        let all = self.subnet.part(&self.subnet.shape.opa_ports);
        all.chunks_exact(opa::port::WORDS).nth(self.index as usize).unwrap_or_default()
    }

    #[inline]
    pub(crate) fn opa_map(self, kind: MapKind) -> Map<'a> {
        Map::of(self.opa_words(), kind)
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
        self.opa_counters().note_reset(counter, self.counter_word(counter).swap(0, Relaxed));
    }

    #[inline]
    pub(crate) fn opa_counters(self) -> OpaCounters<'a> {
        OpaCounters(self.opa_words().get(opa::port::COUNTERS).unwrap_or_default())
    }

    /// The link's word, and which end of it this is.
    #[inline]
    pub(crate) fn link(self) -> (&'a AtomicU64, usize) {
        match self.peer() {
            Some(peer) if peer.index() < self.index() => (&peer.words[port::LINK], 1),
            _ => (&self.words[port::LINK], 0),
        }
    }

    fn link_field(self, field: Bits) -> u64 {
        field.of(self.link().0.load(Relaxed))
    }

    #[inline]
    pub fn state(self) -> PortState {
        if self.number() == 0 {
            return PortState::Active;
        }
        if !self.subnet.outages.is_empty() && self.has_outage() {
            return PortState::Down;
        }
        let (word, side) = self.link();
        PortState::from_raw(STATE[side].of(word.load(Relaxed)) as u32).unwrap_or(PortState::Down)
    }

    #[cold]
    fn has_outage(self) -> bool {
        let mut ends = [Some(self), self.peer()].into_iter().flatten().filter_map(Self::id);
        ends.any(|id| self.subnet.outages.contains(&id))
    }

    pub fn physical_state(self) -> PhysicalState {
        match self.state() {
            PortState::Down if self.link_field(DISABLED[self.link().1]) != 0 => {
                PhysicalState::Disabled
            }
            PortState::Down if self.lacks_media() => PhysicalState::Offline,
            PortState::Down => PhysicalState::Polling,
            _ => PhysicalState::LinkUp,
        }
    }

    /// Whether it is an Omni-Path port with no cable in it. Those notice that, and do not poll.
    pub(crate) fn lacks_media(self) -> bool {
        let is_pulled =
            || self.link_field(PULLED) != 0 && opa::info::MEDIA_REMOVED.is_set(self.opa_words());
        self.subnet.is_omni_path() && self.number() != 0 && (self.is_vacant() || is_pulled())
    }

    /// Whether it has no cable that the subnet could know of.
    pub fn is_vacant(self) -> bool {
        self.peer().is_none() || self.link_field(ABSENT) != 0
    }

    /// How often the link has gone down. It wraps around, and unlike a counter cannot be reset.
    pub fn failures(self) -> u32 {
        self.link_field(FAILURES) as u32
    }

    /// What the link last trained to.
    pub fn rate(self) -> (Width, Speed) {
        match self.peer() {
            Some(_) => decode(self.link_field(WIDTH), self.link_field(SPEED)),
            None => self.ability(),
        }
    }

    /// The most that it can do, which is what the topology says of its cable.
    pub(crate) fn ability(self) -> (Width, Speed) {
        decode(port::WIDTH.load(self.words), port::SPEED.load(self.words))
    }

    /// The link's nominal rate in Mb/s.
    pub fn megabits(self) -> u32 {
        let (width, speed) = self.rate();
        u32::from(width.lanes()) * speed.megabits()
    }

    pub(crate) fn has_manager(self) -> bool {
        self.subnet.claims().chain(self.subnet.built_in_manager()).any(|port| port == self)
    }

    pub fn gid(self) -> Gid {
        let prefix = port_info::GID_PREFIX.load(self.end().info());
        Gid((u128::from(prefix) << 64 | u128::from(self.guid())).to_be_bytes())
    }

    /// False for an adapter of a one-switch fabric that no program has asked for.
    pub fn is_installed(self) -> bool {
        self.peer().is_none() || !self.is_vacant()
    }

    pub(crate) fn capabilities(self) -> u32 {
        PORT_CAPABILITIES | if self.has_manager() { port_info::IS_SM } else { 0 }
    }

    pub(crate) fn capabilities_2(self) -> u16 {
        const FROM: [(Speed, u16); 3] =
            [(Speed::Hdr, 1 << 5), (Speed::Ndr, 1 << 10), (Speed::Xdr, 3 << 11)];
        // A switch's port 0 speaks for all, and is as fast as the fastest.
        let speeds = FROM.iter().filter(|(speed, _)| *speed <= self.ability().1);
        speeds.fold(PORT_CAPABILITIES_2, |mask, (_, bits)| mask | bits)
    }

    /// How often a manager has asked its clients to register again. It wraps around.
    pub fn reregistrations(self) -> u8 {
        port::REREGISTRATIONS.load(self.words) as u8
    }

    pub fn sm_lid(self) -> Lid {
        Lid(port_info::SM_LID.load(self.info()) as u16)
    }

    pub fn identity(self) -> EndPort {
        EndPort {
            id: self.id().unwrap_or(0),
            guid: self.guid(),
            node_guid: self.node().guid(),
            system_guid: self.node().system_guid(),
            lid: self.lid(),
            pkey_table_len: self.pkey_table_len(),
        }
    }

    /// As the verbs and sysfs show an end port.
    pub fn attr(self) -> PortAttr {
        let (width, speed) = self.rate();
        let attr = PortAttr {
            link: LinkLayer::InfiniBand,
            state: self.state() as u8,
            phys_state: self.physical_state() as u8,
            mtu: Mtu::from_raw(port_info::NEIGHBOUR_MTU.load(self.info()) as u32)
                .unwrap_or(Mtu::MAX),
            lid: self.lid(),
            lmc: self.lmc(),
            sm_lid: self.sm_lid(),
            sm_sl: port_info::SM_SL.load(self.info()) as u8,
            capabilities: self.capabilities(),
            capabilities_2: self.capabilities_2(),
            bad_pkeys: port_info::PKEY_VIOLATIONS.load(self.info()) as u16,
            active_width: width.bit(),
            active_speed: 1 << speed as u8,
            rate: None,
            max_vl_num: DATA_LANES,
            subnet_timeout: port_info::SUBNET_TIMEOUT.load(self.info()) as u8,
            grh_required: false,
        };
        if self.subnet.is_omni_path() { attr.on_omni_path() } else { attr }
    }

    /// Only a program's manager needs to be told: the built-in one sees everything.
    pub(crate) fn raise(self, trap: Trap, changes: &mut Changes) {
        if self.sm_lid() != Lid(0) && self.subnet.claims().next().is_some() {
            let is_new = port::TRAPS.update(self.words, |pending| pending | trap.bit());
            header::TRAPS.store(self.subnet.words, true);
            // A flood of violations is not to become one of traps.
            changes.traps.extend(self.id().filter(|_| is_new || trap == Trap::LinkState));
        } else if let Some(id) = self.id() {
            changes.announce(self.subnet, Notice::Trap { id, trap });
        }
    }

    pub(crate) fn violate_partition(self, source: Lid, pkey: Pkey, changes: &mut Changes) {
        PKEY_VIOLATIONS.add(self.info(), 1);
        let details = OFFENDER_PKEY.with(OFFENDER_LID.with(0, source.0.into()), pkey.0.into());
        self.words[port::OFFENDER].store(details, Relaxed);
        self.raise(Trap::BadPkey, changes);
    }

    /// The entry of its table that admits a packet with this key, and goes into the answer.
    pub fn key_for(self, pkey: Pkey) -> Option<Pkey> {
        self.pkeys().find(|own| own.admits(pkey))
    }
}
