//! The softverbs adapter.
//!
//! Start from [`Device::list`]. Dropping an object destroys it; one that others still use lives on
//! until they are gone, and `check_unused` tells beforehand. Objects do not survive `fork`: in the
//! child their calls fail with [`Error::Inherited`], and dropping them does nothing.
//!
//! - `verbs` has the objects that callers hold.
//! - `qp` has what goes on inside a queue pair: its state and its requester.
//! - `carrier` moves requests between processes and executes them.
//! - `wire` does the same between hosts, as RoCEv2 packets.
//! - `node` is this process on its fabric: tables, and the thread that works when nobody polls.
//! - [`seam`] watches all of them, to explain failures and to cause them.

mod carrier;
mod error;
mod events;
mod node;
mod qp;
pub mod seam;
mod verbs;
mod wire;

pub use error::Error;
pub use node::tally::Counted;
pub use qp::request::{Datagram, Payload, SendRequest};
pub use softverbs_os::fabric::Want;
pub use softverbs_proto::attributes::{DeviceAttr, PortAttr};
pub use verbs::ah::Ah;
pub use verbs::allocation::Allocation;
pub use verbs::buffer::Buffer;
pub use verbs::channel::Channel;
pub use verbs::context::{AsyncEvent, Context, Device, GidEntry};
pub use verbs::counter::{Count, Counter};
pub use verbs::cq::{Cq, CqOptions};
pub use verbs::dm::Dm;
pub use verbs::handles::{Handle, Importable};
pub use verbs::mr::{Mr, MrChange};
pub use verbs::mw::Mw;
pub use verbs::paging::Advice;
pub use verbs::pd::{Pd, Td};
pub use verbs::qp::{Qp, QpInit, SendBatch};
pub use verbs::srq::{Srq, SrqAttr};
pub use verbs::tags::{TagOperation, TagRequest};
pub use verbs::xrc::Xrcd;
