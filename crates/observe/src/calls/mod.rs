//! Set-up calls, by their names in C: each can be made to fail, and each failure is explained.

mod acknowledgements;
mod advice;
pub mod connection;
mod entry;
mod failure;
mod names;
mod pending;
mod scope;
mod sizes;

pub use acknowledgements::await_acknowledgements;
pub use entry::{Site, call, check_wait, refused, unusable};
pub use failure::{Failure, Subject};
pub use pending::hold;
pub use scope::{CallScope, Misuse, Scoped};
pub use sizes::{RECEIVES_FROM_SRQ, check_cq_size, check_request_size};
