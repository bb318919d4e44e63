//! What is settled when a QP is made.

use std::sync::Arc;

use softverbs_proto::adapter::Adapter;
use softverbs_proto::event::EventKind;
use softverbs_proto::profile::Profile;
use softverbs_proto::qp::QpCap;
use softverbs_shm::qp::Identity;

use crate::events::EventSource;
use crate::process::cq::SendsPolled;
use crate::process::receive_queue::OwnedQueue;
use crate::process::table::Entry;
use crate::process::tags::Tags;
use crate::xrc::XrcTarget;

pub struct Setup {
    /// Its place in the tables of this process.
    pub index: u32,
    pub identity: Identity,
    pub adapter: Adapter,
    /// The adapter's, unless the QP is the connection manager's.
    pub profile: &'static Profile,
    /// On hardware, it would be the kernel's own.
    pub is_privileged: bool,
    /// The serial number of its context.
    pub context: u64,
    pub cap: QpCap,
    /// What the program asked for.
    pub requested: QpCap,
    /// The size of its direct send queue, once the program posts to that.
    pub ring_blocks: Option<u32>,
    pub signal_all: bool,
    /// It gets no copy of what it sends to a group that it is attached to.
    pub blocks_own_multicast: bool,
    pub send_cq: u32,
    pub sends_polled: Entry<SendsPolled>,
    pub receives: Arc<OwnedQueue>,
    pub events: EventSource<EventKind>,
    /// Present if `receives` is an SRQ.
    pub srq_events: Option<EventSource<EventKind>>,
    /// Present if this is only a handle on an XRC target QP.
    pub target: Option<XrcTarget>,
    /// Present if its SRQ matches tags.
    pub tags: Option<Arc<Tags>>,
}
