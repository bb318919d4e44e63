//! libibnetdisc.

pub mod chassis;
pub mod fabric;
mod graph;
pub mod search;
pub mod speed;
mod sys;
