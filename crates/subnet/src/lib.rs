//! An InfiniBand subnet, with no I/O, no clock and no `unsafe`.
//!
//! Its whole state is an array of atomic words, which any number of processes may share. Each of
//! them runs the agents of whichever nodes its packets reach, and none takes a lock: a change is one
//! word, or is made of words that are each valid alone, so a process may stop or die at any point.
//!
//! - `state` and `create` lay the words out; `link`, `speeds` and `names` read nodes and ports.
//! - `forward` and `flood` follow the unicast and the multicast forwarding tables, and `transit`
//!   takes a MAD to whoever answers it.
//! - `agent` has what every node runs. `manager`, `routing` and `admin` are the built-in subnet
//!   manager and administrator.

#![forbid(unsafe_code)]

mod admin;
mod agent;
mod bits;
mod counters;
mod create;
mod flood;
mod forward;
mod link;
pub mod mad;
mod manager;
mod names;
mod routing;
mod speeds;
mod state;
mod transit;

pub use counters::{Counter, Traffic};
pub use create::{Plan, TooLarge};
pub use forward::{Cause, Heading, Stop};
pub use link::{PhysicalState, PortState};
pub use names::NameError;
pub use state::{Changes, Node, Port, Shape, Subnet};
pub use transit::Packet;
