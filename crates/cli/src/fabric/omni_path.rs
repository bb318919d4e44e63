//! Makes a topology one that Omni-Path's hardware could have, since its manager accepts no other.

use std::collections::HashMap;

use softverbs_proto::address::opa_port_guid;
use softverbs_proto::attributes::VENDOR_ID;
use softverbs_topology::{Kind, Node, NodeId, Port, Topology};

use super::error::FabricError;

/// The most bytes of a node's description.
const DESCRIPTION_LEN: usize = 64;

pub fn fit(topology: &mut Topology) -> Result<(), FabricError> {
    if let Some(router) = topology.nodes.iter().find(|node| node.kind == Kind::Router) {
        return Err(FabricError::OmniPathRouter(router.description.clone()));
    }
    let hosts: Vec<_> = topology.iter().filter(|it| !it.1.is_switch()).map(|it| it.0).collect();
    hosts.into_iter().for_each(|host| split(topology, host));

    let mut owners = HashMap::new();
    for node in &mut topology.nodes {
        if !node.is_switch() {
            // The manager ignores a host whose GUID has no vendor's prefix, as ibsim's have none.
            node.guid |= if node.guid >> 32 == 0 { u64::from(VENDOR_ID) << 40 } else { 0 };
            node.ports.iter_mut().for_each(|port| port.guid = opa_port_guid(node.guid));
        }
        let guid = node.ports[0].guid;
        if let Some(first) = owners.insert(guid, &node.description) {
            return Err(FabricError::OmniPathGuid(first.clone(), node.description.clone(), guid));
        }
    }
    Ok(())
}

/// An hfi1 has one port, so each cabled port of a host becomes a node. Their descriptions start as
/// the host's did, by which `--host` finds them all.
fn split(topology: &mut Topology, host: NodeId) {
    let whole = topology[host].clone();
    let is_several = whole.links().count() > 1;
    let mut moved = HashMap::new();
    for (index, (number, _)) in whole.links().enumerate() {
        let description = match is_several {
            true => with_device(&whole.description, index),
            false => whole.description.clone(),
        };
        // Adapters of one batch differ in the lowest bits, so these are unlikely to be taken.
        let guid = whole.guid ^ (index as u64) << 22;
        let ports = vec![Port::default(), whole.ports[usize::from(number)]];
        let id = if index == 0 { host } else { topology.add(whole.clone()) };
        topology[id] = Node { guid, description, ports, ..whole.clone() };
        moved.insert(host.port(number), id.port(1));
    }
    for (number, link) in whole.links() {
        let peer = moved.get(&link.peer).copied().unwrap_or(link.peer);
        topology.connect(moved[&host.port(number)], peer, link.width, link.speed);
    }
}

fn with_device(description: &str, index: usize) -> String {
    let (mut start, device) = (description.to_owned(), format!(" hfi1_{index}"));
    while start.len() + device.len() > DESCRIPTION_LEN {
        start.pop();
    }
    start + &device
}

#[cfg(test)]
mod tests {
    use softverbs_topology::{Speed, Width};

    use super::*;

    #[test]
    fn each_cabled_port_becomes_a_node_with_its_cable() {
        let mut topology = Topology::default();
        let [a, b] = [(1, "a", 4), (2, "b", 2)]
            .map(|(guid, name, ports)| topology.add(Node::new(Kind::Ca, guid, name, ports)));
        topology.connect(a.port(1), a.port(4), Width::X4, Speed::Edr);
        topology.connect(a.port(3), b.port(2), Width::X4, Speed::Edr);
        fit(&mut topology).unwrap();
        let name = |id: NodeId| topology[id].description.as_str();
        let cables: Vec<_> =
            topology.cables().map(|(near, link)| [near.node, link.peer.node].map(name)).collect();
        assert_eq!(cables, [["a hfi1_0", "a hfi1_2"], ["b", "a hfi1_1"]]);
        assert!(
            topology.nodes.iter().all(|it| it.port_count() == 1 && it.ports[1].guid == it.guid)
        );
    }

    #[test]
    fn hosts_that_would_share_a_port_guid_are_refused() {
        let mut topology = Topology::default();
        for guid in [1 << 40, 1 << 40 | 1 << 30] {
            topology.add(Node::new(Kind::Ca, guid, "host", 1));
        }
        assert!(matches!(fit(&mut topology), Err(FabricError::OmniPathGuid(..))));
    }
}
