//! XRC domains and target QPs, which belong to the fabric and not to any one process.

mod holds;
pub mod packets;
pub mod relay;

pub use holds::{XrcDomain, XrcListener, XrcTarget};
