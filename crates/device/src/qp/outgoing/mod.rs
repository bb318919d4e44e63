//! Gives a fragment to the carrier that reaches its destination.

pub mod connected;
pub mod connectionless;
pub mod datagram;
pub mod frame;
pub mod link;
pub mod packet;
