//! What a model of adapter offers, and how it behaves where models differ.
//!
//! A profile is data. The adapter reports it to programs, and enforces it.

mod basic_blocks;
mod described;
mod features;
mod figures;
mod hardware;
mod model;
mod name;
mod soft;
mod vendors;

pub use basic_blocks::check_basic_blocks;
pub use described::{is_fit_word, starting_from};
pub use features::Features;
pub use figures::{FIGURES, Figure};
pub use hardware::Hardware;
pub use model::{Driver, Errors, Identity, Limits, Port, Posting, Profile, Round, Rounding, errno};
pub use name::{DeviceName, Name};
pub use soft::SOFT;
pub use vendors::ALL;
