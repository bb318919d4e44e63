//! Groups the nodes that share an enclosure, which their system image GUID tells.

use std::collections::HashMap;

use softverbs_ibmad::field::subnet::NODE_INFO;

use crate::{Fabric, Node};

const TOPSPIN: u32 = 0x05ad;
const SILVERSTORM: u32 = 0x066a;
const XSIGO: u64 = 0x1397;

pub struct Chassis {
    pub guid: u64,
    /// From 1.
    pub number: u8,
    /// Indices into the fabric's nodes, the last discovered first.
    pub nodes: Vec<usize>,
}

/// Every enclosure with more than one node, as far as their eight-bit numbers go.
pub fn group(fabric: &Fabric) -> Vec<Chassis> {
    let mut by_guid = HashMap::new();
    let mut all = Vec::new();
    for (index, node) in fabric.nodes.iter().enumerate().rev() {
        let guid = enclosure(node);
        let slot = *by_guid.entry(guid).or_insert(all.len());
        if slot == all.len() {
            all.push((guid, Vec::new()));
        }
        all[slot].1.push(index);
    }
    let shared = all.into_iter().filter(|(guid, nodes)| *guid != 0 && nodes.len() > 1);
    (1..=u8::MAX)
        .zip(shared)
        .map(|(number, (guid, nodes))| Chassis { guid, number, nodes })
        .collect()
}

fn enclosure(node: &Node) -> u64 {
    let guid = const { NODE_INFO.field("SystemGuid") }.get64(&node.info);
    match const { NODE_INFO.field("VendorId") }.get(&node.info) {
        // These put the slot in the GUID.
        TOPSPIN | SILVERSTORM => guid & !0xff00_0000,
        _ => guid,
    }
}

/// The kind of device that a GUID of Xsigo's stands for: 2 is a host adapter and 3 a target.
pub fn xsigo_kind(guid: u64) -> Option<u8> {
    (guid >> 40 == XSIGO).then_some((guid >> 32) as u8)
}
