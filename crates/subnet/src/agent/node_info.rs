//! NodeDescription, NodeInfo and SMInfo.

use crate::bits::{bits, load_bytes};
use crate::layout::node;
use crate::state::{Node, Port, Subnet};

pub(crate) fn write_description(node: Node<'_>, data: &mut [u8]) {
    load_bytes(data, &node.words[node::DESCRIPTION], 0);
}

/// NodeInfo (IBA 14.2.5.3), as it reads through this port.
pub(crate) fn write_node_info(port: Port<'_>, data: &mut [u8]) {
    let node = port.node();
    data[..4].copy_from_slice(&[1, 1, node.kind() as u8, node.port_count()]);
    bits(4, 0, 64).set(data, node.system_guid());
    bits(12, 0, 64).set(data, node.guid());
    bits(20, 0, 64).set(data, port.guid());
    bits(28, 0, 16).set(data, port.pkey_table_len());
    bits(30, 0, 16).set(data, node::DEVICE.load(node.words));
    data[36] = port.number();
    bits(37, 0, 24).set(data, node::VENDOR.load(node.words));
}

/// SMInfo (IBA 14.2.5.13), as a master of the lowest priority that is never idle.
pub(crate) fn write_manager_info(subnet: Subnet<'_>, data: &mut [u8], now: u32) {
    const MASTER: u8 = 3;
    bits(0, 0, 64).set(data, subnet.built_in_manager().map_or(0, Port::guid));
    bits(16, 0, 32).set(data, now);
    data[20] = MASTER;
}
