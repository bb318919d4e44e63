//! The ways through the subnet that a QP sends by.
//!
//! A path is found once for each epoch of the subnet. Sending compares that epoch and adds to a
//! tally of the QP's own, which the progress thread later adds to every port on the path.

use std::collections::BTreeMap;

use softverbs_management::{Epoch, Site};
use softverbs_proto::adapter::{Adapter, AddressError, Route};
use softverbs_proto::address::AddressVector;
use softverbs_proto::ids::{Lid, Pkey};
use softverbs_proto::qp::Transport;
use softverbs_proto::responder::Request;
use softverbs_proto::retry::Setback;
use softverbs_subnet::{Cause, Heading, Port, Stop, Subnet, Traffic};

use super::Core;
use crate::node::Node;

const NO_EPOCH: u64 = u64::MAX;
/// LRH, BTH and ICRC; then the extension headers of a datagram, a read or an acknowledgement.
const HEADERS: u64 = 8 + 12 + 4;
const DETH: u64 = 8;
const RETH: u64 = 16;
const AETH: u64 = 4;

/// Where an address says to send.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Destination {
    /// The adapters that would take the packet, if it came to them.
    pub route: Route,
    /// Zero stands for the LID of the adapter that `route` names. If that names none, the packet
    /// goes round the subnet.
    pub dlid: Lid,
    sl: u8,
    path_bits: u8,
}

impl Destination {
    pub const ANYWHERE: Self = Self { route: Route::AnyAdapter, dlid: Lid(0), sl: 0, path_bits: 0 };

    pub fn of(
        node: &Node,
        adapter: Adapter,
        address: &AddressVector,
    ) -> Result<Self, AddressError> {
        let route = adapter.route(address)?;
        let Some(site) = node.site(adapter) else { return Ok(Self { route, ..Self::ANYWHERE }) };
        let route = match address.grh {
            Some(grh) => site
                .subnet()
                .end_with_gid(grh.dgid)
                .and_then(Port::id)
                .map_or(Route::Nowhere, Route::Adapter),
            None if address.dlid == Lid(0) => Route::Nowhere,
            None => route,
        };
        Ok(Self {
            route,
            dlid: address.dlid,
            sl: address.sl & 15,
            path_bits: address.src_path_bits,
        })
    }

    /// For the copy of a multicast that goes to a member on this adapter.
    pub fn of_member(self, adapter: u16) -> Self {
        Self { route: Route::Adapter(adapter), dlid: Lid(0), ..self }
    }

    /// The id of the port that has the address, whether or not that can be reached.
    pub fn port(self, node: &Node, adapter: Adapter) -> Option<u16> {
        match self.route {
            Route::Adapter(id) => Some(id),
            _ => node.site(adapter)?.subnet().end_with_lid(self.dlid)?.id(),
        }
    }

    /// Whether a port has the address.
    pub fn exists(self, node: &Node, adapter: Adapter) -> bool {
        let path = |site| Path::find(Site::subnet(site), adapter, self, Pkey::DEFAULT, false);
        node.site(adapter).map_or(self.route != Route::Nowhere, |site| path(site).exists())
    }
}

/// What would stop a connection in the partition that comes first in the port's table.
pub fn obstacle_between(site: &Site, from: Adapter, to: u16) -> Option<String> {
    let (subnet, to) = (site.subnet(), Destination::ANYWHERE.of_member(to));
    Some(Path::find(subnet, from, to, subnet.end(from.port.id).pkey(0), true).obstacle?.text)
}

/// What goes into the headers of a packet.
#[derive(Clone, Copy)]
pub struct Label {
    pub route: Route,
    pub slid: Lid,
    pub pkey: Pkey,
}

#[derive(Clone, Copy, Default)]
struct Tally {
    pieces: u64,
    packets: u64,
    bytes: u64,
}

/// Of pieces that carry data, and of those that fetch it.
type Tallies = [Tally; 2];

struct Obstacle {
    port: u32,
    cause: Cause,
    text: String,
}

struct Path {
    destination: Destination,
    epoch: u64,
    label: Label,
    obstacle: Option<Box<Obstacle>>,
    /// The ports that packets leave by, and those that their answers leave by.
    hops: [Vec<u32>; 2],
    tallies: Tallies,
    is_multicast: bool,
}

