//! The structures that softverbs processes share, and the protocols on them.
//!
//! Any process may be stopped or killed between any two instructions. So nothing here waits for
//! another process, and every step leaves a state from which someone else can go on.
//!
//! A change to any layout needs a new [`softverbs_os::fabric::LAYOUT_VERSION`].

#![forbid(unsafe_code)]

pub mod chunks;
pub mod doorbell;
pub mod journal;
pub mod keys;
pub mod lock;
pub mod mailbox;
pub mod orphans;
mod packing;
pub mod qp;
pub mod ready;
pub mod receive;
pub mod ring;
pub mod segment;
pub mod xrc;
