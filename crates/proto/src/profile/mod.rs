//! What a model of adapter offers, and how it behaves where models differ.
//!
//! A profile is data. The adapter reports it to programs, and enforces it.

mod features;
mod hardware;
mod model;
mod soft;
mod vendors;

pub use features::Features;
pub use hardware::Hardware;
pub use model::{
    Driver, Errors, Identity, Limits, Name, Port, Posting, Profile, Roce, Round, Rounding, errno,
};
pub use soft::SOFT;
pub use vendors::ALL;
