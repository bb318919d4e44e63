//! Finds the links, with their rates and delays, that a QP's fragments and their responses cross.

use softverbs_proto::adapter::Adapter;
use softverbs_proto::ids::Qpn;
use softverbs_proto::pacing;
use softverbs_proto::qp::{QpAttr, Transport};
use softverbs_proto::route::{Route, without_side};
use softverbs_subnet::cable;
use softverbs_timing::{Cable, Leg, UNLIMITED, ethernet_leg};

use crate::carrier::shm::Peer;
use crate::process::Process;
use crate::qp::routing::{Destination, outputs};

/// A QP on this machine that a fragment goes to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Receiver {
    qpn: Qpn,
    destination: Destination,
    is_multicast: bool,
    /// What its process's options say of its cable.
    cable: Cable,
}

impl Receiver {
    /// `peer` has the QP. An address that every adapter shares leads to the one that the QP is on.
    pub fn new(process: &Process, peer: &Peer, qpn: Qpn, mut destination: Destination) -> Self {
        if destination.route == Route::AnyAdapter
            && destination.dlid.0 == 0
            && let Some(identity) = peer.segment().and_then(|it| it.qp(qpn)?.1.identity())
        {
            destination = destination.of_member(without_side(identity.adapter));
        }
        Self { qpn, destination, is_multicast: false, cable: process.board.cable(peer.member) }
    }

    #[must_use]
    pub fn in_group(self) -> Self {
        Self { is_multicast: true, ..self }
    }
}

/// What a QP's paths depend on, besides its receivers.
#[derive(Clone, Copy)]
pub struct Origin<'a> {
    pub adapter: Adapter,
    pub transport: Transport,
    pub attr: &'a QpAttr,
}

impl Origin<'_> {
    /// In bits per second: that of `ibv_modify_qp_rate_limit`, and that of the QP's address.
    fn limits(self) -> [Option<u64>; 2] {
        let static_rate = pacing::static_limit(self.attr.address.static_rate);
        let rate_limit = Some(1000 * u64::from(self.attr.rate_limit)).filter(|&it| it > 0);
        [rate_limit, static_rate.filter(|_| !self.transport.names_destination())]
    }

    fn epoch(self, process: &Process) -> u64 {
        softverbs_management::Epoch::of(process.subnet.site(self.adapter)).get()
    }

    /// A quick test. If it is false, nothing on the way to the receivers takes time.
    pub fn may_be_timed(self, process: &Process, receivers: &[Receiver]) -> bool {
        let site = process.subnet.site(self.adapter);
        process.settings.cable.is_timed()
            || receivers.iter().any(|receiver| receiver.cable.is_timed())
            || self.limits() != [None; 2]
            || site.is_some_and(|site| cable::is_any_set(site.subnet()))
    }
}

pub struct TimedPaths {
    receivers: Vec<Receiver>,
    epoch: u64,
    limits: [Option<u64>; 2],
    /// To all receivers together, and back from a lone one.
    pub legs: [Leg; 2],
    /// To each receiver.
    delays: Vec<u64>,
    /// The QP's own, which holds for what it sends.
    pub limit: u64,
}

impl TimedPaths {
    pub fn find(process: &Process, origin: Origin<'_>, receivers: &[Receiver]) -> Self {
        let (epoch, limits) = (origin.epoch(process), origin.limits());
        let (mut legs, mut delays) = (<[Leg; 2]>::default(), Vec::new());
        for receiver in receivers {
            let [out, back] = legs_to(process, origin, receiver);
            delays.push(out.delay);
            legs[0].join(&out);
            (legs[0].delay, legs[1]) = (out.delay, back);
        }
        // A static rate that only matches the path's slowest link, as a path record's does, is no
        // limit.
        let static_rate = limits[1].filter(|&rate| rate < nominal_rate(process, origin, &legs[0]));
        let limit = [limits[0], static_rate].into_iter().flatten().fold(UNLIMITED, u64::min);
        Self { receivers: receivers.into(), epoch, limits, legs, delays, limit }
    }

    pub fn is_current(
        &self,
        process: &Process,
        origin: Origin<'_>,
        receivers: &[Receiver],
    ) -> bool {
        self.receivers == receivers
            && (self.epoch, self.limits) == (origin.epoch(process), origin.limits())
    }

    pub fn is_timed(&self) -> bool {
        self.limit < UNLIMITED
            || self.legs.iter().any(Leg::is_timed)
            || self.delays.iter().any(|&delay| delay > 0)
    }

    pub fn round_trip(&self) -> u64 {
        self.legs.iter().map(|leg| leg.delay).sum()
    }

    pub fn delay_to(&self, qpn: Qpn) -> u64 {
        let at = self.receivers.iter().position(|receiver| receiver.qpn == qpn);
        at.map_or(self.legs[0].delay, |at| self.delays[at])
    }
}

fn legs_to(process: &Process, origin: Origin<'_>, receiver: &Receiver) -> [Leg; 2] {
    let (adapter, own, theirs) = (origin.adapter, process.settings.cable, receiver.cable);
    let Some(subnet) = process.subnet.site(adapter).map(|site| site.subnet()) else {
        let far = receiver.destination.port(process, adapter).unwrap_or(adapter.port.id);
        let (near, far) = ((adapter.port.id, own), (far, theirs));
        let megabits = adapter.port_attr().megabits();
        return [[near, far], [far, near]].map(|ends| ethernet_leg(ends, megabits));
    };
    let pkey = process.subnet.port(adapter).pkey(origin.attr.pkey_index);
    let (destination, near) = (receiver.destination, subnet.end(adapter.port.id));
    let [out, back] = outputs(subnet, adapter, destination, pkey, receiver.is_multicast);
    let far = out.last().and_then(|&last| subnet.port(last).peer()).unwrap_or(near);
    [
        cable::leg(near, &out, destination.sl(), [own, theirs]),
        cable::leg(far, &back, destination.sl(), [theirs, own]),
    ]
}

/// What the width and speed of the slowest link give, in bits per second.
fn nominal_rate(process: &Process, origin: Origin<'_>, leg: &Leg) -> u64 {
    let site = process.subnet.site(origin.adapter);
    let megabits = |port| Some(site?.subnet().port(port).megabits());
    let slowest = leg.hops.iter().filter_map(|hop| megabits(hop.port)).min();
    1_000_000 * u64::from(slowest.unwrap_or_else(|| origin.adapter.port_attr().megabits()))
}
