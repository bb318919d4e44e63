//! One path through the subnet.

use softverbs_management::Site;
use softverbs_proto::adapter::Adapter;
use softverbs_proto::ids::{Lid, Pkey};
use softverbs_proto::route::Route;
use softverbs_proto::statistics::Class;
use softverbs_subnet::accounting::LaneWalk;
use softverbs_subnet::{Cause, Heading, Port, Subnet, arriving_level, follow, follow_copy};

use super::destination::Destination;
use crate::process::Process;

pub const NO_EPOCH: u64 = u64::MAX;

/// What goes into the headers of a packet.
#[derive(Clone, Copy)]
pub struct Label {
    pub route: Route,
    pub slid: Lid,
    pub pkey: Pkey,
    /// On Omni-Path, the service level that the receiver's table gives the packet.
    pub arriving_sl: Option<u8>,
}

#[derive(Clone, Copy, Default)]
pub struct Tally {
    pub fragments: u64,
    /// Those among them that are not the first of their request.
    pub continuations: u64,
    pub bytes: u64,
    /// The packets that are not the first of their fragment. A short request adds none.
    pub further_packets: u64,
}

impl Tally {
    pub fn packets(&self) -> u64 {
        self.fragments + self.further_packets
    }
}

/// For each class of request.
pub type Tallies = [Tally; Class::ALL.len()];

pub struct Obstacle {
    pub port: u32,
    /// The one on which packets were to leave that port.
    pub lane: u8,
    pub cause: Cause,
    pub text: String,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reach {
    OneWay,
    /// Its packets are answered.
    BothWays,
    /// To one member of a multicast group.
    Member,
}

pub struct Path {
    pub destination: Destination,
    pub reach: Reach,
    pub epoch: u64,
    pub label: Label,
    pub obstacle: Option<Box<Obstacle>>,
    /// The ports that packets leave by, and those that their answers leave by.
    pub hops: [Vec<u32>; 2],
    pub tallies: Tallies,
}

impl Path {
    pub fn find(
        subnet: Subnet<'_>,
        adapter: Adapter,
        to: Destination,
        pkey: Pkey,
        reach: Reach,
    ) -> Self {
        let from = subnet.end(adapter.port.id);
        let slid = Lid(from.lid().0 | u16::from(to.path_bits) & ((1 << from.lmc()) - 1));
        let dlid = match (to.dlid, to.route) {
            (Lid(0), Route::Adapter(id)) => subnet.end(id).lid(),
            (dlid, _) => dlid,
        };
        let [mut out, mut back] = <[Vec<u32>; 2]>::default();
        let heading = Heading { dlid, sl: to.sl, pkey: Some(pkey) };
        let visit = |port: Port<'_>| out.push(port.index());
        let there = match (reach, to.route) {
            (Reach::Member, Route::Adapter(id)) => {
                follow_copy(from, heading, subnet.end(id), visit)
            }
            _ => follow(from, heading, visit),
        };
        let arrival = there.map(Port::end).and_then(|end| {
            if reach == Reach::BothWays {
                let heading = Heading { dlid: slid, pkey: end.key_for(pkey), ..heading };
                follow(end, heading, |port| back.push(port.index()))?;
            }
            Ok(end)
        });
        let is_address_wrong = || reach != Reach::Member && subnet.end_with_lid(dlid).is_none();
        let (route, obstacle) = match arrival {
            Ok(end) => (
                end.id().filter(|&id| to.route.reaches(id)).map_or(Route::Nowhere, Route::Adapter),
                None,
            ),
            // Then the subnet is not to blame.
            Err(stop) if stop.at != from && is_address_wrong() => (Route::Nowhere, None),
            Err(stop) => {
                let way = if there.is_ok() { "on the way back, " } else { "" };
                let (port, text) = (stop.at.index(), format!("{way}{stop}"));
                let mut walk = LaneWalk::new(Some(to.sl));
                for &hop in if there.is_ok() { &back } else { &out } {
                    walk.leave_by(subnet.port(hop));
                }
                let lane = walk.leave_by(stop.at);
                (Route::Nowhere, Some(Box::new(Obstacle { port, lane, cause: stop.cause, text })))
            }
        };
        let arriving_sl = arriving_level(from, to.sl, out.iter().map(|&hop| subnet.port(hop)));
        let (label, hops) = (Label { route, slid, pkey, arriving_sl }, [out, back]);
        let (epoch, tallies) = (NO_EPOCH, Tallies::default());
        Self { destination: to, reach, epoch, label, obstacle, hops, tallies }
    }

    /// On Ethernet, where the address alone says who gets a packet.
    pub fn without_subnet(destination: Destination, label: Label, reach: Reach) -> Self {
        let (obstacle, hops, tallies) = Default::default();
        Self { destination, reach, epoch: NO_EPOCH, label, obstacle, hops, tallies }
    }

    fn exists(&self) -> bool {
        self.label.route != Route::Nowhere || self.obstacle.is_some()
    }
}

/// Whether a port has the address.
pub fn exists(process: &Process, adapter: Adapter, to: Destination) -> bool {
    let path = |site| Path::find(Site::subnet(site), adapter, to, Pkey::DEFAULT, Reach::OneWay);
    process.subnet.site(adapter).map_or(to.route != Route::Nowhere, |site| path(site).exists())
}

/// What would stop a connection in the partition that comes first in the port's table.
pub fn obstacle_between(site: &Site, from: Adapter, to: u16) -> Option<String> {
    let (subnet, destination) = (site.subnet(), Destination::ANYWHERE.of_member(to));
    let pkey = subnet.end(from.port.id).pkey(0);
    let obstacle = Path::find(subnet, from, destination, pkey, Reach::BothWays).obstacle?;
    // An address of the machine resolves to the port itself, which may be a limited member.
    (to != from.port.id || obstacle.cause == Cause::Link).then_some(obstacle.text)
}
