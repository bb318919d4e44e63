//! Multicast groups, their members and their forwarding tables (IBA 15.2.5.17).
//!
//! A group is stored as its record, at the place of its LID. It exists while its last word is set,
//! which is written last.

use std::collections::HashSet;
use std::sync::atomic::{AtomicU64, Ordering};

use softverbs_proto::address::Mtu;
use softverbs_proto::attributes::SUBNET_TIMEOUT;
use softverbs_proto::ids::Gid;
use softverbs_proto::limits::DEFAULT_PKEY;
use softverbs_wire::layout::Field;

use super::selector::{Bound, rates_within};
use super::{Form, INSUFFICIENT_COMPONENTS, INVALID_GID, INVALID_REQUEST, NO_RESOURCES, Query};
use crate::bits::{Bits, bits, load_bytes, store_bytes};
use crate::flood::FIRST_MLID;
use crate::forward::Heading;
use crate::mad::Status;
use crate::state::{GROUP_WORDS, Port, Subnet};

type Record = [u8; 56];
/// Its place, and its record.
type Group = (usize, Record);

const FORM: Form = Form {
    len: size_of::<Record>(),
    widths: &[128, 128, 32, 16, 2, 6, 8, 16, 2, 6, 2, 6, 4, 20, 8, 4, 4],
};
const PORT_GID: std::ops::Range<usize> = 16..32;
const QKEY: Bits = bits(32, 0, 32);
const MLID: Bits = bits(36, 0, 16);
const PKEY: Bits = bits(40, 0, 16);
/// The MTU, the rate and the lifetime.
const BOUNDED: [usize; 3] = [38, 42, 43];
const SCOPE: Bits = bits(48, 0, 4);
const JOIN_STATE: Bits = bits(48, 4, 4);
const LINK_LOCAL: u8 = 2;

mod component {
    pub const MGID: u32 = 0;
    pub const PORT_GID: u32 = 1;
    pub const JOIN_STATE: u32 = 16;
    /// Q_Key, traffic class, P_Key, SL and flow label.
    pub const TO_CREATE: [u32; 5] = [2, 6, 7, 12, 13];
}

/// A membership is one word, and zero while its state is.
const MEMBER_GROUP: Bits = bits(0, 0, 16);
const MEMBER_END: Bits = bits(2, 0, 16);
const MEMBER_STATE: Bits = bits(4, 0, 4);
/// Full members and non-members receive; the others only send.
const RECEIVES: u64 = 0b0011;
/// Full members, whether or not they only send, create a group and keep it alive.
const KEEPS: u64 = 0b1001;

/// The broadcast group of IP over InfiniBand, which is always there.
const BROADCAST: usize = 0;

