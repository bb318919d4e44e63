//! The RDMA connection manager: socket-like addresses for queue pairs.
//!
//! An [`Id`] never owns a QP. Make one on [`Id::context`], and step it with [`Id::move_qp`].
//!
//! | Side | Calls, and the events that they lead to |
//! |---|---|
//! | Active | `resolve_address`, `resolve_route`, `connect` → `ConnectResponse`, `establish` |
//! | Passive | `bind`, `listen` → `ConnectRequest`; on its new id, `accept` → `Established` |
//! | Either | `disconnect` → `Disconnected` on both sides, as after a drop or a peer's death |
//! | Any with an adapter | `DeviceRemoval`, when that fails; then only `disconnect` works |
//! | Datagram | `connect` → `Established`, with the QP that the listener named in `accept` |
//!
//! Nothing survives `fork`: in the child, calls on the parent's objects fail.
//!
//! - `handles` has the objects that callers hold.
//! - `manager` has the process's ids and its state machine, under one lock.
//! - `agent` carries the messages, in place of QP1.

#![forbid(unsafe_code)]

mod address;
mod agent;
mod claim;
mod endpoint;
mod error;
mod event;
mod event_counts;
mod handles;
mod manager;
mod multicast;
mod queue;
mod route;

pub use address::{Address, IbAddress, PortSpace, UDP_QKEY};
pub use endpoint::{Addresses, IdOption};
pub use error::Error;
pub use event::{ConnParam, DatagramPeer, Ece, EventKind, check_reads, most_reads};
pub use handles::{Channel, Event, Id};
pub use route::Route;
pub use softverbs_wire::cm::{Path, reason};
