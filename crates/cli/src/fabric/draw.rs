//! What `fabric draw` shows of a subnet.

use std::collections::HashMap;

use softverbs_drawing::{Cable, End, Node, Snapshot};
use softverbs_subnet::{Counter, Port, PortState, Subnet, cable};
use softverbs_timing::Rate;

/// The data counters count words.
const WORD_BYTES: u64 = 4;

/// `load` gives the part of the time for which a port sends now.
pub fn snapshot(title: String, subnet: Subnet<'_>, load: impl Fn(Port<'_>) -> f64) -> Snapshot {
    let present: Vec<_> =
        subnet.nodes().filter(|node| node.ports().any(Port::is_installed)).collect();
    let indices: HashMap<_, _> = present.iter().map(|node| node.guid()).zip(0..).collect();
    let end = |port: Port<'_>| {
        let bytes_sent = port.counter(Counter::XmitData).saturating_mul(WORD_BYTES);
        let node = *indices.get(&port.node().guid())?;
        Some(End { node, port: port.number(), bytes_sent, load: load(port) })
    };
    let cable = |near: Port<'_>| {
        let far = near.peer().filter(|far| !near.is_vacant() && near.index() < far.index())?;
        let ((width, speed), is_up) = (near.rate(), near.state() != PortState::Down);
        let rate = match cable::rate(near, Default::default()) {
            Some(bits) => format!("{width}{speed} at {}", Rate::Bits(bits)),
            None => format!("{width}{speed}"),
        };
        Some(Cable { ends: [end(near)?, end(far)?], rate, is_up })
    };
    let cables = present.iter().flat_map(|node| node.ports()).filter_map(cable).collect();
    let nodes = present.iter().map(|node| Node {
        description: node.description(),
        guid: node.guid(),
        is_switch: node.is_switch(),
    });
    Snapshot { title, nodes: nodes.collect(), cables }
}