impl Path {
    fn find(
        subnet: Subnet<'_>,
        adapter: Adapter,
        to: Destination,
        pkey: Pkey,
        both_ways: bool,
    ) -> Self {
        let from = subnet.end(adapter.port.id);
        let slid = Lid(from.lid().0 | u16::from(to.path_bits) & ((1 << from.lmc()) - 1));
        let dlid = match (to.dlid, to.route) {
            (Lid(0), Route::Adapter(id)) => subnet.end(id).lid(),
            (dlid, _) => dlid,
        };
        let [mut out, mut back] = <[Vec<u32>; 2]>::default();
        let heading = Heading { dlid, sl: to.sl, pkey: Some(pkey) };
        let arrival = from.follow(heading, |port| out.push(port.index())).and_then(|input| {
            if both_ways {
                let own = input.end().pkeys().find(|own| own.admits(pkey));
                input.end().follow(Heading { dlid: slid, pkey: own, ..heading }, |port| {
                    back.push(port.index())
                })?;
            }
            Ok(input.end())
        });
        let (route, obstacle) = match arrival {
            Ok(end) => (
                end.id().filter(|&id| to.route.reaches(id)).map_or(Route::Nowhere, Route::Adapter),
                None,
            ),
            // A wrong address is to blame, and not the subnet.
            Err(stop) if stop.at != from && subnet.end_with_lid(dlid).is_none() => {
                (Route::Nowhere, None)
            }
            Err(stop) => {
                let way = if back.is_empty() { "" } else { "on the way back, " };
                let (port, text) = (stop.at.index(), format!("{way}{stop}"));
                (Route::Nowhere, Some(Box::new(Obstacle { port, cause: stop.cause, text })))
            }
        };
        let (label, hops) = (Label { route, slid, pkey }, [out, back]);
        let tallies = Tallies::default();
        Self {
            destination: to,
            epoch: NO_EPOCH,
            label,
            obstacle,
            hops,
            tallies,
            is_multicast: false,
        }
    }

    fn exists(&self) -> bool {
        self.label.route != Route::Nowhere || self.obstacle.is_some()
    }

    /// What has gone each way since the last call.
    fn take_traffic(&mut self, transport: Transport) -> [Traffic; 2] {
        let ([sent, fetched], is_multicast) =
            (std::mem::take(&mut self.tallies), self.is_multicast);
        let headers = HEADERS + if transport == Transport::Ud { DETH } else { 0 };
        let acks = if transport.is_reliable() { sent.pieces } else { 0 };
        let out = sent.bytes + sent.packets * headers + fetched.pieces * (HEADERS + RETH);
        let back = fetched.bytes + (fetched.packets + acks) * (HEADERS + AETH);
        [(sent.packets + fetched.pieces, out), (fetched.packets + acks, back)]
            .map(|(packets, bytes)| Traffic { packets, bytes, is_multicast })
    }
}

pub struct Paths {
    epoch: Epoch,
    /// The path in use, as far as sending needs it. Without an epoch, the next piece looks again.
    current: (Destination, u64),
    pub label: Label,
    tallies: Tallies,
    /// In the order of their destinations, with the index of the one in use.
    known: Vec<Path>,
    at: usize,
    /// The node knows that there is traffic to count.
    is_listed: bool,
}

impl Paths {
    pub fn new(node: &Node, adapter: Adapter) -> Self {
        Self {
            epoch: Epoch::of(node.site(adapter)),
            current: (Destination::ANYWHERE, NO_EPOCH),
            label: Label { route: Route::Nowhere, slid: Lid(0), pkey: Pkey::DEFAULT },
            tallies: Tallies::default(),
            known: Vec::new(),
            at: usize::MAX,
            is_listed: false,
        }
    }

    /// Whether the label still holds, for a QP that has one destination.
    #[inline(always)]
    pub fn is_current(&self) -> bool {
        self.current.1 == self.epoch.get()
    }

    #[inline(always)]
    pub fn count(&mut self, request: &Request) {
        let tally = &mut self.tallies[usize::from(request.opcode.returns_data())];
        tally.pieces += 1;
        tally.packets += u64::from(request.mtu.packets(request.len));
        tally.bytes += u64::from(request.len);
    }

    /// Stops using the current path.
    fn put_down(&mut self) {
        let tallies = std::mem::take(&mut self.tallies);
        self.current.1 = NO_EPOCH;
        for (sum, tally) in
            self.known.get_mut(self.at).iter_mut().flat_map(|it| &mut it.tallies).zip(tallies)
        {
            sum.pieces += tally.pieces;
            sum.packets += tally.packets;
            sum.bytes += tally.bytes;
        }
    }

    /// What stopped the last piece, if the subnet did.
    pub fn obstacle(&self) -> Option<&str> {
        Some(&self.known.get(self.at)?.obstacle.as_ref()?.text)
    }

    /// What it means that a reliable request could not be sent. A subnet may be mended.
    pub fn setback(&self) -> Setback {
        if self.obstacle().is_some() { Setback::Silence } else { Setback::Gone }
    }
}

