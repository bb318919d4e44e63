//! Gives a fragment to the carrier that reaches its destination.

pub mod connected;
pub mod connectionless;
pub mod datagram;
mod link;
pub mod packet;
