//! The carriers, which take requests to their responder and bring the responses back.
//!
//! [`shm`] serves the processes of one host, and [`udp`] other hosts. Neither knows of QPs: the
//! runtime takes what arrives to those.

mod endpoint;
pub mod quiesce;
pub mod shm;
pub mod udp;

pub use endpoint::Endpoint;
