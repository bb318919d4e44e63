//! The subnet, driven by MADs as programs drive it.

mod administration;
mod agents;
mod cables;
mod opa_agents;
mod opa_noise;
mod opa_performance;
mod routing;
mod subscriptions;

use std::sync::atomic::AtomicU64;

use softverbs_proto::address::Architecture;
use softverbs_proto::ids::{Lid, Pkey};
use softverbs_subnet::mad::{ATTRIBUTE, HEADER_LEN, MAD_LEN, MODIFIER, class, opa};
use softverbs_subnet::{Changes, Packet, Plan, Port, Shape, Subnet, find_node, manager, transit};
use softverbs_topology::{Kind, Node, NodeId, Speed, Topology, Width};

struct Rig {
    words: Vec<AtomicU64>,
    shape: Shape,
}

impl Rig {
    fn new(plan: &Plan) -> Self {
        let words: Vec<_> = (0..plan.words()).map(|_| AtomicU64::new(0)).collect();
        plan.write(&words);
        Self { shape: Shape::of(&words).unwrap(), words }
    }

    fn tree(has_manager: bool) -> Self {
        Self::tree_of(Architecture::InfiniBand, has_manager)
    }

    fn opa_tree() -> Self {
        Self::tree_of(Architecture::OmniPath, true)
    }

    /// Three tiers of 4-port switches, whose ports 1 and 2 face down, over hosts with LIDs 1 to 16.
    fn tree_of(architecture: Architecture, has_manager: bool) -> Self {
        let mut topology = Topology::default();
        let mut tier = |kind, name: &str, count, ports| -> Vec<NodeId> {
            let add = |at| {
                let guid = 16 * (1 + topology.nodes.len() as u64);
                topology.add(Node::new(kind, guid, format!("{name}{at}"), ports))
            };
            (0..count).map(add).collect()
        };
        let hosts = tier(Kind::Ca, "host", 16, 1);
        let [leaves, spines, cores] = [("leaf", 8), ("spine", 8), ("core", 4)]
            .map(|(name, n)| tier(Kind::Switch, name, n, 4));
        let mut cable = |low: NodeId, up: usize, high: NodeId, down: usize| {
            topology.connect(low.port(up as u8), high.port(down as u8), Width::X4, Speed::Hdr);
        };
        for (at, host) in hosts.into_iter().enumerate() {
            let (switch, side) = (at / 2, at % 2);
            cable(host, 1, leaves[switch], 1 + side);
            cable(leaves[switch], 3 + side, spines[switch / 2 * 2 + side], 1 + switch % 2);
            cable(spines[switch], 3 + side, cores[switch % 2 * 2 + side], 1 + switch / 2);
        }
        Self::new(&Plan::new(topology, has_manager, architecture).unwrap())
    }

    fn subnet(&self) -> Subnet<'_> {
        Subnet::new(&self.words, &self.shape)
    }

    fn port(&self, node: &str, number: u8) -> Port<'_> {
        find_node(self.subnet(), node).unwrap().port(number).unwrap()
    }

    fn change<T>(&self, action: impl FnOnce(&mut Changes) -> T) -> (T, Changes) {
        let mut changes = Changes::default();
        let outcome = action(&mut changes);
        manager::settle(self.subnet(), &mut changes);
        (outcome, changes)
    }

    /// The answer that the first host gets at the time `now`, if any.
    fn ask_at(&self, now: u32, mut packet: Packet) -> Option<Vec<u8>> {
        let host = self.subnet().end(0);
        let (arrival, _) = self.change(|changes| transit::send(host, &mut packet, now, changes));
        arrival.is_ok_and(|port| port == host).then_some(packet.mad)
    }

    fn ask(&self, packet: Packet) -> Vec<u8> {
        self.ask_at(1, packet).unwrap()
    }
}

fn request(lid: Lid, class: u8, method: u8, attribute: u16, modifier: u32) -> Packet {
    let mut mad = vec![0; MAD_LEN];
    mad[..4].copy_from_slice(&[
        1,
        class,
        if class == class::ADMINISTRATION { 2 } else { 1 },
        method,
    ]);
    ATTRIBUTE.set(&mut mad, attribute);
    MODIFIER.set(&mut mad, modifier);
    Packet { lid, path_bits: 0, sl: 0, pkey: Pkey::DEFAULT, mad }
}

/// Only the header of one.
fn opa_request(lid: Lid, class: u8, method: u8, attribute: u16, modifier: u32) -> Packet {
    let mut packet = request(lid, class, method, attribute, modifier);
    packet.mad.truncate(HEADER_LEN);
    (packet.mad[0], packet.mad[2]) = (opa::BASE_VERSION, opa::CLASS_VERSION);
    packet
}
