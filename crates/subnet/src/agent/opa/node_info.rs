//! Omni-Path's NodeInfo and SMInfo.

use super::attribute::Attribute;
use crate::bits::bits;
use crate::mad::{Status, opa};
use crate::state::{Port, Subnet};

/// As it reads through this port.
pub(super) fn write_node_info(port: Port<'_>, attribute: &mut Attribute<'_>) -> Result<(), Status> {
    let (node, (data, _)) = (port.node(), attribute.single(44)?);
    let (vendor, device) = node.ids();
    let start = [opa::BASE_VERSION, opa::CLASS_VERSION, node.kind() as u8, node.port_count()];
    data[..4].copy_from_slice(&start);
    bits(8, 0, 64).set(data, node.system_guid());
    bits(16, 0, 64).set(data, node.guid());
    bits(24, 0, 64).set(data, port.end().guid());
    bits(32, 0, 16).set(data, port.pkey_table_len());
    bits(34, 0, 16).set(data, device);
    data[40] = port.number();
    bits(41, 0, 24).set(data, vendor);
    Ok(())
}

/// It begins as InfiniBand's does, but has the manager's state further on.
pub(super) fn write_manager_info(
    subnet: Subnet<'_>,
    attribute: &mut Attribute<'_>,
    now: u32,
) -> Result<(), Status> {
    let (data, _) = attribute.single(26)?;
    crate::agent::node_info::write_manager_info(subnet, data, now);
    data.swap(20, 25);
    Ok(())
}
