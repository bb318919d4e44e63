//! The transport as packets (IBA 9.7 and 9.8), for a carrier that loses, repeats and reorders them.

mod connection;
mod responses;
mod sequencer;

pub use connection::Connection;
pub use responses::handle_response;
pub use sequencer::{Sequencer, SequencerHost};

/// Why a packet was not taken, for the carrier's counters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Discard {
    Duplicate,
    OutOfSequence,
    Refused,
}
