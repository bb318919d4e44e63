//! The inside of a queue pair.

mod counting;
pub mod path;
mod posting;
mod rendezvous;
pub mod request;
mod requester;
pub mod send_queue;
mod state;
pub mod view;

use std::sync::Arc;
use std::sync::atomic::AtomicU32;

use softverbs_os::sync::BriefLock;
use softverbs_proto::adapter::Adapter;
use softverbs_proto::event::EventKind;
use softverbs_proto::limits::MAX_QP;
use softverbs_proto::qp::{QpAttr, QpCap};
use softverbs_shm::qp::Identity;

use crate::carrier::peer::Peer;
use crate::events::EventSource;
use crate::node::Node;
use crate::node::receive_queues::OwnedQueue;
use crate::node::tags::Tags;
use crate::node::tally::Attachments;
use crate::node::xrc::XrcTarget;
use path::{Destination, Paths};
use requester::Flight;
use send_queue::SendQueue;

/// Names a QP, and one attempt of it at sending. Whenever the QP gives up on what it has in flight
/// it takes a new ticket, and so never hears the answers and timers of the old one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket(pub u64);

impl Ticket {
    fn new(node: &Node, index: u32) -> Self {
        Self(node.numbers.serial() * u64::from(MAX_QP) + u64::from(index))
    }

    fn index(self) -> u32 {
        (self.0 % u64::from(MAX_QP)) as u32
    }
}

/// An entry of the node's table of QPs.
#[derive(Default)]
#[repr(align(128))]
pub struct QpSlot {
    pub core: BriefLock<Option<Box<Core>>>,
    /// How many requests have left the send queue for good: their completion, or a later one, has
    /// been polled.
    pub sends_polled: AtomicU32,
}

impl QpSlot {
    #[inline]
    pub fn with<T>(&self, action: impl FnOnce(&mut Core) -> T) -> Option<T> {
        self.core.lock().as_deref_mut().map(action)
    }
}

impl Node {
    /// Runs `action` on the QP, if the ticket is still its own.
    #[inline]
    pub fn with_ticket<T>(&self, ticket: Ticket, action: impl FnOnce(&mut Core) -> T) -> Option<T> {
        let slot = self.qps.get(ticket.index()).filter(|_| ticket.0 != 0)?;
        slot.with(|qp| (qp.flight.ticket == ticket).then(|| action(qp)))?
    }
}

/// What is settled when a QP is made.
pub struct Setup {
    pub index: u32,
    pub identity: Identity,
    pub adapter: Adapter,
    /// The serial number of its context.
    pub context: u64,
    pub cap: QpCap,
    /// What the program asked for.
    pub requested: QpCap,
    pub signal_all: bool,
    pub send_cq: u32,
    pub receives: Arc<OwnedQueue>,
    pub events: EventSource<EventKind>,
    /// Present if `receives` is an SRQ.
    pub srq_events: Option<EventSource<EventKind>>,
    /// Present if this is but a handle on an XRC target QP.
    pub target: Option<XrcTarget>,
    /// Present if its SRQ matches tags.
    pub tags: Option<Arc<Tags>>,
}

pub struct Core {
    pub setup: Setup,
    attr: QpAttr,
    destination: Destination,
    paths: Paths,
    /// The process at the other end, or the last one that a datagram went to.
    peer: Option<Arc<Peer>>,
    queue: SendQueue,
    flight: Flight,
    counters: Option<Box<Attachments>>,
}

impl Core {
    pub fn new(node: &Node, setup: Setup, queue: SendQueue) -> Self {
        Self {
            flight: Flight::new(Ticket::new(node, setup.index)),
            paths: Paths::new(node, setup.adapter),
            setup,
            attr: QpAttr::default(),
            destination: Destination::default(),
            peer: None,
            queue,
            counters: None,
        }
    }
}