impl<'a> Subnet<'a> {
    fn group_slots(self) -> &'a [[AtomicU64; GROUP_WORDS]] {
        self.part(&self.shape.groups).as_chunks().0
    }

    fn groups(self) -> impl Iterator<Item = Group> {
        self.group_slots().iter().enumerate().filter_map(|(group, [words @ .., exists])| {
            let mut record = [0; _];
            (exists.load(Ordering::Acquire) != 0).then(|| load_bytes(&mut record, words, 0))?;
            Some((group, record))
        })
    }

    fn set_group(self, group: usize, record: Option<&Record>) {
        let [words @ .., exists] = &self.group_slots()[group];
        record.inspect(|record| _ = store_bytes(words, *record, 0));
        exists.store(record.is_some().into(), Ordering::Release);
    }

    /// Each member's word, port and state.
    fn members(self, group: usize) -> impl Iterator<Item = (&'a AtomicU64, Port<'a>, u64)> {
        self.part(&self.shape.members).iter().filter_map(move |slot| {
            let word = slot.load(Ordering::Relaxed);
            (word != 0 && MEMBER_GROUP.of(word) == group as u64)
                .then(|| (slot, self.end(MEMBER_END.of(word) as u16), MEMBER_STATE.of(word)))
        })
    }

    pub(crate) fn create_broadcast_group(self) {
        let mut record = [0; _];
        record[..16].copy_from_slice(&0xff12_401b_ffff_0000_0000_0000_ffff_ffff_u128.to_be_bytes());
        QKEY.set(&mut record, 0x0b1bu16);
        MLID.set(&mut record, FIRST_MLID);
        PKEY.set(&mut record, DEFAULT_PKEY);
        SCOPE.set(&mut record, LINK_LOCAL);
        // Exactly 2048 bytes and 10 Gb/s, as RFC 4391 networks have it by default.
        for (at, code) in BOUNDED.into_iter().zip([Mtu::B2048 as u8, 3, SUBNET_TIMEOUT]) {
            record[at] = 0x80 | code;
        }
        self.set_group(BROADCAST, Some(&record));
    }

    pub(crate) fn route_groups(self) {
        self.groups().for_each(|(group, _)| self.route_group(group));
    }

    /// The unicast routes of the members to one of them form a tree, which is the group's.
    fn route_group(self, group: usize) {
        let mut tree = HashSet::new();
        // Nothing would route it anew when an outage ends.
        let members: Vec<_> =
            self.with_outages(&[]).members(group).filter(|it| it.1.is_in_service()).collect();
        for &(_, member, state) in &members {
            let to_root = Heading { dlid: members[0].1.lid(), sl: 0, pkey: None };
            let _ = member.follow(to_root, |port| {
                let peer = port.peer().filter(|it| it.id().is_none() && port.id().is_none());
                tree.extend(peer.into_iter().flat_map(|peer| [port.index(), peer.index()]));
            });
            if state & RECEIVES != 0 {
                tree.insert(member.peer().unwrap_or(member).index());
            }
        }
        // Each mask is written once, since senders may be following the tree.
        for switch in self.nodes().filter(|node| node.is_switch()) {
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
}

impl<'a> Query<'a> {
    fn bounds(&mut self) -> [Bound; 3] {
        let [mtu, rate, lifetime] = BOUNDED;
        [self.bound(4, mtu, false), self.bound(8, rate, true), self.bound(10, lifetime, false)]
    }

    pub(super) fn find_members(&mut self) -> Result<(), Status> {
        let (bounds, subnet) = (self.bounds(), self.subnet);
        let pattern = self.pattern(&FORM);
        for (group, record) in subnet.groups().filter(|(_, record)| within(bounds, record)) {
            let mut records: Vec<_> = subnet
                .members(group)
                .map(|(_, port, state)| of_member(record, port, state))
                .collect();
            // A Get asks about the group, unless it names a member.
            if records.is_empty() || !self.is_table && !self.names(component::PORT_GID) {
                records = vec![record];
            }
            for record in records {
                self.offer(&pattern, |it| it.copy_from_slice(&record))?;
            }
        }
        Ok(())
    }

    /// The port that joins or leaves, the states that it names, and the group if that exists.
    fn membership(&mut self) -> Result<(Port<'a>, u64, Option<Group>), Status> {
        if !(self.take(component::PORT_GID) && self.take(component::JOIN_STATE)) {
            return Err(INSUFFICIENT_COMPONENTS);
        }
        let port = self.subnet.end_with_gid(Gid::read(&self.template[PORT_GID], 0, 128));
        let state = Some(JOIN_STATE.get(&self.template)).filter(|&state| state != 0);
        let group = self.subnet.groups().find(|(_, record)| record[..16] == self.template[..16]);
        Ok((port.ok_or(INVALID_GID)?, state.ok_or(INVALID_REQUEST)?, group))
    }

    pub(super) fn join(&mut self) -> Result<(), Status> {
        let ((port, state, existing), bounds) = (self.membership()?, self.bounds());
        let (subnet, pattern) = (self.subnet, self.pattern(&FORM));
        let (group, record) = match existing {
            Some((_, record)) if !within(bounds, &record) || !self.fits(&pattern, &record) => {
                return Err(INVALID_REQUEST);
            }
            Some(existing) => existing,
            None if state & KEEPS == 0 => return Err(INVALID_REQUEST),
            None => self.new_group(port, bounds)?,
        };
        let partition = PKEY.get(&record) as u16 & 0x7fff;
        if !port.pkeys().any(|key| key.partition() == partition) {
            return Err(INVALID_REQUEST);
        }
        let vacant = || {
            let mut slots = subnet.part(&subnet.shape.members).iter();
            slots.find(|slot| slot.load(Ordering::Relaxed) == 0).map(|slot| (slot, port, 0))
        };
        let known = subnet.members(group).find(|member| member.1 == port);
        let (slot, _, before) = known.or_else(vacant).ok_or(NO_RESOURCES)?;
        subnet.set_group(group, Some(&record));
        let word =
            MEMBER_END.with(MEMBER_GROUP.with(0, group as u64), port.id().unwrap_or(0).into());
        slot.store(MEMBER_STATE.with(word, before | state), Ordering::Relaxed);
        subnet.route_group(group);
        self.answer(&of_member(record, port, before | state));
        Ok(())
    }

    fn new_group(&self, creator: Port<'_>, bounds: [Bound; 3]) -> Result<Group, Status> {
        if !component::TO_CREATE.iter().all(|&component| self.names(component)) {
            return Err(INSUFFICIENT_COMPONENTS);
        }
        let is_vacant =
            |[.., exists]: &[AtomicU64; GROUP_WORDS]| exists.load(Ordering::Relaxed) == 0;
        let group = self.subnet.group_slots().iter().position(is_vacant).ok_or(NO_RESOURCES)?;
        let mut record: Record = *self.template.first_chunk().ok_or(INVALID_REQUEST)?;
        let mlid = FIRST_MLID + group as u16;
        if !self.names(component::MGID) || record[..16] == [0; 16] {
            // The signature of a GID that the administrator has chosen.
            record[..16]
                .copy_from_slice(&(0xff12_a01b_fe80 << 80 | u128::from(mlid)).to_be_bytes());
        } else if record[0] != 0xff {
            return Err(INVALID_REQUEST);
        }
        record[PORT_GID].fill(0);
        record[48..].fill(0);
        let scope = record[1];
        SCOPE.set(&mut record, scope);
        MLID.set(&mut record, mlid);
        let chosen = [
            bounds[0].choose((1..=Mtu::MAX as u8).rev()),
            bounds[1].choose(rates_within(creator.megabits())),
            bounds[2].choose([SUBNET_TIMEOUT].into_iter().chain(0..64)),
        ];
        for (at, code) in BOUNDED.into_iter().zip(chosen) {
            record[at] = code.ok_or(INVALID_REQUEST)?;
        }
        Ok((group, record))
    }

    pub(super) fn leave(&mut self) -> Result<(), Status> {
        let ((port, state, existing), subnet) = (self.membership()?, self.subnet);
        let (group, record) = existing.ok_or(INVALID_REQUEST)?;
        let held = subnet.members(group).find(|it| it.1 == port && it.2 & state != 0);
        let (slot, _, before) = held.ok_or(INVALID_REQUEST)?;
        let rest = MEMBER_STATE.with(slot.load(Ordering::Relaxed), before & !state);
        slot.store(if before & !state == 0 { 0 } else { rest }, Ordering::Relaxed);
        if group != BROADCAST && !subnet.members(group).any(|(.., state)| state & KEEPS != 0) {
            subnet.members(group).for_each(|(slot, ..)| slot.store(0, Ordering::Relaxed));
            subnet.set_group(group, None);
        }
        subnet.route_group(group);
        self.answer(&of_member(record, port, before & state));
        Ok(())
    }
}

fn within(bounds: [Bound; 3], record: &Record) -> bool {
    bounds.iter().zip(BOUNDED).all(|(bound, at)| bound.choose([record[at]]).is_some())
}

fn of_member(mut record: Record, port: Port<'_>, state: u64) -> Record {
    record[PORT_GID].copy_from_slice(&port.gid().0);
    JOIN_STATE.set(&mut record, state);
    record
}
