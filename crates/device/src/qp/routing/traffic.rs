//! Adds what a QP has sent to the counters of the ports that carried it, and of the two adapters.

use std::collections::BTreeMap;

use softverbs_proto::address::LinkLayer;
use softverbs_proto::qp::Transport;
use softverbs_proto::route::Route;
use softverbs_proto::statistics::Way::{Rx, Tx};
use softverbs_proto::statistics::{Class, Statistic, Way};
use softverbs_subnet::accounting::{LaneWalk, carry, loop_back};
use softverbs_subnet::{Port, Subnet, Traffic};

use super::path::{Path, Reach, Tallies, Tally};
use crate::process::Process;
use crate::qp::setup::Setup;

/// LRH, BTH and ICRC; or Ethernet's, IPv4's and UDP's headers in place of the first.
const HEADERS: u64 = 8 + 12 + 4;
const ROCE_HEADERS: u64 = 14 + 20 + 8 + 12 + 4;
/// The extension headers of a datagram, a read and an acknowledgement.
const DETH: u64 = 8;
const RETH: u64 = 16;
const AETH: u64 = 4;

/// What has gone out by the path, and what has come back.
fn traffic_of(path: &Path, qp: &Setup) -> [Traffic; 2] {
    let sum = |classes: [Class; 2]| {
        let [a, b] = classes.map(|class| path.tallies[class as usize]);
        (a.fragments + b.fragments, a.packets() + b.packets(), a.bytes + b.bytes)
    };
    let (fragments, packets, bytes) = sum([Class::Send, Class::Write]);
    let (fetches, fetched_packets, fetched_bytes) = sum([Class::Read, Class::Atomic]);
    let (transport, is_multicast) = (qp.identity.transport, path.reach == Reach::Member);
    let base = if qp.adapter.link == LinkLayer::Ethernet { ROCE_HEADERS } else { HEADERS };
    let headers = base + if transport == Transport::Ud { DETH } else { 0 };
    let acks = if transport.is_reliable() { fragments } else { 0 };
    let out = bytes + packets * headers + fetches * (base + RETH);
    let back = fetched_bytes + (fetched_packets + acks) * (base + AETH);
    [(packets + fetches, out), (fetched_packets + acks, back)].map(|(packets, bytes)| Traffic {
        packets,
        bytes,
        is_multicast,
        sl: Some(path.destination.sl),
    })
}

/// What an adapter counts of requests that go this way, and of the answers that go the other.
fn statistics(
    way: Way,
    tallies: Tallies,
    [out, back]: [Traffic; 2],
) -> impl Iterator<Item = (Statistic, u64)> {
    let requests = Class::ALL.into_iter().zip(tallies).flat_map(move |(class, tally)| {
        let Tally { fragments, continuations, bytes, .. } = tally;
        [
            (Statistic::Requests(way, class), fragments - continuations),
            (Statistic::Payload(way, class), bytes),
        ]
    });
    let both = [(way, out), (if way == Tx { Rx } else { Tx }, back)];
    let packets = both.into_iter().flat_map(|(way, traffic)| {
        [
            (Statistic::Packets(way), traffic.packets),
            (Statistic::Bytes(way), traffic.bytes),
            (Statistic::MulticastPackets(way), traffic.packets * u64::from(traffic.is_multicast)),
        ]
    });
    requests.chain(packets)
}

/// Switches copy a multicast, so a link carries it once however many members lie behind it. This has
/// the lane and the traffic of each such link.
type Tree = BTreeMap<u32, (u8, Traffic)>;

fn count_on_links(
    own: Port<'_>,
    subnet: Subnet<'_>,
    path: &Path,
    both: [Traffic; 2],
    tree: &mut Tree,
) {
    for (hops, traffic) in path.hops.iter().zip(both) {
        let mut walk = LaneWalk::new(traffic.sl);
        for &hop in hops {
            let lane = walk.leave_by(subnet.port(hop));
            if !traffic.is_multicast {
                carry(subnet.port(hop), lane, traffic);
            } else if tree.get(&hop).is_none_or(|(_, most)| most.packets < traffic.packets) {
                tree.insert(hop, (lane, traffic));
            }
        }
    }
    if path.hops[0].is_empty() && path.reach != Reach::Member {
        both.into_iter().for_each(|traffic| loop_back(own, traffic));
    }
}

/// Empties the paths' tallies. `receiver` is the port that an address of all adapters has led to.
pub fn count(process: &Process, qp: &Setup, receiver: Option<u16>, paths: &mut [Path]) {
    let (subnet, own) = (process.subnet.site(qp.adapter).map(|it| it.subnet()), qp.adapter.port.id);
    let (mut tree, mut multicast) = (Tree::new(), None::<(Tallies, [Traffic; 2])>);
    for path in paths.iter_mut().filter(|path| path.tallies.iter().any(|it| it.fragments > 0)) {
        let (traffic, tallies) = (traffic_of(path, qp), std::mem::take(&mut path.tallies));
        if let Some(subnet) = subnet {
            count_on_links(subnet.end(own), subnet, path, traffic, &mut tree);
        }
        let far = match path.label.route {
            Route::Adapter(port) => Some(port),
            Route::AnyAdapter => receiver.or(Some(own)),
            Route::Nowhere | Route::Wire => None,
        };
        far.inspect(|&port| process.counts.add(port, statistics(Rx, tallies, traffic)));
        if path.reach != Reach::Member {
            process.counts.add(own, statistics(Tx, tallies, traffic));
        } else if multicast.is_none_or(|(_, most)| most[0].packets < traffic[0].packets) {
            multicast = Some((tallies, traffic));
        }
    }
    if let Some(subnet) = subnet {
        tree.into_iter().for_each(|(hop, (lane, traffic))| carry(subnet.port(hop), lane, traffic));
    }
    if let Some((tallies, traffic)) = multicast {
        process.counts.add(own, statistics(Tx, tallies, traffic));
    }
}
