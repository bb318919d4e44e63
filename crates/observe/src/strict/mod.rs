//! `--strict`: finds what works here, but not on all hardware.
//!
//! The device calls these checks only under that option, except for [`used_orphaned_pages`].

mod audit;
mod buffers;
mod checks;
mod orphans;
mod report;

pub use audit::{Audit, OutstandingSend};
pub use checks::{PostedSend, addressed, modified, posted_receive, registered};
pub use orphans::used_orphaned_pages;
pub use report::report;
