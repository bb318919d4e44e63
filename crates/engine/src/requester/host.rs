//! What a requester needs from its surroundings: a send queue, a carrier and a clock.

use std::sync::atomic::AtomicU8;
use std::time::{Duration, Instant};

use softverbs_proto::address::Mtu;
use softverbs_proto::ids::Psn;
use softverbs_proto::qp::QpAttr;
use softverbs_proto::retry::RetryReason;
use softverbs_proto::work::{Opcode, Status};

/// What the requester must know of a carrier.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Carrier {
    /// It keeps the order, and reports each fragment that does not arrive. A fragment has up to
    /// `fragment_len` bytes, which is a power of two and at least one MTU.
    Lossless { fragment_len: u32 },
    /// It carries packets of one MTU, and may lose, repeat or reorder them without notice. A read
    /// asks for up to `read_len` bytes at once, which is again such a power of two. At most
    /// `largest_window` packets are in flight, unless one read needs more.
    Lossy { read_len: u32, largest_window: u32 },
}

/// What the requester must know of a work request.
#[derive(Clone, Copy, Debug)]
pub struct Work {
    pub opcode: Opcode,
    pub len: u32,
    pub is_fenced: bool,
}

/// The part of a work request that a carrier takes in one step.
#[derive(Clone, Copy, Debug)]
pub struct Fragment {
    pub work: Work,
    /// The place of its work request in the send queue, where the oldest has place zero.
    pub place: usize,
    pub offset: u32,
    pub len: u32,
    pub psn: Psn,
    /// No earlier fragment is in flight.
    pub is_oldest: bool,
    /// On a lossy carrier, the responder should acknowledge it.
    pub asks_for_ack: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sent {
    AwaitsResponse,
    /// Nothing more will be heard of it. Only the oldest fragment of an unreliable QP can be.
    Finished,
}

/// Why a fragment did not leave. The last three take effect only for the oldest fragment. A later one
/// is offered again once it is the oldest, so that requests complete in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NotSent {
    /// The host calls [`resume`](super::Requester::resume) when the carrier has room.
    NoRoom,
    /// It is offered again after this time.
    Delayed(Duration),
    /// It is offered again when earlier fragments have their responses.
    AfterEarlier,
    /// The host calls [`transmit`](super::Requester::transmit) when it may go.
    Held,
    /// Its destination is reached in this way. It is cut anew, and offered again at once.
    OtherCarrier(Carrier, Mtu),
    Lost,
    Failed(Status),
}

pub trait RequesterHost {
    fn attr(&self) -> &QpAttr;

    /// The work request at this place of the send queue.
    fn work(&self, place: usize) -> Option<Work>;

    /// Removes the oldest work request from the send queue, and reports its status.
    fn complete(&mut self, status: Status);

    /// Completes up to `most` of the oldest work requests with success, for as long as each is one
    /// packet, needs no response of its own and has nothing to report. Returns their number. It may
    /// leave any of them to [`Self::complete`].
    fn remove_silent(&mut self, most: u32) -> u32;

    /// Carries out the oldest work request, which is one that sends nothing.
    fn execute_locally(&mut self, fragment: &Fragment) -> Result<(), NotSent>;

    /// Stores what the oldest work request has fetched, at this offset of its buffers.
    fn scatter(&mut self, offset: u32, data: &[AtomicU8]) -> Result<(), Status>;

    /// Reads the fragment's data from its buffers, and gives it to the carrier.
    fn send(&mut self, fragment: &Fragment) -> Result<Sent, NotSent>;

    /// On a lossy carrier, sends up to `count` packets from `first` on, and returns their number. None
    /// of them begins or ends its message, asks for an acknowledgement or has been sent before. It
    /// may leave any of them to [`Self::send`], and so leaves each that meets an obstacle.
    fn send_middle(&mut self, _first: &Fragment, _count: u32) -> u32 {
        0
    }

    /// The requester has given up on the fragments in flight. A lossless carrier must not report on
    /// them any more, and should not deliver them.
    fn recall(&mut self);

    fn now(&mut self) -> Instant;

    /// Asks for a call of [`handle_timeout`](super::Requester::handle_timeout) at `due`. A timer that
    /// is not urgent may be late, if that saves waking a thread.
    fn set_timer(&mut self, due: Instant, is_urgent: bool);

    /// The oldest fragment has a wait of `delay` between its tries. This only informs the host.
    fn note_retry(&mut self, oldest: &Fragment, reason: RetryReason, delay: Duration);

    /// A packet has been sent again on a lossy carrier. This, too, only informs the host.
    fn note_resend(&mut self);
}
