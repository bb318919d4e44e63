//! The one place that sees each call and each failed operation.
//!
//! Set-up calls pass through [`call`]. The data path calls in only once something has gone wrong,
//! or behind one branch on a switch that is off by default.

mod calls;
pub(crate) mod capture;
pub(crate) mod explain;
mod failure;
pub(crate) mod faults;
pub(crate) mod journal;
mod management;
pub mod status;
pub(crate) mod strict;
pub(crate) mod voice;
pub(crate) mod wire;

pub(crate) use calls::unusable;
pub use calls::{Site, call, refused};
pub use explain::HANG;
pub use explain::hangs::await_acknowledgements;
pub use explain::inquest::Inquest;
pub use failure::{Failure, Subject};
pub use faults::{Aim, Target, is_ruled_down};
pub use voice::Finding;
