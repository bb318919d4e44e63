//! rsocket: stream sockets on RC queue pairs, and datagram sockets on UD queue pairs.
//!
//! Both ends must be softverbs: the wire format is not rdma-core's. A forked child does not inherit
//! sockets, only their descriptors.
//!
//! - [`protocol`] has the framing and the flow control, with no I/O.
//! - `stream` and `datagram` apply them to queue pairs, and never block.
//! - `socket` adds the lock and the waiting that make a [`Socket`] of either.
//! - `service` is the thread that answers peers while the program does something else.
//! - [`descriptors`] gives sockets their numbers; [`poll()`], [`select()`] and [`Epoll`] wait for many.

#![deny(unsafe_code)]

mod base;
mod datagram;
pub mod descriptors;
mod epoll;
mod error;
mod options;
mod poll;
pub mod protocol;
mod queues;
mod select;
mod service;
mod socket;
mod stream;
mod vectored;
mod wait;

pub use base::Family;
pub use datagram::Received;
pub use epoll::{Change, Epoll, Event};
pub use error::{Error, Result};
pub use options::{Flag, Number, Options};
pub use poll::poll;
pub use select::{DescriptorSet, select};
pub use socket::{Socket, Style};
pub use vectored::ReceiveFlags;
