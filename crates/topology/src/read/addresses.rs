//! Checks that GUIDs and LIDs are unique, and makes up the GUIDs that a file leaves out.

use std::collections::HashMap;

use super::draft::Draft;
use super::problem::{Cause, Fault};
use crate::{MAX_UNICAST_LID, NodeId, PortId, Topology};

pub(super) fn settle(draft: &mut Draft) -> Result<(), Fault> {
    check_lids(draft)?;
    let mut guids = Guids { owners: stated_guids(draft)?, spare: 0x0200_0000_0000_0000 };
    for (id, (node, record)) in
        (0..).map(NodeId).zip(draft.topology.nodes.iter_mut().zip(&draft.records))
    {
        if node.guid == 0 {
            node.guid = guids.take(record.guid_base, id.port(0));
        }
        if node.system_guid == 0 {
            node.system_guid = node.guid;
        }
        if node.is_switch() {
            let guid = Some(node.ports[0].guid).filter(|&guid| guid != 0).unwrap_or(node.guid);
            node.ports.iter_mut().for_each(|port| port.guid = guid);
            continue;
        }
        node.ports[0].guid = node.guid;
        for (number, port) in (0..=u8::MAX).zip(&mut node.ports).filter(|(_, port)| port.guid == 0)
        {
            port.guid = guids.take(node.guid.wrapping_add(number.into()), id.port(number));
        }
    }
    Ok(())
}

/// The ports that have addresses of their own.
fn end_ports(topology: &Topology) -> impl Iterator<Item = PortId> {
    topology.iter().flat_map(|(id, node)| {
        let numbers = if node.is_switch() { 0..=0 } else { 1..=node.port_count() };
        numbers.map(move |number| id.port(number))
    })
}

fn check_lids(draft: &Draft) -> Result<(), Fault> {
    let mut owners = vec![None; usize::from(MAX_UNICAST_LID) + 1];
    let mut needed = 0;
    for id in end_ports(&draft.topology) {
        let port = draft.topology[id];
        needed += u32::from(id.number == 0 || port.link.is_some()) << port.lmc;
        if needed > u32::from(MAX_UNICAST_LID) {
            return Err(Cause::TooManyNodes.at(draft.origin(id)));
        }
        for lid in (port.lid..port.lid + (1 << port.lmc)).filter(|&lid| lid != 0) {
            if let Some(owner) = owners[usize::from(lid)].replace(id) {
                let (owner, at) = (draft.label(owner), draft.report.locate(draft.origin(owner)));
                return Err(Cause::LidTaken { lid, owner, at }.at(draft.origin(id)));
            }
        }
    }
    Ok(())
}

/// Nodes and ports are numbered apart: a port often has its node's GUID, and may have another's.
fn stated_guids(draft: &Draft) -> Result<HashMap<u64, PortId>, Fault> {
    let topology = &draft.topology;
    let port_guid = |port: PortId| match topology[port].guid {
        0 if port.number == 0 => topology[port.node].guid,
        guid => guid,
    };
    let mut nodes = unique(draft, topology.iter().map(|(id, node)| (node.guid, id.port(0))))?;
    nodes.extend(unique(draft, end_ports(topology).map(|port| (port_guid(port), port)))?);
    Ok(nodes)
}

fn unique(
    draft: &Draft,
    guids: impl Iterator<Item = (u64, PortId)>,
) -> Result<HashMap<u64, PortId>, Fault> {
    let mut owners = HashMap::new();
    for (guid, port) in guids.filter(|&(guid, _)| guid != 0) {
        if let Some(owner) = owners.insert(guid, port) {
            let (owner, at) = (draft.label(owner), draft.report.locate(draft.origin(owner)));
            return Err(Cause::GuidTaken { guid, owner, at }.at(draft.origin(port)));
        }
    }
    Ok(owners)
}

struct Guids {
    owners: HashMap<u64, PortId>,
    /// The last one taken from the locally administered range.
    spare: u64,
}

impl Guids {
    /// `wish` if it is free, and otherwise one that no vendor has.
    fn take(&mut self, wish: u64, owner: PortId) -> u64 {
        let mut guid = wish;
        while guid == 0 || self.owners.contains_key(&guid) {
            self.spare += 1;
            guid = self.spare;
        }
        self.owners.insert(guid, owner);
        guid
    }
}
