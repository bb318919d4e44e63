//! The parts of a subnet management packet (SMP) that agents read.

use crate::bits::{Bits, bits};
use crate::mad::ATTRIBUTE;

/// An SMP's attribute.
pub(crate) type Data = [u8; 64];

pub(super) const M_KEY: Bits = bits(24, 0, 64);

pub mod attribute {
    pub const NOTICE: u16 = 0x02;
    pub const NODE_DESCRIPTION: u16 = 0x10;
    pub const NODE_INFO: u16 = 0x11;
    pub const SWITCH_INFO: u16 = 0x12;
    pub const GUID_INFO: u16 = 0x14;
    pub const PORT_INFO: u16 = 0x15;
    pub const PKEY_TABLE: u16 = 0x16;
    pub const LANE_TABLE: u16 = 0x17;
    pub const ARBITRATION_TABLE: u16 = 0x18;
    pub const LINEAR_TABLE: u16 = 0x19;
    pub const MULTICAST_TABLE: u16 = 0x1b;
    pub const SM_INFO: u16 = 0x20;
    pub const LED_INFO: u16 = 0x31;
    pub const PORT_INFO_EXTENDED: u16 = 0x33;
    /// Mellanox's, and the only place where FDR10 shows.
    pub const VENDOR_PORT_INFO: u16 = 0xff90;
}

/// Whether an SMP asks for the node's subnet manager, and not for its agent.
pub(crate) fn is_for_manager(mad: &[u8]) -> bool {
    ATTRIBUTE.get(mad) == attribute::SM_INFO.into()
}
