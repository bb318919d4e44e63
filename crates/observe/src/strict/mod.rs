//! `--strict`: finds what works here, but not on all hardware.
//!
//! The device calls these checks only under that option, with two exceptions: those for orphaned
//! pages, and [`Requests`], which also serves Valgrind and AddressSanitizer.

mod audit;
mod buffers;
mod checks;
mod orphans;
mod outstanding;
mod overlaps;
mod report;
mod requests;

pub use audit::Audit;
pub use checks::{PostedSend, addressed, modified, posted_in_reset, posted_receive, registered};
pub use orphans::{copied_orphaned_pages, used_orphaned_pages};
pub use overlaps::RemoteBytes;
pub use report::{report, report_or_explain};
pub use requests::Requests;
