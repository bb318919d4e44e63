//! What watches an adapter: explanations, fault rules, captures and `--strict`.
//!
//! Nothing here knows how requests travel or where queues are kept. The device passes in the facts,
//! and what it gets back is at most a fault to inject.
//!
//! - [`calls`] sees each set-up call, to explain its failure or to make it fail.
//! - [`explain`] gives the cause of a failed completion, a lost message or a hang.
//! - [`faults`] applies the rules of the run and of the fabric.
//! - [`capture`] finds the files that a packet is recorded in.
//! - [`strict`] finds what works here, but not on all hardware.
//! - [`log`] and [`journal`] take what the others have to say, and [`status`] reports it.

pub mod calls;
pub mod capture;
mod error;
pub mod explain;
pub mod faults;
pub mod journal;
pub mod json;
pub mod log;
mod regions;
pub mod status;
pub mod strict;

pub use error::{Error, Object};
pub use regions::Regions;
