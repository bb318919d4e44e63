//! The paths through the subnet that a QP sends by.

mod cache;
mod destination;
mod outputs;
mod path;
mod traffic;

pub use cache::Paths;
pub use destination::Destination;
pub use outputs::outputs;
pub use path::{Label, exists, obstacle_between};
