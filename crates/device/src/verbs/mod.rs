//! The objects that callers hold.
//!
//! Those that report events take a token, which comes back with each event and means nothing here.

pub mod ah;
pub mod allocation;
pub mod buffer;
pub mod channel;
pub mod context;
pub mod counter;
pub mod cq;
pub mod direct;
pub mod dm;
pub mod dmabuf;
pub mod fabric;
pub mod failure_cause;
pub mod flow;
pub mod handles;
pub mod indirect;
pub mod mr;
mod multicast;
pub mod mw;
mod open_qp;
pub mod paging;
pub mod pd;
pub mod qp;
pub mod send_batch;
mod shared;
pub mod srq;
pub mod tags;
pub mod wq;
pub mod xrc;
