//! The functions that programs call in place of rdma-core's.
//!
//! Each passes its arguments on, and returns the real library's result and `errno`.
//!
//! # Safety
//!
//! Every function here needs what rdma-core's of the same name does. Those that only pass an argument
//! on take it as a word, whatever its type in C.

mod adopt;
mod builder;
mod call;
pub mod cm;
pub mod context;
pub mod events;
mod extended_cq;
pub mod lookup;
pub mod memory;
pub mod plain;
mod poll;
mod post;
pub mod qp;
pub mod queues;
pub mod vendors;
