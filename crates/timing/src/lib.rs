//! Links that take time, with no I/O, no clock and no `unsafe`. Times are in nanoseconds, and rates
//! in bits per second.
//!
//! Traffic is a fluid. Each QP puts the bytes that it has to send into the [`Network`], which drains
//! every flow at its fair share of its links. What has drained is the QP's credit: a [`Pacer`] lets a
//! fragment leave once there is enough. The fragment arrives when its path's delay has passed, and
//! [`Responses`] holds its answer for the way back.
//!
//! The network is a function of time and of what was put into it. So a sender that gets the processor
//! late finds the credit that it has earned meanwhile, and sharing does not depend on the scheduler.

#![forbid(unsafe_code)]

mod cable;
mod ethernet;
mod flow;
mod network;
mod pacer;
mod packets;
mod path;
mod rate;
mod responses;
mod sharing;
mod shortfall;

pub use cable::{Cable, format_delay, parse_delay};
pub use ethernet::{EthernetPort, ethernet_leg};
pub use flow::LEASE;
pub use network::{Load, Network, Wait};
pub use pacer::Pacer;
pub use packets::{Framing, WireBytes};
pub use path::{Arbitration, Hop, Leg};
pub use rate::{Rate, UNLIMITED};
pub use responses::{Outcome, Responses};
pub use shortfall::{Shortfall, ShortfallMeter};
