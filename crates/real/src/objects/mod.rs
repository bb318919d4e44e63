//! What we know of the real library's objects.

mod context;
mod counters;
mod cq;
mod device;
mod handle;
mod qp;
pub mod query;
mod receives;
mod regions;
mod registry;
mod tallies;

pub use context::Context;
pub use cq::{Armed, Cq};
pub use device::Device;
pub use qp::{Injected, Notes, Qp, QpSetup, Sockets};
pub use receives::{ReceiveQueue, Srq};
pub use regions::{RegionTable, Registration};
pub use registry::{CONTEXTS, CQS, Kind, QPS, Registry, SRQS};
