//! The kernel's side of `NETLINK_RDMA`, which iproute2's `rdma` speaks. It has no I/O and no `unsafe`.
//!
//! - `attribute` and `message` are netlink's own formats, and `ids` has this family's numbers.
//! - `resource` describes the objects that a process has made.
//! - `host` has the facts that answers are made of, and `nldev` the commands that ask for them.

#![forbid(unsafe_code)]

pub mod attribute;
mod host;
pub mod ids;
mod message;
mod nldev;
mod resource;

pub use host::{Device, Host, Port};
pub use nldev::{answer, asks_for_node};
pub use resource::{CmId, CmState, Entry, Qp, Resource, ResourceList, Srq, SrqType};
