//! The layout of a port's GID table. The addresses in it become the fabric's.

use softverbs_proto::gids::{GidAddress, GidSlot, GidType};

use crate::listing::Port;
use crate::remarks::Remarks;

/// The table travels in an environment variable, whose length Linux limits.
const MAX_ENTRIES: usize = 32;

/// `usual` is the profile's layout, which stands in for whatever the file does not tell.
pub fn layout(listed: &Port, usual: &[GidSlot], len: u16, remarks: &mut Remarks) -> Vec<GidSlot> {
    let speaks = |kind| usual.iter().any(|slot| slot.kind == kind);
    let mut slots: Vec<GidSlot> = Vec::new();
    for (&index, gid) in listed.gids.range(..len) {
        let there = usual.iter().find(|slot| slot.index == index);
        let address = gid.address.or(there.map(|slot| slot.address)).unwrap_or(GidAddress::Ipv4);
        // Older releases print no type. Linux puts an address's v2 entry right behind its v1 entry.
        let twin = GidSlot { index: index.wrapping_sub(1), kind: GidType::RoceV1, address };
        let is_v2 =
            !speaks(GidType::RoceV1) || speaks(GidType::RoceV2) && slots.last() == Some(&twin);
        let kind = gid.kind.unwrap_or(if is_v2 { GidType::RoceV2 } else { GidType::RoceV1 });
        slots.push(GidSlot { index, kind, address });
    }
    if listed.gids.values().any(|gid| gid.address.is_none() || gid.kind.is_none()) {
        remarks.say("a GID's address or type is not shown, and is guessed from its index".into());
    }
    if slots.len() > MAX_ENTRIES || slots.len() < listed.gids.len() {
        slots.truncate(MAX_ENTRIES);
        remarks.lower("GIDs in use", slots.len() as u64);
    }
    if slots.is_empty() {
        slots.extend(usual.iter().filter(|slot| slot.index < len));
    }
    slots
}
