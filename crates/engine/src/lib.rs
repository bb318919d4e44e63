//! The InfiniBand transport (IBA chapter 9): one requester and one responder, for every carrier.
//!
//! Neither does I/O, reads a clock or takes a lock. Each is given a *host*, which has the queues, the
//! memory, the carrier and the time. The device is one host, and the tests' simulation is another.
//!
//! - [`requester`] cuts work requests into fragments, and sends them until they have a response.
//! - [`responder`] checks an incoming request, and places or fetches its data.
//! - [`packets`] connects both to a carrier that loses, repeats and reorders packets.

#![forbid(unsafe_code)]

pub mod packets;
pub mod requester;
pub mod responder;
