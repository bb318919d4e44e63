//! Moves the adapter's work along: on the threads that poll, and on the progress thread.
//!
//! It finds what has arrived on the carriers, and takes that to the responder or to a QP. Unless a
//! function says otherwise, its caller holds no lock.

mod doorbells;
mod mail;
mod packets;
mod pass;
mod polling;
mod recovery;
mod registry;
mod requests;
mod responses;
mod stalls;
mod state;
mod thread;
pub mod waits;
mod worker;

pub use pass::{catch_up, settle};
pub use polling::{expect_sleep, poll};
pub use registry::Membership;
pub use state::Runtime;
