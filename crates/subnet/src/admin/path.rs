//! PathRecord (IBA 15.2.5.16): a path exists if the forwarding tables carry it both ways.

use softverbs_proto::attributes::SUBNET_TIMEOUT;
use softverbs_proto::ids::{Gid, Lid, Pkey};
use softverbs_wire::layout::Field;

use super::query::{
    Form, INSUFFICIENT_COMPONENTS, INVALID_GID, LONGEST_TABLE, NO_RESOURCES, Query,
};
use super::selector::{bound, rates_within};
use crate::bits::{Bits, bits};
use crate::forward::Heading;
use crate::layout::port_info::NEIGHBOUR_MTU;
use crate::mad::Status;
use crate::routing::is_in_service;
use crate::state::Port;
use crate::travel::follow;

/// Every component is either looked at here, or copied from the query.
const FORM: Form = Form { len: 64, widths: &[] };

const PATH_COUNT: Bits = bits(49, 1, 7);
pub(super) const PKEY: Bits = bits(50, 0, 16);
pub(super) const SL: Bits = bits(53, 4, 4);
const REVERSIBLE: Bits = bits(49, 0, 1);
/// The service ID, flow label, hop limit, traffic class and QoS class, with their components.
const COPIED: [(u32, Bits); 6] = [
    (0, bits(0, 0, 32)),
    (1, bits(4, 0, 32)),
    (8, bits(44, 4, 20)),
    (9, bits(47, 0, 8)),
    (10, bits(48, 0, 8)),
    (14, bits(52, 0, 12)),
];

/// An end of a path: the components of its GID and LID, and their places.
pub(super) struct Side {
    pub gid: (u32, usize),
    pub lid: (u32, Bits),
}

pub(super) const DESTINATION: Side = Side { gid: (2, 8), lid: (4, bits(40, 0, 16)) };
pub(super) const SOURCE: Side = Side { gid: (3, 24), lid: (5, bits(42, 0, 16)) };

/// The most that all links of a path can do.
struct Capacity {
    mtu: u8,
    megabits: u32,
}

/// The ports that the query allows at one end, each with its LIDs there.
fn candidates<'a>(query: &Query<'a>, side: &Side) -> Result<Vec<(Port<'a>, Vec<Lid>)>, Status> {
    let lid = query.names(side.lid.0).then(|| Lid(side.lid.1.get(&query.template) as u16));
    let ports: Vec<_> = match query.names(side.gid.0) {
        true => {
            let gid = Gid::read(&query.template, 8 * side.gid.1, 128);
            vec![query.subnet.end_with_gid(gid).ok_or(INVALID_GID)?]
        }
        false => query.subnet.ends().collect(),
    };
    let with_lids = |port: Port<'a>| {
        let own = port.lids().map(|lid| Lid(lid as u16));
        (port, own.filter(|&own| lid.is_none_or(|lid| lid == own)).collect::<Vec<_>>())
    };
    let named = ports.into_iter().filter(|port| lid.is_none_or(|lid| port.has_lid(lid)));
    Ok(named.filter(|&port| is_in_service(port)).map(with_lids).collect())
}

pub(super) fn find_paths(query: &mut Query<'_>) -> Result<(), Status> {
    let is_named = |side: &Side| query.names(side.gid.0) || query.names(side.lid.0);
    if !(query.is_table || is_named(&SOURCE) && is_named(&DESTINATION)) {
        return Err(INSUFFICIENT_COMPONENTS);
    }
    let (sources, destinations) = (candidates(query, &SOURCE)?, candidates(query, &DESTINATION)?);
    if sources.len() * destinations.len() * FORM.len > LONGEST_TABLE {
        return Err(NO_RESOURCES);
    }
    let given = |component, field: Bits| query.names(component).then(|| field.get(&query.template));
    let (pkey, sl) = (given(13, PKEY).map(|key| Pkey(key as u16)), given(15, SL).unwrap_or(0));
    let most = if query.is_table { given(12, PATH_COUNT).filter(|&it| it > 0) } else { Some(1) };
    let mut common = [0; FORM.len];
    COPIED.iter().for_each(|&(it, field)| field.set(&mut common, given(it, field).unwrap_or(0)));
    REVERSIBLE.set(&mut common, true);
    SL.set(&mut common, sl);
    let bounds =
        [bound(query, 16, 54, false), bound(query, 18, 55, true), bound(query, 20, 56, false)];
    let pattern = query.pattern(&FORM);

    for ((from, slids), (to, dlids)) in pairs(&sources, &destinations) {
        let Some(pkey) = shared_partition(*from, *to, pkey) else { continue };
        let describe = |(&slid, &dlid)| {
            let can = capacity([(*from, dlid), (*to, slid)], pkey, sl as u8)?;
            let mut record = common;
            for (side, port, Lid(lid)) in [(SOURCE, from, slid), (DESTINATION, to, dlid)] {
                record[side.gid.1..][..16].copy_from_slice(&port.gid().0);
                side.lid.1.set(&mut record, lid);
            }
            PKEY.set(&mut record, pkey.0);
            record[54] = bounds[0].choose((1..=can.mtu).rev())?;
            record[55] =
                bounds[1].choose(rates_within(from.subnet.architecture(), can.megabits))?;
            record[56] = bounds[2].choose([if from == to { 0 } else { SUBNET_TIMEOUT }])?;
            Some(record)
        };
        for path in pairs(slids, dlids).filter_map(describe).take(most.unwrap_or(u64::MAX) as usize)
        {
            query.offer(&pattern, |record| record.copy_from_slice(&path))?;
        }
    }
    Ok(())
}

fn pairs<'t, T>(left: &'t [T], right: &'t [T]) -> impl Iterator<Item = (&'t T, &'t T)> {
    left.iter().flat_map(move |one| right.iter().map(move |other| (one, other)))
}

/// The source's key for a partition that the two may talk in.
fn shared_partition(from: Port<'_>, to: Port<'_>, wanted: Option<Pkey>) -> Option<Pkey> {
    let is_wanted = |key: &Pkey| wanted.is_none_or(|wanted| wanted.partition() == key.partition());
    let mut keys = from
        .pkeys()
        .filter(|key| key.partition() != 0)
        .filter(is_wanted)
        .filter_map(|key| strongest_key(from, key));
    keys.find(|&key| to.key_for(key).is_some())
}

/// A port may be both a limited and a full member of a partition, as all are of Omni-Path's for
/// management.
fn strongest_key(port: Port<'_>, pkey: Pkey) -> Option<Pkey> {
    port.pkeys().filter(|own| own.partition() == pkey.partition()).max_by_key(|own| own.0)
}

/// `ways` has each end, with the LID that it sends to.
fn capacity(ways: [(Port<'_>, Lid); 2], pkey: Pkey, sl: u8) -> Option<Capacity> {
    let mtu = ways[0].0.subnet.architecture().link_mtu() as u8;
    let mut can = Capacity { mtu, megabits: u32::MAX };
    for (from, dlid) in ways {
        let mut limit = |port: Port<'_>| {
            can.mtu = can.mtu.min(NEIGHBOUR_MTU.load(port.info()) as u8);
            can.megabits = can.megabits.min(port.megabits());
        };
        limit(from);
        follow(from, Heading { dlid, sl, pkey: strongest_key(from, pkey) }, limit).ok()?;
    }
    Some(can)
}
