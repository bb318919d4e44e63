//! From a topology to a subnet that has just been switched on.

use std::sync::atomic::AtomicU64;

use softverbs_proto::adapter::Adapter;
use softverbs_proto::address::{Architecture, LinkLayer};
use softverbs_proto::attributes::{SWITCH_LID, VENDOR_ID};
use softverbs_proto::limits::{MAX_ADAPTERS, PORT};
use softverbs_timing::Cable;
use softverbs_topology::{self as topology, Kind, MAX_UNICAST_LID, Speed, Topology, Width};

use crate::agent::opa;
use crate::agent::port_info::reset_info;
use crate::bits::bits;
use crate::cable;
use crate::groups::create_broadcast_group;
use crate::layout::{Shape, end, header, node, port, port_info, switch_info};
use crate::link::lay_cable;
use crate::manager::settle;
use crate::state::{Changes, Node, Port, Subnet};

const MAX_BYTES: usize = 1 << 30;
/// Forwarding tables have room for every LID while together they take no more than this.
const ROOMY_TABLES: usize = 8 << 20;
const PKEYS: u8 = 32;
const OPA_PKEYS: u8 = 16;
/// The vendor's and the device's ids of Intel's Omni-Path switch.
const OPA_SWITCH: (u32, u16) = (0x1175, 0x2718);

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum TooLarge {
    #[error("it has {0} switches and ports of other nodes; a subnet has from 1 to 49151")]
    Ends(usize),
    #[error("its ports and forwarding tables would take {0} MiB; the limit is 1024 MiB")]
    Tables(usize),
}

/// A subnet that is yet to be written to its words.
pub struct Plan {
    topology: Topology,
    /// In the order of their ids.
    ends: Vec<topology::PortId>,
    shape: Shape,
    has_manager: bool,
    is_one_switch: bool,
    cable: Cable,
}

impl Plan {
    /// Without a manager, the ports wait in the Init state for one.
    pub fn new(
        topology: Topology,
        has_manager: bool,
        architecture: Architecture,
    ) -> Result<Self, TooLarge> {
        let mut ends = Vec::new();
        for (id, node) in topology.iter() {
            let cabled = node.links().map(|(number, _)| number).filter(|_| !node.is_switch());
            let before = ends.len();
            ends.extend(cabled.map(|number| id.port(number)));
            if ends.len() == before && (node.is_switch() || node.port_count() > 0) {
                ends.push(id.port(u8::from(!node.is_switch())));
            }
        }
        if !(1..=MAX_UNICAST_LID.into()).contains(&ends.len()) {
            return Err(TooLarge::Ends(ends.len()));
        }
        ends.sort_by_key(|end| {
            (topology[end.node].kind != Kind::Ca, topology[end.node].is_switch())
        });

        let nodes = &topology.nodes;
        let given =
            ends.iter().map(|&end| (usize::from(topology[end].lid), 1 << topology[end].lmc));
        let (top, count) =
            given.fold((0, 0), |(top, count), (lid, len)| (top.max(lid + len), count + len));
        let switches = nodes.iter().filter(|node| node.is_switch()).count();
        // Twice the need, so that a manager can give each port two.
        let lids = top.max(2 * count + 2).max(ROOMY_TABLES / switches.max(1)).next_multiple_of(64);
        // Omni-Path's manager quarantines a switch that lacks room for any LID.
        let every_lid = usize::from(MAX_UNICAST_LID) + 1;
        let lids =
            if architecture == Architecture::OmniPath { every_lid } else { lids.min(every_lid) };
        let ports = nodes.iter().map(|node| node.ports.len()).sum();
        let tables = nodes.iter().map(|node| table_words(architecture, node, lids)).sum();
        let shape = Shape::new([nodes.len(), ports, ends.len(), lids, tables], architecture);
        if shape.words() * 8 > MAX_BYTES {
            return Err(TooLarge::Tables((shape.words() * 8) >> 20));
        }
        Ok(Self {
            topology,
            ends,
            shape,
            has_manager,
            is_one_switch: false,
            cable: Cable::default(),
        })
    }

    /// The same with this rate and delay on every link.
    #[must_use]
    pub fn with_cables(self, cable: Cable) -> Self {
        Self { cable, ..self }
    }

    /// A switch with a port for each adapter that a host can have. They are absent until
    /// [`crate::link::install`] brings them in.
    pub fn one_switch(architecture: Architecture) -> Result<Self, TooLarge> {
        let describe = |kind, index, description: &str, ports| {
            let guid = Adapter::one_switch_guid(architecture, index);
            let mut node = topology::Node::new(kind, guid, description, ports);
            node.ports.iter_mut().for_each(|port| port.guid = guid);
            topology::Node { vendor_id: VENDOR_ID, device_id: kind as u16, ..node }
        };
        let mut topology = Topology::default();
        let switch =
            topology.add(describe(Kind::Switch, MAX_ADAPTERS, "softverbs switch", MAX_ADAPTERS));
        topology[switch.port(0)].lid = SWITCH_LID.0;
        for index in 0..MAX_ADAPTERS {
            let adapter = Adapter::new(index, LinkLayer::InfiniBand);
            let port =
                topology.add(describe(Kind::Ca, index, &adapter.description(), 1)).port(PORT);
            topology[port].lid = adapter.lid().0;
            topology.connect(port, switch.port(index + 1), Width::X4, Speed::Edr);
        }
        Ok(Self { is_one_switch: true, ..Self::new(topology, true, architecture)? })
    }

