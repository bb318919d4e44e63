//! SwitchInfo (IBA 14.2.5.4).

use super::smp::Data;
use crate::bits::load_bytes;
use crate::layout::MULTICAST_LIDS;
use crate::layout::switch_info::*;
use crate::mad::Status;
use crate::state::{Changes, Node};

pub(crate) fn write_switch_info(node: Node<'_>, data: &mut [u8]) {
    load_bytes(data, node.switch_info(), 0);
    LINEAR_CAP.set(data, node.subnet.shape.lids as u64);
    MULTICAST_CAP.set(data, MULTICAST_LIDS as u64);
    OPTIMISED_LANE_PROGRAMMING.set(data, true);
    PARTITION_CAP.set(data, node.port_unchecked(0).pkey_table_len());
    CAN_ENFORCE.set(data, 0b11u8);
}

pub(crate) fn set_switch_info(
    node: Node<'_>,
    new: &Data,
    changes: &mut Changes,
) -> Result<(), Status> {
    if TOP.get(new) >= node.subnet.shape.lids as u64 {
        return Err(Status::INVALID);
    }
    let info = node.switch_info();
    changes.paths |= TOP.store(info, TOP.get(new));
    DEFAULT_PORTS_AND_LIFETIME.store(info, DEFAULT_PORTS_AND_LIFETIME.get(new));
    // Writing a one clears it.
    PORT_STATE_CHANGE.update(info, |changed| changed & !PORT_STATE_CHANGE.get(new));
    Ok(())
}
