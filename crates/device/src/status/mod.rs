//! What `softverbs status` learns of a fabric's processes.

mod listeners;
mod report;
mod survey;

pub use listeners::Listing;
pub(crate) use report::answer;
pub use survey::{Condition, Process, adapters, survey};
