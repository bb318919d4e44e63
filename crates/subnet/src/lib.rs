//! An InfiniBand subnet, with no I/O, no clock and no `unsafe`.
//!
//! Its whole state is an array of atomic words, which any number of processes may share. Each of
//! them runs the agents of whichever nodes its packets reach, and none takes a lock: a change is one
//! word, or is made of words that are each valid alone, so a process may stop or die at any point.
//!
//! - `layout` says where everything is among the words, and `state` has the views that read them.
//! - `travel` follows a packet through the forwarding tables.
//! - `link` and `speeds` train links, and `cable` has their rates and delays.
//! - `agent` has what every node runs, and `accounting` moves the counters that it shows.
//! - `manager`, `routing`, `groups` and `admin` are the built-in subnet manager and administrator.
//!   `subscriptions` has the administrator's reports, and `member` a host's requests to it.
//! - `transit` takes a MAD to whoever answers it, and `create` writes a new subnet.

#![forbid(unsafe_code)]

pub mod accounting;
mod admin;
mod agent;
mod bits;
pub mod cable;
mod channels;
mod counters;
mod create;
mod forward;
mod groups;
mod layout;
pub mod link;
pub mod mad;
pub mod manager;
pub mod member;
mod names;
mod packet;
mod routing;
mod speeds;
mod state;
mod subscriptions;
pub mod transit;
mod travel;

pub use agent::trap::{repeat_traps, traps};
pub use channels::{Channels, arriving_level};
pub use counters::{Counter, Traffic};
pub use create::{Plan, TooLarge};
pub use forward::{Cause, Heading};
pub use layout::Shape;
pub use layout::link::{PhysicalState, PortState};
pub use names::{NameError, find_host, find_node};
pub use packet::Packet;
pub use state::{Changes, Node, Port, Subnet};
pub use subscriptions::reports;
pub use travel::{Stop, follow, follow_copy};
