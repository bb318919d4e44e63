//! What InfiniBand sends between ports, with no I/O, no clock and no `unsafe`.

#![forbid(unsafe_code)]

pub mod acm;
pub mod capture;
pub mod cm;
pub mod framing;
pub mod layout;
pub mod mad;
pub mod packet;
