//! The traps that a port can have pending, and the details that it stores for them.

use softverbs_proto::ids::Gid;

use crate::bits::{Bits, bits};

/// The last violation's details, in the port's `OFFENDER` word.
pub const OFFENDER_LID: Bits = bits(0, 0, 16);
pub const OFFENDER_PKEY: Bits = bits(2, 0, 16);
pub const OFFENDER_ATTRIBUTE: Bits = bits(4, 0, 16);
pub const OFFENDER_METHOD: Bits = bits(6, 0, 8);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trap {
    LinkState,
    Capabilities,
    BadManagementKey,
    BadPkey,
}

impl Trap {
    pub const ALL: [Self; 4] =
        [Self::LinkState, Self::Capabilities, Self::BadManagementKey, Self::BadPkey];

    pub const fn bit(self) -> u64 {
        1 << self as u8
    }

    /// Its number, and whether it is urgent (1), about security (2) or informational (4).
    pub const fn code(self) -> (u16, u8) {
        match self {
            Self::LinkState => (128, 1),
            Self::Capabilities => (144, 4),
            Self::BadManagementKey => (256, 2),
            Self::BadPkey => (257, 2),
        }
    }
}

/// What the built-in administrator tells its subscribers. Ports are named by their ids.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Notice {
    Trap { id: u16, trap: Trap },
    Port { id: u16, is_in_service: bool },
    Group { gid: Gid, exists: bool },
}
