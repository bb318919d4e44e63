//! A subnet's nodes and cables, with no I/O and no `unsafe`.

#![forbid(unsafe_code)]

mod graph;
mod rate;

pub use graph::{Kind, Link, MAX_PORTS, MAX_UNICAST_LID, Node, NodeId, Port, PortId, Topology};
pub use rate::{Speed, Width};
