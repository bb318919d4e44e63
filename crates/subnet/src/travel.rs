//! The way of a packet through the forwarding tables (IBA 18.2.4), and that of each copy of a
//! multicast (IBA 18.2.4.3.4).

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, VecDeque};

use softverbs_proto::ids::{Lid, Pkey};

use crate::bits::bits;
use crate::forward::{Cause, Heading};
use crate::layout::link::PortState;
use crate::layout::opa::{self, Map, MapKind};
use crate::layout::{DEFAULT_LANES, port_info};
use crate::state::{Node, Port};

/// Where a packet is dropped, and why.
#[derive(Clone, Copy)]
pub struct Stop<'a> {
    pub at: Port<'a>,
    pub cause: Cause,
}

/// No sane route is longer.
const MAX_HOPS: usize = 255;
const MANAGEMENT_LANE: u64 = 15;

pub(crate) fn stop<T>(at: Port<'_>, cause: Cause) -> Result<T, Stop<'_>> {
    Err(Stop { at, cause })
}

fn admits(port: Port<'_>, pkey: Pkey) -> bool {
    port.key_for(pkey).is_some()
}

/// A switch port has its neighbour's table. That may send with its own keys, and as a limited
/// member where it is a full one.
fn lets_in(port: Port<'_>, pkey: Pkey) -> bool {
    pkey.partition() != 0 && port.pkeys().any(|own| own == pkey || own.partition() == pkey.0)
}

/// The far end, if the link is at least in the state `needed`.
#[inline]
pub(crate) fn cross(output: Port<'_>, needed: PortState) -> Result<Port<'_>, Stop<'_>> {
    match output.peer().filter(|_| output.state() >= needed) {
        // An armed port receives, though it does not send.
        Some(peer) if peer.state() >= needed.min(PortState::Armed) => Ok(peer),
        Some(peer) => stop(peer, Cause::Link),
        None => stop(output, Cause::Link),
    }
}

/// Follows a packet from an end port, and gives the port by which it enters its destination.
/// `visit` gets each port that it leaves by.
pub fn follow<'a>(
    from: Port<'a>,
    heading: Heading,
    visit: impl FnMut(Port<'a>),
) -> Result<Port<'a>, Stop<'a>> {
    travel(from, heading, |switch| switch.forward(heading.dlid), visit)
}

/// `choose` gives the port by which a switch passes the packet on.
#[inline]
fn travel<'a>(
    from: Port<'a>,
    heading: Heading,
    choose: impl Fn(Node<'a>) -> Option<Port<'a>>,
    mut visit: impl FnMut(Port<'a>),
) -> Result<Port<'a>, Stop<'a>> {
    let Heading { dlid, pkey, .. } = heading;
    let needed = if pkey.is_some() { PortState::Active } else { PortState::Init };
    if from.state() < needed {
        return stop(from, Cause::Link);
    }
    let (mut input, mut channel) = (from, heading.sl);
    for hop in 0..MAX_HOPS {
        let (node, end) = (input.node(), input.end());
        if end.has_lid(dlid) {
            return match pkey.filter(|&pkey| !admits(end, pkey)) {
                Some(pkey) => stop(end, Cause::PartitionIn(pkey)),
                None => Ok(input),
            };
        }
        let output = match node.is_switch() {
            true => choose(node).map_or(stop(input, Cause::NoRoute(dlid)), Ok)?,
            false if hop == 0 => from,
            false => return stop(input, Cause::Misdelivered(dlid)),
        };
        if let Some(pkey) = pkey {
            check_partition(input, output, pkey)?;
            channel = channel_to(input, output, channel);
            if lane_from(input, output, channel).is_none() {
                return stop(output, Cause::NoLane(heading.sl));
            }
        }
        input = cross(output, needed)?;
        visit(output);
    }
    stop(input, Cause::Loop(dlid))
}

fn check_partition<'a>(input: Port<'a>, output: Port<'a>, pkey: Pkey) -> Result<(), Stop<'a>> {
    if port_info::ENFORCE_INBOUND.is_set(input.info()) && !lets_in(input, pkey) {
        return stop(input, Cause::PartitionIn(pkey));
    }
    if port_info::ENFORCE_OUTBOUND.is_set(output.info()) && !admits(output, pkey) {
        return stop(output, Cause::PartitionOut(pkey));
    }
    Ok(())
}

/// The service channel on which a packet that is at `input` leaves by `output`. It has come on
/// `channel`, or starts at that end port with that service level. InfiniBand has no channels, and
/// there the service level stands for one.
#[inline]
pub(crate) fn channel_to(input: Port<'_>, output: Port<'_>, channel: u8) -> u8 {
    match input.id() {
        _ if !input.subnet.is_omni_path() => channel,
        Some(_) => input.opa_map(MapKind::SlToSc).get(channel),
        None => {
            Map::between_ports(input.node().lanes(input.number(), output.number())).get(channel)
        }
    }
}

/// The data lane on which `output` sends what has come by `input`, and leaves on `channel`.
#[inline]
pub(crate) fn lane_from(input: Port<'_>, output: Port<'_>, channel: u8) -> Option<u8> {
    if output.subnet.is_omni_path() {
        let lane = output.opa_map(MapKind::ScToVlt).get(channel);
        let is_operational = opa::info::OPERATIONAL_LANES.load(output.opa_words()) > lane.into();
        return (channel != opa::MANAGEMENT && is_operational).then_some(lane);
    }
    let lanes = output.node().lanes(input.number(), output.number());
    let entry = bits(0, 4 * usize::from(channel & 15), 4);
    let lane = (!lanes.is_empty()).then(|| entry.load(lanes) ^ entry.of(DEFAULT_LANES))?;
    (lane != MANAGEMENT_LANE).then_some(lane as u8)
}

/// Like [`follow`], for the copy of a multicast that `member` is to get.
///
/// If the first switch has no entry for the LID, no manager knows of the group. The copy then
/// goes as a unicast would, so that programs need not join.
pub fn follow_copy<'a>(
    from: Port<'a>,
    heading: Heading,
    member: Port<'a>,
    visit: impl FnMut(Port<'a>),
) -> Result<Port<'a>, Stop<'a>> {
    let (mlid, to_member) = (heading.dlid, Heading { dlid: member.lid(), ..heading });
    let entry = from.peer().unwrap_or(from);
    if member == from || entry.node().group_ports(mlid).next().is_none() {
        return follow(from, to_member, visit);
    }
    match branch_to(entry, member, mlid) {
        Some(branch) => travel(from, to_member, |node| branch.get(&node.index).copied(), visit),
        None => stop(member, Cause::OutsideGroup(mlid)),
    }
}

/// The shortest way from `entry`'s switch that the tables allow, whether or not its links work.
fn branch_to<'a>(entry: Port<'a>, member: Port<'a>, mlid: Lid) -> Option<Branch<'a>> {
    let mut reached_by = BTreeMap::from([(entry.node().index, None)]);
    let mut switches = VecDeque::from([entry.node()]);
    while let Some(switch) = switches.pop_front() {
        for output in switch.group_ports(mlid) {
            let next = output.peer().unwrap_or(output);
            if next == member {
                let earlier = |port: &Port<'a>| *reached_by.get(&port.node().index)?;
                let outputs = std::iter::successors(Some(output), earlier);
                return Some(outputs.map(|port| (port.node().index, port)).collect());
            } else if let Entry::Vacant(unreached) = reached_by.entry(next.node().index) {
                unreached.insert(Some(output));
                switches.push_back(next.node());
            }
        }
    }
    None
}

/// The port by which a packet leaves each switch, by the switch's index.
type Branch<'a> = BTreeMap<u32, Port<'a>>;
