//! A subnet's nodes and cables, and the files that describe them, with no I/O and no `unsafe`.

#![forbid(unsafe_code)]

mod graph;
mod rate;
mod read;
mod write;

pub use graph::{Kind, Link, MAX_PORTS, MAX_UNICAST_LID, Node, NodeId, Port, PortId, Topology};
pub use rate::{Speed, Width};
pub use read::{Cause, Loaded, MAX_BYTES, Problem, parse, read};
