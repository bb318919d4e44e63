//! What raw packet QPs need of Ethernet: reading a frame, steering it, and spreading it over queues.

pub mod flow;
pub mod frame;
pub mod offer;
pub mod rss;
pub mod steering;
