//! This process as a member of its fabric: its tables, its memory and its completion queues.
//!
//! Nothing here knows of other processes or of how requests travel.

pub mod chaos;
pub mod contexts;
pub mod counters;
pub mod cq;
pub mod doorbells;
mod flows;
pub mod inventory;
pub mod lanes;
pub mod memory;
pub mod multicast;
mod null;
mod numbers;
mod outages;
pub mod progress;
pub mod quotas;
pub mod receive_queue;
mod state;
mod statistics;
mod subnet;
pub mod table;
pub mod tags;
pub mod timers;
pub mod timing;
mod windows;
pub mod xrc;

pub use state::Process;
pub use subnet::Remapping;
