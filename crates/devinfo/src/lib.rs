//! Reads saved output of `ibv_devinfo -v`, with no I/O and no `unsafe`.
//!
//! Each adapter starts from its driver's profile, and what the file says goes on top.

#![forbid(unsafe_code)]

mod device;
mod driver;
mod gids;
mod keys;
mod listing;
mod machine;
mod port;
mod problem;
mod remarks;
mod scan;
mod values;

pub use device::Device;
pub use machine::{Machine, read};
pub use port::Port;
pub use problem::{Cause, MAX_BYTES, Problem};
pub use remarks::Note;
