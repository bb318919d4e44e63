//! The way of a packet through the forwarding tables, and what can stop it (IBA 18.2.4).

use std::fmt;

use softverbs_proto::ids::{Lid, Pkey};

use crate::agent::{port_info, switch_info};
use crate::bits::bits;
use crate::counters::Counter;
use crate::link::{PhysicalState, PortState};
use crate::state::{Changes, DEFAULT_LANES, Node, Port};

/// No sane route is longer.
const MAX_HOPS: usize = 255;
const MANAGEMENT_LANE: u64 = 15;

/// What switches look at.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Heading {
    pub dlid: Lid,
    pub sl: u8,
    /// `None` for an SMP, which belongs to no partition and needs no link to be active.
    pub pkey: Option<Pkey>,
}

/// Where a packet is dropped, and why.
#[derive(Clone, Copy)]
pub struct Stop<'a> {
    pub at: Port<'a>,
    pub cause: Cause,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// The port's link is not in a state to carry the packet.
    Link,
    /// The switch that it came into has no port for the LID.
    NoRoute(Lid),
    /// It came to an end port that has another LID.
    Misdelivered(Lid),
    Loop(Lid),
    /// The multicast tables do not lead to the port.
    OutsideGroup(Lid),
    /// The service level is mapped to no data lane.
    NoLane(u8),
    /// The port's table has no key that admits this one.
    PartitionIn(Pkey),
    PartitionOut(Pkey),
    /// An SMP lacks the port's M_Key.
    ManagementKey,
    /// A directed route that leads nowhere, or a request that its agent ignores.
    Malformed,
}

impl<'a> Port<'a> {
    pub(crate) fn stop<T>(self, cause: Cause) -> Result<T, Stop<'a>> {
        Err(Stop { at: self, cause })
    }

    /// The entry of its table that admits a packet with this key, and goes into the answer.
    pub fn key_for(self, pkey: Pkey) -> Option<Pkey> {
        self.pkeys().find(|own| own.admits(pkey))
    }

    fn admits(self, pkey: Pkey) -> bool {
        self.key_for(pkey).is_some()
    }

    /// A switch port has its neighbour's table. That may send with its own keys, and as a limited
    /// member where it is a full one.
    fn lets_in(self, pkey: Pkey) -> bool {
        pkey.partition() != 0 && self.pkeys().any(|own| own == pkey || own.partition() == pkey.0)
    }

    /// The far end, if the link is at least in the state `needed`.
    #[inline]
    pub(crate) fn cross(self, needed: PortState) -> Result<Self, Stop<'a>> {
        match self.peer().filter(|_| self.state() >= needed) {
            // An armed port receives, though it does not send.
            Some(peer) if peer.state() >= needed.min(PortState::Armed) => Ok(peer),
            Some(peer) => peer.stop(Cause::Link),
            None => self.stop(Cause::Link),
        }
    }

    /// Follows a packet from this end port, and gives the port by which it enters its destination.
    /// `visit` gets each port that it leaves by.
    pub fn follow(self, heading: Heading, visit: impl FnMut(Self)) -> Result<Self, Stop<'a>> {
        self.travel(heading, |switch| switch.forward(heading.dlid), visit)
    }

    /// `choose` gives the port by which a switch passes the packet on.
    #[inline]
    pub(crate) fn travel(
        self,
        heading: Heading,
        choose: impl Fn(Node<'a>) -> Option<Self>,
        mut visit: impl FnMut(Self),
    ) -> Result<Self, Stop<'a>> {
        let Heading { dlid, pkey, .. } = heading;
        let needed = if pkey.is_some() { PortState::Active } else { PortState::Init };
        if self.state() < needed {
            return self.stop(Cause::Link);
        }
        let mut input = self;
        for hop in 0..MAX_HOPS {
            let (node, end) = (input.node(), input.end());
            if end.has_lid(dlid) {
                return match pkey.filter(|&pkey| !end.admits(pkey)) {
                    Some(pkey) => end.stop(Cause::PartitionIn(pkey)),
                    None => Ok(input),
                };
            }
            let output = match node.is_switch() {
                true => choose(node).map_or(input.stop(Cause::NoRoute(dlid)), Ok)?,
                false if hop == 0 => self,
                false => return input.stop(Cause::Misdelivered(dlid)),
            };
            if let Some(pkey) = pkey {
                input.check_passage(output, pkey, heading.sl)?;
            }
            input = output.cross(needed)?;
            visit(output);
        }
        input.stop(Cause::Loop(dlid))
    }

    fn check_passage(self, output: Self, pkey: Pkey, sl: u8) -> Result<(), Stop<'a>> {
        if port_info::ENFORCE_INBOUND.is_set(self.info()) && !self.lets_in(pkey) {
            return self.stop(Cause::PartitionIn(pkey));
        }
        if port_info::ENFORCE_OUTBOUND.is_set(output.info()) && !output.admits(pkey) {
            return output.stop(Cause::PartitionOut(pkey));
        }
        let (lanes, lane) = (
            self.node().lanes(self.number(), output.number()),
            bits(0, 4 * usize::from(sl & 15), 4),
        );
        match lanes.is_empty() || lane.load(lanes) ^ lane.of(DEFAULT_LANES) == MANAGEMENT_LANE {
            true => output.stop(Cause::NoLane(sl)),
            false => Ok(()),
        }
    }
}