impl Core {
    /// Makes `paths.label` that of the way to `destination`.
    #[inline]
    pub(super) fn take_path(&mut self, node: &Node, destination: Destination, is_multicast: bool) {
        if self.paths.current != (destination, self.paths.epoch.get()) {
            self.change_path(node, destination, is_multicast);
        }
    }

    #[inline(never)]
    fn change_path(&mut self, node: &Node, destination: Destination, is_multicast: bool) {
        let epoch = self.paths.epoch.get();
        let site = node.site(self.setup.adapter).filter(|_| destination != Destination::ANYWHERE);
        self.paths.put_down();
        let Some(site) = site else {
            let paths = &mut self.paths;
            (paths.current, paths.label.route, paths.at) =
                ((destination, epoch), destination.route, usize::MAX);
            return;
        };
        self.find_path(node, destination, is_multicast);
        let (paths, path) = (&self.paths, &self.paths.known[self.paths.at]);
        let (label, is_listed) = (path.label, paths.is_listed);
        match path.obstacle.as_deref() {
            // Every piece comes this way, so that each is counted.
            Some(&Obstacle { port, cause, .. }) => site.change(|subnet, changes| {
                Stop { at: subnet.port(port), cause }.count(label.slid, changes);
            }),
            None => self.paths.current = (destination, path.epoch),
        }
        (self.paths.label, self.paths.is_listed) = (label, true);
        if !is_listed {
            node.note_traffic(self.setup.index);
        }
    }

    /// Brings the path to `destination` up to date, and points `paths.at` to it.
    pub(super) fn find_path(&mut self, node: &Node, destination: Destination, is_multicast: bool) {
        let (adapter, transport) = (self.setup.adapter, self.setup.identity.transport);
        let Some(site) = node.site(adapter) else {
            self.paths.label.route = destination.route;
            return;
        };
        let (subnet, epoch, known) = (site.subnet(), self.paths.epoch.get(), &mut self.paths.known);
        let find = || {
            let pkey = node.port(adapter).pkey(self.attr.pkey_index);
            Path {
                epoch,
                is_multicast,
                ..Path::find(subnet, adapter, destination, pkey, transport.is_reliable())
            }
        };
        let key = |path: &Path| (path.destination, path.is_multicast);
        self.paths.at = match known.binary_search_by_key(&(destination, is_multicast), key) {
            Ok(at) if known[at].epoch == epoch => at,
            Ok(at) => {
                count(subnet, adapter, transport, &mut known[at..=at]);
                known[at] = find();
                at
            }
            Err(at) => {
                known.reserve_exact(known.is_empty().into());
                known.insert(at, find());
                at
            }
        };
    }

    /// Adds what it has sent to the counters of the ports that carried it.
    pub fn hand_in_traffic(&mut self, node: &Node) {
        let (adapter, paths) = (self.setup.adapter, &mut self.paths);
        paths.put_down();
        paths.is_listed = false;
        if let Some(site) = node.site(adapter) {
            count(site.subnet(), adapter, self.setup.identity.transport, &mut paths.known);
        }
    }

    /// For a QP whose address or partition changes.
    pub(super) fn forget_paths(&mut self, node: &Node) {
        let is_listed = self.paths.is_listed;
        self.hand_in_traffic(node);
        self.paths.known.clear();
        self.paths.is_listed = is_listed;
    }

    /// Shows executors the key that the port's table has at the QP's index.
    pub fn follow_pkey(&self, node: &Node) {
        let pkey = node.port(self.setup.adapter).pkey(self.attr.pkey_index);
        match self.setup.target.as_ref().and_then(|target| target.shared()) {
            Some(target) => target.record.set_pkey(pkey),
            None => self.record(node).set_pkey(pkey),
        }
    }
}

fn count(subnet: Subnet<'_>, adapter: Adapter, transport: Transport, paths: &mut [Path]) {
    // Switches copy a multicast, so a link carries it once however many members lie behind it.
    let mut tree = BTreeMap::<u32, Traffic>::new();
    for path in paths.iter_mut().filter(|path| path.tallies.iter().any(|it| it.pieces > 0)) {
        let traffic = path.take_traffic(transport);
        for (hops, traffic) in path.hops.iter().zip(traffic) {
            for &hop in hops {
                if !path.is_multicast {
                    subnet.port(hop).carry(traffic);
                } else if tree.get(&hop).is_none_or(|most| most.packets < traffic.packets) {
                    tree.insert(hop, traffic);
                }
            }
        }
        if path.hops[0].is_empty() && !path.is_multicast {
            let own = subnet.end(adapter.port.id);
            traffic.into_iter().for_each(|traffic| own.count(traffic, own));
        }
    }
    tree.into_iter().for_each(|(hop, traffic)| subnet.port(hop).carry(traffic));
}
