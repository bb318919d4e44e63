//! The transport as packets (IBA 9.7 and 9.8), for a carrier that loses, repeats and reorders them.
//!
//! A [`Requester`] cuts pieces of messages into packets and sees them acknowledged. A [`Responder`]
//! puts packets in order and turns them back into requests, on which its host runs
//! [`softverbs_proto::responder::admit`].

mod framing;
mod pace;
mod requester;
mod responder;

pub use framing::{Piece, datagram_request, service_of};
pub use requester::{Outcome, Requester, RequesterHost};
pub use responder::{Responder, ResponderHost};

/// A PSN less than this far behind the expected one is a duplicate; any other is ahead (9.7.1).
const HALF_PSN_SPACE: u32 = 1 << 23;

/// What an engine made of a packet that it did not take, for the carrier's counters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Discard {
    Duplicate,
    OutOfSequence,
    Refused,
}
