//! `--chaos`: the freedoms that an adapter has, and when it takes them.
//!
//! `docs/races.md` names each [`Freedom`], and the promises that remain. Nothing here does I/O, reads
//! a clock or takes a lock, and none of it changes the transport: requests are held back before the
//! requester sends them, and stores and completions after the responder has accepted them. So no
//! acknowledgement is ever late, and the other end can be any adapter.
//!
//! - A [`Plan`] makes every decision, from its seed and a request's place in its QP.
//! - The [`Scheduler`] keeps what one process holds back, and says when that goes on.
//! - A [`CqSchedule`] decides what polling and arming one CQ do.
//! - A [`PostSchedule`] takes the place of the scheduler in front of a real adapter.

#![forbid(unsafe_code)]

mod batches;
mod cq;
mod departures;
mod failures;
mod freedom;
mod message;
mod plan;
mod repeats;
mod scheduler;
mod wrapper;

pub use batches::{Effects, Entry, Memory, Store};
pub use cq::{Arming, CqSchedule};
pub use freedom::{Freedom, Freedoms, UnknownFreedom};
pub use message::Message;
pub use plan::Plan;
pub use scheduler::{Due, Handling, Posted, Scheduler};
pub use wrapper::{PostSchedule, wrapper_freedoms};
