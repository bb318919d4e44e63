//! What `fabric draw` shows of a subnet.

use std::collections::HashMap;

use softverbs_drawing::{Cable, End, Node, Snapshot};
use softverbs_subnet::{Counter, Port, PortState, Subnet};

/// The data counters count words.
const WORD_BYTES: u64 = 4;

pub fn snapshot(title: String, subnet: Subnet<'_>) -> Snapshot {
    let present: Vec<_> =
        subnet.nodes().filter(|node| node.ports().any(Port::is_installed)).collect();
    let indices: HashMap<_, _> = present.iter().map(|node| node.guid()).zip(0..).collect();
    let end = |port: Port<'_>| {
        let bytes_sent = port.counter(Counter::XmitData).saturating_mul(WORD_BYTES);
        Some(End { node: *indices.get(&port.node().guid())?, port: port.number(), bytes_sent })
    };
    let cable = |near: Port<'_>| {
        let far = near.peer().filter(|far| !near.is_vacant() && near.index() < far.index())?;
        let ((width, speed), is_up) = (near.rate(), near.state() != PortState::Down);
        Some(Cable { ends: [end(near)?, end(far)?], rate: format!("{width}{speed}"), is_up })
    };
    let cables = present.iter().flat_map(|node| node.ports()).filter_map(cable).collect();
    let nodes = present.iter().map(|node| Node {
        description: node.description(),
        guid: node.guid(),
        is_switch: node.is_switch(),
    });
    Snapshot { title, nodes: nodes.collect(), cables }
}
