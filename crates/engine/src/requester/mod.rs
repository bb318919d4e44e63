//! The requester: sends a QP's work requests, and sends them again until they have a response.

mod cursor;
mod flow;
mod host;
mod machine;

pub use host::{Carrier, Fragment, NotSent, RequesterHost, Sent, Work};
pub use machine::Requester;
