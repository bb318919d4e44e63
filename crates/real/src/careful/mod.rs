//! Posting and polling while a fault rule, `--strict` or `--chaos` wants to see every request.

pub mod held;
mod outgoing;
pub mod polling;
pub mod receives;
pub mod refusals;
pub mod sends;
pub mod waits;

pub use outgoing::{Outgoing, Step};
