//! Address vectors and the properties of a path.

use crate::ids::{Gid, Lid, Pkey};

numbered! {
    #[derive(Default)]
    pub enum LinkLayer {
        #[default]
        InfiniBand = 1,
        Ethernet = 2,
    }
}

/// The kind of subnet that a port with the InfiniBand link layer belongs to. Linux gives an Omni-Path
/// port that link layer too.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Architecture {
    #[default]
    InfiniBand,
    OmniPath,
}

impl Architecture {
    pub const fn name(self) -> &'static str {
        match self {
            Self::InfiniBand => "InfiniBand",
            Self::OmniPath => "Omni-Path",
        }
    }

    pub const fn service_levels(self) -> u8 {
        match self {
            Self::InfiniBand => 16,
            Self::OmniPath => 32,
        }
    }

    /// The largest MTU that a link can have.
    pub const fn link_mtu(self) -> Mtu {
        match self {
            Self::InfiniBand => Mtu::MAX,
            Self::OmniPath => Mtu::B10240,
        }
    }

    /// The largest MTU that a QP can have, which is a power of two.
    pub const fn path_mtu(self) -> Mtu {
        match self {
            Self::InfiniBand => Mtu::MAX,
            Self::OmniPath => Mtu::B8192,
        }
    }

    /// The start of a port's P_Key table until a manager sets it. Programs use the first entry.
    pub const fn initial_pkeys(self) -> &'static [Pkey] {
        match self {
            Self::InfiniBand => &[Pkey::DEFAULT],
            Self::OmniPath => &[Pkey(0x8001), Pkey::LIMITED_MANAGEMENT, Pkey::FULL_MANAGEMENT],
        }
    }
}

/// The GUID that a host's port must have on Omni-Path: its node's, without the two bits that would
/// number further ports. The fabric manager takes any other for a forgery, and quarantines the host.
pub const fn opa_port_guid(node_guid: u64) -> u64 {
    node_guid & !(3 << 30)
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
        B8192 = 6,
        B10240 = 7,
    }
}

impl Mtu {
    /// The largest of InfiniBand and RoCE. Only Omni-Path has the two above it.
    pub const MAX: Self = Self::B4096;

    /// Like [`Self::from_raw`], for the codes up to that of [`Self::MAX`].
    pub fn from_infiniband(code: u32) -> Option<Self> {
        Self::from_raw(code).filter(|&mtu| mtu <= Self::MAX)
    }

    pub const fn bytes(self) -> u32 {
        match self {
            Self::B10240 => 10_240,
            _ => 128 << self as u32,
        }
    }

    /// The packets, and so the PSNs, that `len` bytes take on a QP with this
    /// [MTU](Architecture::path_mtu). An empty message takes one.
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
