//! The fields of SwitchInfo (IBA 14.2.5.4).

use crate::bits::{Bits, bits};

pub const LINEAR_CAP: Bits = bits(0, 0, 16);
pub const MULTICAST_CAP: Bits = bits(4, 0, 16);
pub const TOP: Bits = bits(6, 0, 16);
pub const DEFAULT_PORTS_AND_LIFETIME: Bits = bits(8, 0, 29);
pub const LIFETIME: Bits = bits(11, 0, 5);
pub const PORT_STATE_CHANGE: Bits = bits(11, 5, 1);
pub const OPTIMISED_LANE_PROGRAMMING: Bits = bits(11, 7, 1);
pub const PARTITION_CAP: Bits = bits(14, 0, 16);
pub const CAN_ENFORCE: Bits = bits(16, 0, 2);
pub const ENHANCED_PORT_0: Bits = bits(16, 4, 1);
/// Only Omni-Path's switches have it.
pub const MULTICAST_TOP: Bits = bits(18, 0, 16);
