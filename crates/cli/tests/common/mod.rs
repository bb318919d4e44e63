//! Runs real programs under the `softverbs` binary, as an ordinary user would.

#![allow(dead_code, unused_imports, reason = "each test target uses its own part of the harness")]

pub mod cases;
mod compile;
pub mod rping;
mod sandbox;
pub mod session;
mod stage;
pub mod stories;

pub use sandbox::{Conditions, Sandbox};
pub use stage::{Stage, create_private, ordinary_user, script};
