//! What libibmad does, with no I/O and no `unsafe`: the fields of management datagrams (MADs),
//! their text, and requests with retries and redirection over a [`Transport`].
//!
//! Structures that programs share with the library have its C layout.

#![forbid(unsafe_code)]

mod address;
pub mod calls;
pub mod class;
mod error;
pub mod field;
pub mod format;
pub mod packet;
pub mod resolve;
pub mod rpc;
pub mod speed;
mod speed_names;

pub use address::{Address, DrPath, Gid, PortId};
pub use error::{Error, Result};
pub use rpc::Transport;
