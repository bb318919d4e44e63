//! The inside of a queue pair.
//!
//! A [`QueuePair`] is the engine's requester together with a [`QpContext`], which holds all that the
//! requester works on. `host` shows the one to the other. The remaining modules are the operations
//! on a QP, and their callers hold the QP's lock.

mod address;
mod buffers;
mod capture;
mod channels;
mod completion;
mod context;
pub mod direct;
mod errors;
mod explain;
mod faults;
mod frame;
mod host;
mod injection;
pub mod lone_send;
mod outgoing;
pub mod packets;
mod pair;
pub mod posting;
mod postponed;
mod rendezvous;
mod request;
pub mod routing;
pub mod schedule;
mod send_queue;
pub mod sending;
mod setup;
pub mod state;
mod table;
mod timing;
mod unordered;

pub use address::Address;
pub use capture::link_path;
pub use context::QpContext;
pub use pair::QueuePair;
pub use request::{Datagram, SendRequest};
pub use send_queue::SendQueue;
pub use setup::Setup;
pub use table::{QpGuard, QpSlot, QpTable};
