//! Address vectors and the properties of a path.

use crate::ids::{Gid, Lid};

numbered! {
    #[derive(Default)]
    pub enum LinkLayer {
        #[default]
        InfiniBand = 1,
        Ethernet = 2,
    }
}

numbered! {
    #[derive(Default, PartialOrd, Ord)]
    pub enum Mtu {
        #[default]
        B256 = 1,
        B512 = 2,
        B1024 = 3,
        B2048 = 4,
        B4096 = 5,
    }
}

impl Mtu {
    pub const MAX: Self = Self::B4096;

    pub const fn bytes(self) -> u32 {
        128 << self as u32
    }

    /// The packets, and so the PSNs, that `len` bytes take. An empty message takes one.
    #[inline]
    pub const fn packets(self, len: u32) -> u32 {
        // The branch lets the compiler drop the shift where it knows the message to be short.
        if len <= Self::B256.bytes() { 1 } else { ((len - 1) >> (7 + self as u32)) + 1 }
    }
}

/// The part of an address that goes into a global route header.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct GlobalRoute {
    pub dgid: Gid,
    pub flow_label: u32,
    pub sgid_index: u8,
    pub hop_limit: u8,
    pub traffic_class: u8,
}

/// Where a QP or an address handle sends.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct AddressVector {
    pub grh: Option<GlobalRoute>,
    pub dlid: Lid,
    pub sl: u8,
    pub src_path_bits: u8,
    pub static_rate: u8,
    pub port_num: u8,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_takes_whole_packets() {
        let packets = [0, 1, 1024, 1025, u32::MAX].map(|len| Mtu::B1024.packets(len));
        assert_eq!(packets, [1, 1, 1, 2, 1 << 22]);
    }
}
