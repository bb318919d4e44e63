//! The one place that sees each call and each failed operation.
//!
//! Set-up calls pass through [`call`]. The data path calls in only once something has gone wrong,
//! or behind one branch on a switch that is off by default.

mod calls;
mod failure;
pub(crate) mod faults;

pub use calls::{Site, call, refused};
pub use failure::Failure;
pub use faults::{Aim, Target};
