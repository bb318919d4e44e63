//! Finds the cause of what the real library or its adapter has refused.
//!
//! Nothing here decides whether something fails. It runs the simulated adapter's rules on the real
//! one's facts after the failure, and says nothing that those facts do not show.

pub mod calls;
pub mod completions;
pub mod connections;
pub mod events;
mod messages;
pub mod peers;
pub mod posts;
mod responder;
mod settings;
pub mod unseen;