impl<'a> Node<'a> {
    /// The external port that the linear forwarding table names.
    #[inline]
    pub(crate) fn forward(self, Lid(lid): Lid) -> Option<Port<'a>> {
        let (table, at) = (self.linear_table(), usize::from(lid));
        let known =
            at / 8 < table.len() && u64::from(lid) <= switch_info::TOP.load(self.switch_info());
        let number = known.then(|| !bits(at, 0, 8).load(table) as u8);
        self.port(number.filter(|&number| number != 0)?)
    }
}

impl Stop<'_> {
    /// Counts a packet from `source` that was dropped here.
    pub fn count(self, source: Lid, changes: &mut Changes) {
        let counter = match self.cause {
            Cause::Link | Cause::NoLane(_) => Counter::XmitDiscards,
            Cause::NoRoute(_) | Cause::Loop(_) => Counter::SwitchRelayErrors,
            Cause::PartitionOut(_) => Counter::XmitConstraintErrors,
            Cause::PartitionIn(pkey) if self.at.id().is_some() => {
                return self.at.violate_partition(source, pkey, changes);
            }
            Cause::PartitionIn(_) => Counter::RcvConstraintErrors,
            Cause::Misdelivered(_) | Cause::OutsideGroup(_) => return,
            Cause::ManagementKey | Cause::Malformed => return,
        };
        self.at.add(counter, 1);
    }

    fn describe_link(self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let at = self.at;
        let Some(peer) = at.peer() else { return write!(f, "{at} has no cable") };
        let disabled =
            [at, peer].into_iter().find(|it| it.physical_state() == PhysicalState::Disabled);
        write!(f, "the link from {at} to {peer} is ")?;
        match (at.state(), disabled) {
            (PortState::Down, Some(port)) => write!(f, "down, since {port} is disabled"),
            (PortState::Down, None) => f.write_str("down"),
            (state, _) => write!(f, "in the {state:?} state, until a subnet manager activates it"),
        }
    }
}

impl fmt::Display for Stop<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (at, node) = (self.at, self.at.node());
        match self.cause {
            Cause::Link => self.describe_link(f),
            Cause::NoRoute(Lid(lid)) => write!(f, "switch {node} has no route to LID {lid}"),
            Cause::Misdelivered(Lid(lid)) => {
                write!(f, "the route to LID {lid} ends at {at}, which has LID {}", at.lid().0)
            }
            Cause::Loop(Lid(lid)) => write!(f, "the route to LID {lid} loops through {node}"),
            Cause::OutsideGroup(Lid(lid)) => write!(f, "{at} has not joined group {lid:#x}"),
            Cause::NoLane(sl) => write!(f, "{at} maps service level {sl} to no data lane"),
            Cause::PartitionIn(pkey) | Cause::PartitionOut(pkey) => {
                write!(f, "no entry in the P_Key table of {at} admits P_Key {pkey}")
            }
            Cause::ManagementKey => write!(f, "{at} is protected by another M_Key"),
            Cause::Malformed => write!(f, "{at} discards the packet"),
        }
    }
}

impl fmt::Debug for Stop<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
