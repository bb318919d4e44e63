//! What libibnetdisc does, with no I/O and no `unsafe`: it walks a subnet by directed routes,
//! groups its nodes into chassis, and turns the result into a cache file and back.

#![forbid(unsafe_code)]

pub mod cache;
pub mod chassis;
mod discovery;
mod fabric;

pub use discovery::{Config, Event, discover};
pub use fabric::{Attribute, Fabric, Node, Port, PortRef};
