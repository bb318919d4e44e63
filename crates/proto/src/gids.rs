//! The layout of a port's GID table on Ethernet.
//!
//! Linux gives each address of the port's interface an entry for each version of RoCE that the adapter
//! speaks. The link-local address comes first, so index 0 is seldom the one that a cluster needs.

use std::fmt;
use std::net::IpAddr;

use GidAddress::{Ipv4, Ipv4Loopback, Ipv6Loopback, LinkLocal};
use GidType::{RoceV1, RoceV2};

use crate::ids::Gid;

numbered! {
    pub enum GidType {
        InfiniBand = 0,
        RoceV1 = 1,
        RoceV2 = 2,
    }
}

/// Which address an entry holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum GidAddress {
    LinkLocal,
    Ipv4,
    /// One that routers forward.
    Ipv6,
    /// 127.0.0.1 and ::1, which only the default adapter has. They lead to any adapter of the fabric.
    Ipv4Loopback,
    Ipv6Loopback,
    /// What a real adapter has in its table.
    Given(Gid),
}

/// What kind of address an entry has, if it is in use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct GidSlot {
    pub index: u16,
    pub kind: GidType,
    pub address: GidAddress,
}

/// An entry of a GID table that is in use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GidEntry {
    pub index: u32,
    pub gid: Gid,
    pub kind: GidType,
}

impl GidEntry {
    /// Whether packets with this source pass a router.
    pub fn is_routable(self) -> bool {
        let is_link_local = matches!(self.gid.ip(), IpAddr::V6(ip) if ip.is_unicast_link_local());
        self.kind == GidType::RoceV2 && !is_link_local
    }
}

impl fmt::Display for GidEntry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let version = if self.kind == GidType::RoceV2 { 2 } else { 1 };
        write!(f, "GID index {} ({}, RoCE v{version})", self.index, self.gid.ip())
    }
}

const fn slot(index: u16, kind: GidType, address: GidAddress) -> GidSlot {
    GidSlot { index, kind, address }
}

pub const V1_ONLY: &[GidSlot] = &[slot(0, RoceV1, LinkLocal), slot(1, RoceV1, Ipv4)];
pub const V2_ONLY: &[GidSlot] = &[slot(0, RoceV2, LinkLocal), slot(1, RoceV2, Ipv4)];
pub const BOTH_VERSIONS: &[GidSlot] = &[
    slot(0, RoceV1, LinkLocal),
    slot(1, RoceV2, LinkLocal),
    slot(2, RoceV1, Ipv4),
    slot(3, RoceV2, Ipv4),
];
/// Every index works, and 3 has the IPv4 address that scripts written for hardware expect there.
pub const FORGIVING: &[GidSlot] = &[
    slot(0, RoceV2, Ipv4Loopback),
    slot(1, RoceV2, LinkLocal),
    slot(2, RoceV2, Ipv6Loopback),
    slot(3, RoceV2, Ipv4),
];

/// The table of `len` entries after its interface has lost its addresses and got them back.
///
/// Linux cannot reuse an entry while a QP refers to it, so the addresses come back behind their old
/// entries. The link-local ones have places that are reserved for them.
pub fn moved(slots: &[GidSlot], len: u32) -> impl Iterator<Item = GidSlot> + Clone {
    let movable = slots.iter().filter(|slot| slot.address != LinkLocal).map(|slot| slot.index);
    let end = slots.iter().map(|slot| slot.index + 1).max().unwrap_or(0);
    let step = movable.min().map_or(0, |first| end - first);
    let step = if u32::from(end + step) <= len { step } else { 0 };
    slots.iter().map(move |&slot| match slot.address {
        LinkLocal => slot,
        _ => GidSlot { index: slot.index + step, ..slot },
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_come_back_behind_their_old_entries_if_there_is_room() {
        let indices = |slots, len| moved(slots, len).map(|slot| slot.index).collect::<Vec<_>>();
        assert_eq!(indices(BOTH_VERSIONS, 255), [0, 1, 4, 5]);
        assert_eq!(indices(V2_ONLY, 3), [0, 2]);
        assert_eq!(indices(V2_ONLY, 2), [0, 1]);
    }
}
