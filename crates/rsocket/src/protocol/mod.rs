//! What two rsockets say to each other, and when they may. No I/O, no clock and no `unsafe`.
//!
//! Each end of a stream has a ring that the other fills with RDMA writes with immediate data, and
//! small receive buffers for [`Control`] messages. Every message takes one receive, and its
//! immediate data is a [`Grant`] of the receives and ring bytes that its sender has freed. Nothing
//! is sent without both, so a message never waits for the program at the other end.

#![forbid(unsafe_code)]

mod flow;
mod mappings;
mod ring;
mod wire;

pub use flow::{Flow, Stamp, Violation};
pub use mappings::Mappings;
pub use ring::Ring;
pub use wire::{Control, DatagramHeader, Grant, Hello, Mapping, Terms};
