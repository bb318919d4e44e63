//! What an mlx5 adapter and a program exchange through memory, as the adapter's Programmer's
//! Reference Manual (PRM) lays it out. Every number in these formats is big-endian.
//!
//! The bytes are the program's, so nothing here panics on any of them.

#![forbid(unsafe_code)]

pub mod av;
pub mod capabilities;
pub mod command;
pub mod cqe;
pub mod doorbell;
mod field;
pub mod mkey;
pub mod qpc;
pub mod queues;
pub mod wqe;

pub use field::Field;
