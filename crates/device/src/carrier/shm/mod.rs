//! The shared-memory carrier.
//!
//! A sender copies requests into a link to the target's process. They are executed by a thread of
//! the target that polls, or by its progress thread, or, when neither turns up, by the sender
//! itself, through the kernel.

mod affinity;
mod delay;
mod held;
pub mod inbound;
mod link;
mod message;
mod outbound;
mod overflow;
mod peer;
mod peers;
pub mod takeover;

pub use affinity::Affinity;
pub use delay::{DelayLine, Delayed};
pub use link::{FRAGMENT, Link, SLOTS, payload_len};
pub use message::{Message, Topic};
pub use outbound::{AttemptId, Full, Outbound, Response, Sender};
pub use peer::Peer;
pub use peers::{Inquiry, Peers, SocketEvent};
