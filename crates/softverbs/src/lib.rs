//! RDMA without the hardware, for Rust programs and their tests.
//!
//! The adapter is built in: there is no launcher to start, and no `unsafe` to write.
//!
//! ```
//! use std::time::Duration;
//! use softverbs::{Fabric, Options};
//!
//! let device = Fabric::private()?.open()?;
//! let (mut client, mut server) = device.connected_pair(Options::default())?;
//!
//! server.receive(device.buffer(64)?)?;
//! client.send(device.buffer_from(b"hello")?)?;
//!
//! let arrival = server.wait(Duration::from_secs(60))?;
//! assert_eq!(arrival.buffer.as_deref(), Some(&b"hello"[..]));
//! # Ok::<(), softverbs::Error>(())
//! ```
//!
//! - A [`Fabric`] is where devices meet, and where faults are injected.
//! - A [`Device`] makes queue pairs and registered memory.
//! - A [`QueuePair`] is one end of a reliable connection. Each request that is posted to it ends
//!   as one [`Completion`] or one [`Error`].
//! - A [`Buffer`] holds a request's own bytes, and a [`Region`] those that peers may reach.
//!
//! # Ownership
//!
//! A request takes its buffer, and its completion or its error gives it back. So a buffer that is
//! in flight cannot be read, changed or freed:
//!
//! ```compile_fail,E0382
//! # use softverbs::{Fabric, Options};
//! # let device = Fabric::private()?.open()?;
//! # let (mut client, _server) = device.connected_pair(Options::default())?;
//! let mut buffer = device.buffer(64)?;
//! client.send(buffer)?;
//! buffer[0] = 1;
//! # Ok::<(), softverbs::Error>(())
//! ```
//!
//! Objects may be dropped in any order. Leaking one leaks what it holds, and does no other harm.
//! They do not survive `fork`: in the child their calls fail.

#![warn(missing_docs, missing_debug_implementations)]

mod allocate;
mod buffer;
mod completion;
mod device;
mod domain;
mod endpoint;
mod error;
mod fabric;
mod memory;
mod options;
mod queue_pair;
mod region;

pub use buffer::Buffer;
pub use completion::{Completion, Operation, RequestId, Status};
pub use device::Device;
pub use endpoint::Endpoint;
pub use error::{Error, ErrorKind, Result};
pub use fabric::Fabric;
pub use options::Options;
pub use queue_pair::QueuePair;
pub use region::{Access, Region, Remote};

#[cfg(doctest)]
#[doc = include_str!("../../../docs/rust.md")]
struct Manual;
