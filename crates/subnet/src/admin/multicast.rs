//! MCMemberRecord (IBA 15.2.5.17): finding, joining and leaving multicast groups.

use std::sync::atomic::{AtomicU64, Ordering};

use softverbs_proto::address::Mtu;
use softverbs_proto::attributes::SUBNET_TIMEOUT;
use softverbs_proto::ids::Gid;
use softverbs_wire::layout::Field;

use super::query::{
    Form, INSUFFICIENT_COMPONENTS, INVALID_GID, INVALID_REQUEST, NO_RESOURCES, Query,
};
use super::selector::{Bound, bound, rates_within};
use crate::groups::{
    BOUNDED, BROADCAST, Group, JOIN_STATE, KEEPS, MEMBER_END, MEMBER_GROUP, MEMBER_STATE, MLID,
    PKEY, PORT_GID, Record, SCOPE, group_members, group_slots, groups, route_group, set_group,
};
use crate::layout::trap::Notice;
use crate::layout::{FIRST_MLID, GROUP_WORDS};
use crate::mad::Status;
use crate::state::{Changes, Port};

const FORM: Form = Form {
    len: size_of::<Record>(),
    widths: &[128, 128, 32, 16, 2, 6, 8, 16, 2, 6, 2, 6, 4, 20, 8, 4, 4],
};

mod component {
    pub const MGID: u32 = 0;
    pub const PORT_GID: u32 = 1;
    pub const JOIN_STATE: u32 = 16;
    /// Q_Key, traffic class, P_Key, SL and flow label.
    pub const TO_CREATE: [u32; 5] = [2, 6, 7, 12, 13];
}

fn read_bounds(query: &mut Query<'_>) -> [Bound; 3] {
    let [mtu, rate, lifetime] = BOUNDED;
    [bound(query, 4, mtu, false), bound(query, 8, rate, true), bound(query, 10, lifetime, false)]
}

pub(super) fn find_members(query: &mut Query<'_>) -> Result<(), Status> {
    let (bounds, subnet) = (read_bounds(query), query.subnet);
    let pattern = query.pattern(&FORM);
    for (group, record) in groups(subnet).filter(|(_, record)| within(bounds, record)) {
        let mut records: Vec<_> = group_members(subnet, group)
            .map(|(_, port, state)| of_member(record, port, state))
            .collect();
        // A Get asks about the group, unless it names a member.
        if records.is_empty() || !query.is_table && !query.names(component::PORT_GID) {
            records = vec![record];
        }
        for record in records {
            query.offer(&pattern, |it| it.copy_from_slice(&record))?;
        }
    }
    Ok(())
}

/// The port that joins or leaves, the states that it names, and the group if that exists.
fn membership<'a>(query: &mut Query<'a>) -> Result<(Port<'a>, u64, Option<Group>), Status> {
    if !(query.take(component::PORT_GID) && query.take(component::JOIN_STATE)) {
        return Err(INSUFFICIENT_COMPONENTS);
    }
    let port = query.subnet.end_with_gid(Gid::read(&query.template[PORT_GID], 0, 128));
    let state = Some(JOIN_STATE.get(&query.template)).filter(|&state| state != 0);
    let group = groups(query.subnet).find(|(_, record)| record[..16] == query.template[..16]);
    Ok((port.ok_or(INVALID_GID)?, state.ok_or(INVALID_REQUEST)?, group))
}

