//! Multicast groups, their members and their forwarding tables.
//!
//! A group is stored as its MCMemberRecord, at the place of its LID. It exists while its last word
//! is set, which is written last.

use std::collections::HashSet;
use std::sync::atomic::{AtomicU64, Ordering};

use softverbs_proto::address::Mtu;
use softverbs_proto::attributes::SUBNET_TIMEOUT;
use softverbs_proto::ids::Pkey;

use crate::bits::{Bits, bits, load_bytes, store_bytes};
use crate::forward::Heading;
use crate::layout::{FIRST_MLID, GROUP_WORDS};
use crate::routing::is_in_service;
use crate::state::{Port, Subnet};
use crate::travel::follow;

pub(crate) type Record = [u8; 56];

/// Its place, and its record.
pub(crate) type Group = (usize, Record);

pub(crate) const PORT_GID: std::ops::Range<usize> = 16..32;
pub(crate) const QKEY: Bits = bits(32, 0, 32);
pub(crate) const MLID: Bits = bits(36, 0, 16);
pub(crate) const PKEY: Bits = bits(40, 0, 16);
/// The MTU, the rate and the lifetime.
pub(crate) const BOUNDED: [usize; 3] = [38, 42, 43];
pub(crate) const SCOPE: Bits = bits(48, 0, 4);
pub(crate) const JOIN_STATE: Bits = bits(48, 4, 4);
const LINK_LOCAL: u8 = 2;

/// A membership is one word, and zero while its state is.
pub(crate) const MEMBER_GROUP: Bits = bits(0, 0, 16);
pub(crate) const MEMBER_END: Bits = bits(2, 0, 16);
pub(crate) const MEMBER_STATE: Bits = bits(4, 0, 4);
/// Full members and non-members receive; the others only send.
const RECEIVES: u64 = 0b0011;
/// Full members, whether or not they only send, create a group and keep it alive.
pub(crate) const KEEPS: u64 = 0b1001;

/// The broadcast group of IP over InfiniBand, which is always there.
pub(crate) const BROADCAST: usize = 0;

pub(crate) fn group_slots<'a>(subnet: Subnet<'a>) -> &'a [[AtomicU64; GROUP_WORDS]] {
    subnet.part(&subnet.shape.groups).as_chunks().0
}

pub(crate) fn groups(subnet: Subnet<'_>) -> impl Iterator<Item = Group> {
    group_slots(subnet).iter().enumerate().filter_map(|(group, [words @ .., exists])| {
        let mut record = [0; _];
        (exists.load(Ordering::Acquire) != 0).then(|| load_bytes(&mut record, words, 0))?;
        Some((group, record))
    })
}

pub(crate) fn set_group(subnet: Subnet<'_>, group: usize, record: Option<&Record>) {
    let [words @ .., exists] = &group_slots(subnet)[group];
    record.inspect(|record| _ = store_bytes(words, *record, 0));
    exists.store(record.is_some().into(), Ordering::Release);
}

/// Each member's word, port and state.
pub(crate) fn group_members<'a>(
    subnet: Subnet<'a>,
    group: usize,
) -> impl Iterator<Item = (&'a AtomicU64, Port<'a>, u64)> {
    subnet.part(&subnet.shape.members).iter().filter_map(move |slot| {
        let word = slot.load(Ordering::Relaxed);
        (word != 0 && MEMBER_GROUP.of(word) == group as u64)
            .then(|| (slot, subnet.end(MEMBER_END.of(word) as u16), MEMBER_STATE.of(word)))
    })
}

pub(crate) fn create_broadcast_group(subnet: Subnet<'_>) {
    let mut record = [0; _];
    let Pkey(pkey) = subnet.architecture().initial_pkeys()[0];
    let gid = 0xff12_401b << 96 | u128::from(pkey) << 80 | 0xffff_ffff;
    record[..16].copy_from_slice(&gid.to_be_bytes());
    QKEY.set(&mut record, 0x0b1bu16);
    MLID.set(&mut record, FIRST_MLID);
    PKEY.set(&mut record, pkey);
    SCOPE.set(&mut record, LINK_LOCAL);
    // Exactly 2048 bytes and 10 Gb/s, as RFC 4391 networks have it by default.
    for (at, code) in BOUNDED.into_iter().zip([Mtu::B2048 as u8, 3, SUBNET_TIMEOUT]) {
        record[at] = 0x80 | code;
    }
    set_group(subnet, BROADCAST, Some(&record));
}

pub(crate) fn route_groups(subnet: Subnet<'_>) {
    groups(subnet).for_each(|(group, _)| route_group(subnet, group));
}

/// The unicast routes of the members to one of them form a tree, which is the group's.
pub(crate) fn route_group(subnet: Subnet<'_>, group: usize) {
    let mut tree = HashSet::new();
    // Nothing would route it anew when an outage ends.
    let members: Vec<_> =
        group_members(subnet.with_outages(&[]), group).filter(|it| is_in_service(it.1)).collect();
    for &(_, member, state) in &members {
        let to_root = Heading { dlid: members[0].1.lid(), sl: 0, pkey: None };
        let _ = follow(member, to_root, |port| {
            let peer = port.peer().filter(|it| it.id().is_none() && port.id().is_none());
            tree.extend(peer.into_iter().flat_map(|peer| [port.index(), peer.index()]));
        });
        if state & RECEIVES != 0 {
            tree.insert(member.peer().unwrap_or(member).index());
        }
    }
    // Each mask is written once, since senders may be following the tree.
    for switch in subnet.nodes().filter(|node| node.is_switch()) {
        for first in (0..=switch.port_count()).step_by(16) {
            let ports = (0..16).filter_map(|bit| Some((bit, switch.port(first + bit)?)));
            let branches = ports.filter(|(_, port)| tree.contains(&port.index()));
            let mask: u16 = branches.map(|(bit, _)| 1 << bit).sum();
            if let Some(place) = switch.group_mask(group, first) {
                place.store(switch.multicast_table(), mask);
            }
        }
    }
}
