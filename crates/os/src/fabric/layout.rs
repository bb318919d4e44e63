//! What all processes on a fabric agree on: the layout version, QP number blocks and member ids.

/// Raise this with any change to what processes share: files, messages or memory.
pub const LAYOUT_VERSION: u32 = 13;

/// QP numbers are dealt out in blocks, so that the high bits of one name its process.
pub const BLOCK_BITS: u32 = 12;
pub const BLOCKS: u32 = 1 << (24 - BLOCK_BITS);
/// EFA's QP numbers have only 16 bits, so its processes take short blocks. They reach no other adapter,
/// so it does no harm that one of those may have a QP with the same number.
pub const SHORT_BLOCK_BITS: u32 = 8;
/// The first block holds QP0 and QP1, and the last the multicast QP number.
pub(super) const USABLE_BLOCKS: u32 = BLOCKS - 2 - SHARED_BLOCKS;
/// The blocks before the last belong to no process. They number XRC target QPs.
pub const SHARED_BLOCKS: u32 = 8;
pub const FIRST_SHARED_BLOCK: u32 = USABLE_BLOCKS + 1;

pub(super) const DIR_SUFFIX: &str = ".fabric";
const SOCKET_SUFFIX: &str = ".sock";

/// A process on a fabric: its first block, and random bits that its successor there will not have.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct MemberId(pub(super) u32);

impl MemberId {
    pub fn from_raw(raw: u32) -> Option<Self> {
        (1..=USABLE_BLOCKS).contains(&(raw % BLOCKS)).then_some(Self(raw))
    }

    /// Never zero or all ones.
    pub fn raw(self) -> u32 {
        self.0
    }

    pub fn first_block(self) -> u32 {
        self.0 % BLOCKS
    }

    pub(super) fn socket_name(self) -> String {
        format!("{:08x}{SOCKET_SUFFIX}", self.0)
    }

    pub(super) fn from_socket_name(name: &str) -> Option<Self> {
        Self::from_raw(u32::from_str_radix(name.strip_suffix(SOCKET_SUFFIX)?, 16).ok()?)
    }
}