pub(super) fn join(query: &mut Query<'_>, changes: &mut Changes) -> Result<(), Status> {
    let ((port, state, existing), bounds) = (membership(query)?, read_bounds(query));
    let (subnet, pattern) = (query.subnet, query.pattern(&FORM));
    let (group, record) = match existing {
        Some((_, record)) if !within(bounds, &record) || !query.fits(&pattern, &record) => {
            return Err(INVALID_REQUEST);
        }
        Some(existing) => existing,
        None if state & KEEPS == 0 => return Err(INVALID_REQUEST),
        None => new_group(query, port, bounds)?,
    };
    let partition = PKEY.get(&record) as u16 & 0x7fff;
    if !port.pkeys().any(|key| key.partition() == partition) {
        return Err(INVALID_REQUEST);
    }
    let vacant = || {
        let mut slots = subnet.part(&subnet.shape.members).iter();
        slots.find(|slot| slot.load(Ordering::Relaxed) == 0).map(|slot| (slot, port, 0))
    };
    let known = group_members(subnet, group).find(|member| member.1 == port);
    let (slot, _, before) = known.or_else(vacant).ok_or(NO_RESOURCES)?;
    set_group(subnet, group, Some(&record));
    if existing.is_none() {
        changes.announce(subnet, Notice::Group { gid: Gid::read(&record, 0, 128), exists: true });
    }
    let word = MEMBER_END.with(MEMBER_GROUP.with(0, group as u64), port.id().unwrap_or(0).into());
    slot.store(MEMBER_STATE.with(word, before | state), Ordering::Relaxed);
    route_group(subnet, group);
    query.answer(&of_member(record, port, before | state));
    Ok(())
}

fn new_group(query: &Query<'_>, creator: Port<'_>, bounds: [Bound; 3]) -> Result<Group, Status> {
    if !component::TO_CREATE.iter().all(|&component| query.names(component)) {
        return Err(INSUFFICIENT_COMPONENTS);
    }
    let is_vacant = |[.., exists]: &[AtomicU64; GROUP_WORDS]| exists.load(Ordering::Relaxed) == 0;
    let group = group_slots(query.subnet).iter().position(is_vacant).ok_or(NO_RESOURCES)?;
    let mut record: Record = *query.template.first_chunk().ok_or(INVALID_REQUEST)?;
    let mlid = FIRST_MLID + group as u16;
    if !query.names(component::MGID) || record[..16] == [0; 16] {
        // The signature of a GID that the administrator has chosen.
        record[..16].copy_from_slice(&(0xff12_a01b_fe80 << 80 | u128::from(mlid)).to_be_bytes());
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
        bounds[1].choose(rates_within(query.subnet.architecture(), creator.megabits())),
        bounds[2].choose([SUBNET_TIMEOUT].into_iter().chain(0..64)),
    ];
    for (at, code) in BOUNDED.into_iter().zip(chosen) {
        record[at] = code.ok_or(INVALID_REQUEST)?;
    }
    Ok((group, record))
}

pub(super) fn leave(query: &mut Query<'_>, changes: &mut Changes) -> Result<(), Status> {
    let ((port, state, existing), subnet) = (membership(query)?, query.subnet);
    let (group, record) = existing.ok_or(INVALID_REQUEST)?;
    let held = group_members(subnet, group).find(|it| it.1 == port && it.2 & state != 0);
    let (slot, _, before) = held.ok_or(INVALID_REQUEST)?;
    let rest = MEMBER_STATE.with(slot.load(Ordering::Relaxed), before & !state);
    slot.store(if before & !state == 0 { 0 } else { rest }, Ordering::Relaxed);
    if group != BROADCAST && !group_members(subnet, group).any(|(.., state)| state & KEEPS != 0) {
        group_members(subnet, group).for_each(|(slot, ..)| slot.store(0, Ordering::Relaxed));
        set_group(subnet, group, None);
        changes.announce(subnet, Notice::Group { gid: Gid::read(&record, 0, 128), exists: false });
    }
    route_group(subnet, group);
    query.answer(&of_member(record, port, before & state));
    Ok(())
}

fn within(bounds: [Bound; 3], record: &Record) -> bool {
    bounds.iter().zip(BOUNDED).all(|(bound, at)| bound.choose([record[at]]).is_some())
}

fn of_member(mut record: Record, port: Port<'_>, state: u64) -> Record {
    record[PORT_GID].copy_from_slice(&port.gid().0);
    JOIN_STATE.set(&mut record, state);
    record
}