    pub fn words(&self) -> usize {
        self.shape.words()
    }

    /// `words` are as many as [`Self::words`] says, and all zero.
    pub fn write(&self, words: &[AtomicU64]) {
        self.shape.write(words);
        let subnet = Subnet::new(words, &self.shape);
        let pkeys = if self.is_one_switch { 1 } else { PKEYS };
        header::PKEYS.store(words, if subnet.is_omni_path() { OPA_PKEYS } else { pkeys });
        header::ONE_SWITCH.store(words, self.is_one_switch);
        header::HAS_MANAGER.store(words, self.has_manager);
        // In a switch, where pulling one host's cable does not cut everyone else off from it.
        let manager = self.ends.iter().position(|end| end.number == 0);
        header::MANAGER.store(words, manager.unwrap_or(0) as u64);

        let (mut ports, mut tables) = (0, 0);
        for (node, described) in subnet.nodes().zip(&self.topology.nodes) {
            node::FIRST_PORT.store(node.words, ports as u64);
            node::TABLES.store(node.words, tables as u64);
            ports += described.ports.len();
            tables += table_words(self.shape.architecture, described, self.shape.lids);
            write_node(node, described);
        }
        let find = |id: topology::PortId| subnet.node(id.node.0 as usize).port_unchecked(id.number);
        let mut by_guid: Vec<_> = (0..subnet.end_count()).collect();
        by_guid.sort_by_key(|&id| self.topology[self.ends[usize::from(id)]].guid);
        for ((id, &port), sorted) in (0..).zip(&self.ends).zip(by_guid) {
            port::END.store(find(port).words, id + 1);
            end::PORT.store(subnet.end_words(id), find(port).index());
            end::BY_GUID.store(subnet.end_words(id), sorted);
        }
        for (near, link) in self.topology.cables() {
            let (near, far) = (find(near), find(link.peer));
            port::PEER.store(near.words, far.index() + 1);
            port::PEER.store(far.words, near.index() + 1);
            lay_cable(near, self.is_one_switch);
            cable::set(near, self.cable, &mut Changes::default());
        }
        create_broadcast_group(subnet);
        subnet.want_sweep();
        settle(subnet, &mut Changes::default());
    }
}

fn table_words(architecture: Architecture, node: &topology::Node, lids: usize) -> usize {
    Shape::table_words(architecture, node.is_switch(), node.ports.len(), lids).iter().sum()
}

fn write_node(node: Node<'_>, described: &topology::Node) {
    let words = node.words;
    node::GUID.store(words, described.guid);
    node::SYSTEM_GUID.store(words, described.system_guid);
    node::KIND.store(words, described.kind as u8);
    node::PORT_COUNT.store(words, described.port_count());
    let is_omni_path = node.subnet.is_omni_path();
    let (vendor, device) = match is_omni_path && described.is_switch() {
        true => OPA_SWITCH,
        false => (described.vendor_id, described.device_id),
    };
    node.set_identity(vendor, device, &described.description);
    switch_info::ENHANCED_PORT_0.store(node.switch_info(), described.enhanced_port0);

    let fastest = described.links().map(|(_, link)| link.speed).max().unwrap_or_default();
    for (number, given) in (0..=u8::MAX).zip(&described.ports) {
        let port = node.port_unchecked(number);
        let (width, speed) = given.link.map_or((Width::X4, fastest), |it| (it.width, it.speed));
        // Omni-Path has up to four lanes, each of 25 Gb/s as on EDR.
        let (width, speed) =
            if is_omni_path { (width.min(Width::X4), Speed::Edr) } else { (width, speed) };
        port::NODE.store(port.words, node.index);
        port::NUMBER.store(port.words, number);
        port::WIDTH.store(port.words, width as u8);
        port::SPEED.store(port.words, speed as u8);
        write_port(port, given);
    }
}

fn write_port(port: Port<'_>, given: &topology::Port) {
    port::GUID.store(port.words, given.guid);
    for (index, pkey) in port.subnet.architecture().initial_pkeys().iter().enumerate() {
        bits(2 * index, 0, 16).store(&port.words[port::PKEYS], pkey.0);
    }
    port_info::LID.store(port.info(), given.lid);
    port_info::LMC.store(port.info(), given.lmc);
    reset_info(port);
    if port.subnet.is_omni_path() {
        opa::port_info::reset_info(port);
    }
}
