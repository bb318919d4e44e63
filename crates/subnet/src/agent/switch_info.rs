//! SwitchInfo (IBA 14.2.5.4).

use super::Data;
use crate::bits::{Bits, bits, load_bytes};
use crate::mad::Status;
use crate::state::{Changes, MULTICAST_LIDS, Node};

const LINEAR_CAP: Bits = bits(0, 0, 16);
const MULTICAST_CAP: Bits = bits(4, 0, 16);
pub const TOP: Bits = bits(6, 0, 16);
const DEFAULT_PORTS_AND_LIFETIME: Bits = bits(8, 0, 29);
pub const PORT_STATE_CHANGE: Bits = bits(11, 5, 1);
const OPTIMISED_LANE_PROGRAMMING: Bits = bits(11, 7, 1);
const PARTITION_CAP: Bits = bits(14, 0, 16);
const CAN_ENFORCE: Bits = bits(16, 0, 2);
pub const ENHANCED_PORT_0: Bits = bits(16, 4, 1);

impl Node<'_> {
    pub(crate) fn write_switch_info(self, data: &mut [u8]) {
        load_bytes(data, self.switch_info(), 0);
        LINEAR_CAP.set(data, self.subnet.shape.lids as u64);
        MULTICAST_CAP.set(data, MULTICAST_LIDS as u64);
        OPTIMISED_LANE_PROGRAMMING.set(data, true);
        PARTITION_CAP.set(data, self.port_unchecked(0).pkey_table_len());
        CAN_ENFORCE.set(data, 0b11u8);
    }

    pub(crate) fn set_switch_info(self, new: &Data, changes: &mut Changes) -> Result<(), Status> {
        if TOP.get(new) >= self.subnet.shape.lids as u64 {
            return Err(Status::INVALID);
        }
        let info = self.switch_info();
        changes.paths |= TOP.store(info, TOP.get(new));
        DEFAULT_PORTS_AND_LIFETIME.store(info, DEFAULT_PORTS_AND_LIFETIME.get(new));
        // Writing a one clears it.
        PORT_STATE_CHANGE.update(info, |changed| changed & !PORT_STATE_CHANGE.get(new));
        Ok(())
    }
}
