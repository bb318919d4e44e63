//! The paths through the subnet that a QP sends by.

mod cache;
mod destination;
mod path;

pub use cache::Paths;
pub use destination::Destination;
pub use path::{Label, exists, obstacle_between};
