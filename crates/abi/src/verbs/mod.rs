//! libibverbs.

pub mod ah;
pub mod buffer;
pub mod channel;
pub mod context;
mod convert;
pub mod cq;
mod cq_ex;
pub mod device;
mod dm;
mod domain;
pub mod event;
pub mod fork;
pub mod import;
pub mod marshal;
pub mod memory;
pub mod multicast;
pub mod names;
mod post;
pub mod qp;
pub mod qp_options;
pub mod query;
pub mod rate;
pub mod srq;
pub mod sysfs;
pub mod window;
pub mod wr;
pub mod xrc;
