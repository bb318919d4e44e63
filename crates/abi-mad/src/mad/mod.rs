//! libibmad.

pub mod address;
pub mod calls;
pub mod dump;
pub mod fields;
pub mod legacy;
pub mod port;
pub mod resolve;
pub mod rpc;
