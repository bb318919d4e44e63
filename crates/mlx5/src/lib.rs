//! What libmlx5 adds to the verbs: queues in the hardware's format, and DEVX.
//!
//! A direct queue stands in front of an ordinary object of the adapter. The progress thread turns
//! each WQE that has been rung into a request of that object, and each completion becomes a CQE as
//! it enters its CQ. So all else that the adapter does applies to them too.
//!
//! # Lock order
//!
//! The lock of `service` comes before all of the adapter's. That of a receive ring comes after a
//! QP's record. Those of a CQ ring, of `sources` and of event channels come last, in that order.

mod cq;
mod devx;
mod direct;
mod events;
mod hca;
mod memory;
mod receive;
mod send;
mod service;
mod sources;
mod uar;

pub use devx::{DevxObject, general_command, modify_qp, query_qp};
pub use direct::{DirectCq, DirectQp, DirectSrq, Reported};
pub use events::EventChannel;
pub use hca::{Hca, srq_number};
pub use memory::{QueueMemory, Umem};
pub use uar::Uar;
