//! The rate of each flow: lanes share a link by their weights, and a lane's flows share it equally.
//! What a flow cannot use, because it is slower elsewhere, goes to the others (max-min fairness).

use crate::flow::Flow;
use crate::path::{Arbitration, Hop};
use crate::rate::UNLIMITED;

/// The weight of a lane that no table lists. It gets what the others leave; and while the tables are
/// empty, all lanes are equal.
const UNLISTED: f64 = 1e-6;
/// With this VLHighLimit, the low table is served only when the high one has nothing to send.
const NO_HIGH_LIMIT: u8 = 255;
/// Rates that differ by no more than this factor are equal.
const ROUNDING: f64 = 1.0 + 1e-9;

/// A flow on one link.
struct Crossing {
    hop: Hop,
    flow: usize,
    /// The hop's place in the flow's path.
    place: usize,
    /// The rate that the link can give the flow in this round.
    offer: f64,
}

/// The flows of one lane of a link.
#[derive(Clone, Copy, Default)]
struct Lane {
    arbitration: Arbitration,
    /// The part of the link's time that its settled flows use, and the number of the others.
    used: f64,
    open: u32,
}

/// Sets the rate and the bottleneck of each flow that is active at `now`.
///
/// In each round, every link divides what is left of it among the flows that have no rate yet. Those
/// of a link that is the tightest for all of them are then settled.
pub(crate) fn share(flows: &mut [Flow], now: u64) {
    if let [flow] = flows {
        // A lone flow is by far the most common, and comes here for every message.
        let slowest = flow.hops.iter().enumerate().min_by_key(|(_, hop)| hop.rate);
        let slowest = slowest.filter(|(_, hop)| hop.rate < flow.limit);
        flow.rate = slowest.map_or(flow.limit, |(_, hop)| hop.rate) as f64;
        flow.bottleneck = slowest.map(|(place, _)| place);
        return;
    }
    let mut is_open: Vec<_> = flows.iter().map(|flow| flow.is_active(now)).collect();
    let mut crossings = Vec::new();
    for (index, flow) in flows.iter_mut().enumerate() {
        (flow.rate, flow.bottleneck) = (0.0, None);
        let hops =
            flow.hops.iter().enumerate().filter(|it| is_open[index] && it.1.rate < UNLIMITED);
        crossings.extend(hops.map(|(place, &hop)| Crossing {
            hop,
            flow: index,
            place,
            offer: 0.0,
        }));
    }
    crossings.sort_by_key(|crossing| (crossing.hop.port, crossing.hop.lane));
    while is_open.contains(&true) {
        for (flow, _) in flows.iter_mut().zip(&is_open).filter(|(_, is_open)| **is_open) {
            (flow.rate, flow.bottleneck) = (flow.limit as f64, None);
        }
        for link in crossings.chunk_by_mut(is_same_link) {
            make_offers(link, flows, &is_open);
        }
        for crossing in crossings.iter().filter(|it| is_open[it.flow]) {
            take_if_tighter(&mut flows[crossing.flow], crossing);
        }
        for index in settled(&crossings, flows, &is_open) {
            is_open[index] = false;
        }
    }
}

fn is_same_link(a: &Crossing, b: &Crossing) -> bool {
    a.hop.port == b.hop.port
}

/// Of equally tight links, the first on the path is the bottleneck.
fn take_if_tighter(flow: &mut Flow, &Crossing { offer, place, .. }: &Crossing) {
    let is_earlier = flow.bottleneck.is_some_and(|known| place < known);
    if offer * ROUNDING < flow.rate || is_earlier && offer <= flow.rate * ROUNDING {
        flow.bottleneck = Some(place);
    }
    flow.rate = flow.rate.min(offer);
}

fn make_offers(link: &mut [Crossing], flows: &[Flow], is_open: &[bool]) {
    let mut lanes = [Lane::default(); 16];
    let lane_of = |crossing: &Crossing| usize::from(crossing.hop.lane % 16);
    for crossing in &*link {
        let lane = &mut lanes[lane_of(crossing)];
        lane.arbitration = crossing.hop.arbitration;
        match is_open[crossing.flow] {
            true => lane.open += 1,
            false => lane.used += flows[crossing.flow].rate / crossing.hop.rate as f64,
        }
    }
    let parts = divide(&lanes);
    for crossing in link.iter_mut().filter(|it| is_open[it.flow]) {
        let lane = lane_of(crossing);
        crossing.offer = crossing.hop.rate as f64 * parts[lane] / f64::from(lanes[lane].open);
    }
}

/// The part of the link's time that each lane's open flows get together.
fn divide(lanes: &[Lane; 16]) -> [f64; 16] {
    let open = || lanes.iter().filter(|lane| lane.open > 0);
    let spare = (1.0 - lanes.iter().map(|lane| lane.used).sum::<f64>()).max(0.0);
    let contested = spare + open().map(|lane| lane.used).sum::<f64>();
    let high_sum: f64 = open().map(|lane| f64::from(lane.arbitration.high)).sum();
    let low_sum: f64 = open().map(|lane| f64::from(lane.arbitration.low)).sum();
    let weights = lanes.map(|lane| match lane.open {
        0 => 0.0,
        _ => weight(lane.arbitration, high_sum, low_sum),
    });
    let total: f64 = weights.iter().sum();
    // A lane whose settled flows have more than its due gets nothing further.
    let wanted: [f64; 16] =
        std::array::from_fn(|at| (contested * weights[at] / total - lanes[at].used).max(0.0));
    let all_wanted = wanted.iter().sum::<f64>().max(f64::MIN_POSITIVE);
    wanted.map(|wanted| spare * wanted / all_wanted)
}

/// The sums are those of the lanes that have something to send.
fn weight(Arbitration { high, low, high_limit }: Arbitration, high_sum: f64, low_sum: f64) -> f64 {
    // The limit counts packets of 4 KiB, after which one of low priority may go. Zero lets one pass.
    let high_packets = f64::from(high_limit.max(1));
    let low_packets = if high_limit == NO_HIGH_LIMIT && high_sum > 0.0 { 0.0 } else { 1.0 };
    UNLISTED
        + high_packets * f64::from(high) / high_sum.max(1.0)
        + low_packets * f64::from(low) / low_sum.max(1.0)
}

/// The open flows whose rates no later round could raise. There is always one.
fn settled(crossings: &[Crossing], flows: &[Flow], is_open: &[bool]) -> Vec<usize> {
    let open_flows = || (0..flows.len()).filter(|&index| is_open[index]);
    let mut settled: Vec<_> = open_flows().filter(|&it| flows[it].bottleneck.is_none()).collect();
    for link in crossings.chunk_by(is_same_link) {
        let open = link.iter().filter(|it| is_open[it.flow]);
        if open.clone().all(|it| it.offer <= flows[it.flow].rate * ROUNDING) {
            settled.extend(open.map(|it| it.flow));
        }
    }
    if settled.is_empty() {
        // Links with opposite weights can each wait for the other.
        settled.extend(open_flows().min_by(|&a, &b| flows[a].rate.total_cmp(&flows[b].rate)));
    }
    settled
}
