//! The fields of PortInfo (IBA 14.2.5.6).

use crate::bits::{Bits, bits};

pub const KEY: Bits = bits(0, 0, 64);
pub const GID_PREFIX: Bits = bits(8, 0, 64);
pub const LID: Bits = bits(16, 0, 16);
pub const SM_LID: Bits = bits(18, 0, 16);
pub const CAPABILITIES: Bits = bits(20, 0, 32);
pub const KEY_LEASE: Bits = bits(26, 0, 16);
pub const LOCAL_PORT: Bits = bits(28, 0, 8);
pub const STATE: Bits = bits(32, 4, 4);
pub const PHYSICAL_STATE: Bits = bits(33, 0, 4);
pub const DOWN_DEFAULT: Bits = bits(33, 4, 4);
pub const KEY_PROTECTION: Bits = bits(34, 0, 2);
pub const LMC: Bits = bits(34, 5, 3);
pub const NEIGHBOUR_MTU: Bits = bits(36, 0, 4);
pub const SM_SL: Bits = bits(36, 4, 4);
pub const LANE_CAP: Bits = bits(37, 0, 4);
pub const HIGH_LIMIT: Bits = bits(38, 0, 8);
pub const ARBITRATION_CAPS: [Bits; 2] = [bits(39, 0, 8), bits(40, 0, 8)];
pub const MTU_CAP: Bits = bits(41, 4, 4);
pub const STALL_AND_LIFETIME: Bits = bits(42, 0, 8);
pub const LANES: Bits = bits(43, 0, 4);
pub const ENFORCE_INBOUND: Bits = bits(43, 4, 1);
pub const ENFORCE_OUTBOUND: Bits = bits(43, 5, 1);
pub const KEY_VIOLATIONS: Bits = bits(44, 0, 16);
pub const PKEY_VIOLATIONS: Bits = bits(46, 0, 16);
pub const GUID_CAP: Bits = bits(50, 0, 8);
pub const REREGISTER: Bits = bits(51, 0, 1);
pub const SUBNET_TIMEOUT: Bits = bits(51, 3, 5);
pub const RESPONSE_TIME: Bits = bits(52, 3, 5);
pub const ERROR_THRESHOLDS: Bits = bits(53, 0, 8);
pub const CAPABILITIES_2: Bits = bits(60, 0, 16);

pub const WIDTHS: Choices = Choices {
    enabled: bits(29, 0, 8),
    supported: bits(30, 0, 8),
    active: bits(31, 0, 8),
    all: 255,
};

pub const SPEEDS: Choices =
    Choices { supported: bits(32, 0, 4), active: bits(35, 0, 4), enabled: bits(35, 4, 4), all: 15 };

pub const EXT_SPEEDS: Choices =
    Choices { active: bits(62, 0, 4), supported: bits(62, 4, 4), enabled: bits(63, 3, 5), all: 31 };

pub const EXT_SPEEDS_2: Choices =
    Choices { active: bits(56, 1, 2), supported: bits(56, 3, 2), enabled: bits(56, 5, 3), all: 7 };

pub const IS_SM: u32 = 1 << 1;
pub const ARBITRATION_ENTRIES: u8 = 8;

/// Three fields of PortInfo that give each of several choices a bit.
pub(crate) struct Choices {
    pub supported: Bits,
    pub enabled: Bits,
    pub active: Bits,
    /// The value of `enabled` that stands for all that is supported.
    pub all: u64,
}
