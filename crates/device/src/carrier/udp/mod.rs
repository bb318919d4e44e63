//! The RoCEv2 carrier: packets in UDP datagrams, to and from other hosts.
//!
//! Whoever polls reads the socket and executes what it finds. The progress thread does so while
//! nobody polls, and only then asks the kernel to wake it for a packet.

mod connection_table;
pub mod connectionless;
mod efa_hosts;
mod groups;
pub mod inbox;
mod launcher;
pub mod management;
mod outbox;
mod port;
mod responder;
mod standby;
mod tally;
mod unsent;
mod watch;

pub use launcher::LauncherStandby;
pub use outbox::{Destination, Outbox};
pub use port::{Port, Responder, SOCKET};
pub use responder::{PacketResponder, count_discard, count_request, deliver_datagram};
pub use tally::PacketTally;
