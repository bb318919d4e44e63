//! The shared-memory carrier.
//!
//! A sender copies requests into a link to the target's process. They are executed by a thread of
//! the target that polls, or by its progress thread, or, when neither turns up, by the sender
//! itself, through the kernel.

pub mod affinity;
pub mod executor;
pub mod handshake;
pub mod link;
pub mod outbound;
mod overflow;
pub mod patience;
pub mod peer;
pub mod peers;
mod quiesce;
mod recovery;
mod replies;
pub mod role;
mod serving;
mod tagged;
