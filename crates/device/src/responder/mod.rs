//! Runs the engine's responder on a QP in a shared segment. Both carriers deliver requests here.

mod access;
pub mod arrival;
mod dc;
mod executor;
mod held_qp;
mod tagged;

pub use access::{Local, Remote};
pub use dc::{NO_SENDER, REMOTE_SENDER};
pub use executor::Executor;
pub use held_qp::Verdict;
