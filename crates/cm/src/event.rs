//! What a channel reports.

use std::sync::Arc;

use softverbs_os::Errno;
use softverbs_proto::adapter::Adapter;
use softverbs_proto::address::AddressVector;
use softverbs_proto::ids::Qpn;

use crate::Error;
use crate::event_counts::{EventCounts, PendingAck};

softverbs_proto::numbered! {
    pub enum EventKind {
        AddressResolved = 0,
        AddressError = 1,
        RouteResolved = 2,
        RouteError = 3,
        ConnectRequest = 4,
        ConnectResponse = 5,
        ConnectError = 6,
        Unreachable = 7,
        Rejected = 8,
        Established = 9,
        Disconnected = 10,
        DeviceRemoval = 11,
        MulticastJoin = 12,
        MulticastError = 13,
        TimewaitExit = 15,
        AddrinfoResolved = 16,
        AddrinfoError = 17,
        User = 18,
        Internal = 19,
    }
}

/// Enhanced connection establishment: options that only the vendor's adapters understand.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Ece {
    pub vendor_id: u32,
    pub options: u32,
}

/// What one side says of its QP.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ConnParam {
    pub qpn: Qpn,
    /// How many reads and atomics it serves at once.
    pub responder_resources: u8,
    /// How many it issues at once.
    pub initiator_depth: u8,
    pub flow_control: bool,
    /// For both sides; only the active one's counts.
    pub retry_count: u8,
    /// For the other side.
    pub rnr_retry_count: u8,
    pub srq: bool,
    pub ece: Ece,
}

/// The most responder resources that a connection on the adapter can have, and its most initiator depth.
pub fn most_reads(adapter: Adapter) -> [u8; 2] {
    let limits = &adapter.profile.limits;
    [limits.max_qp_rd_atom, limits.max_qp_init_rd_atom].map(|limit| limit as u8)
}

/// Checks a count of either against its limit.
pub fn check_reads(count: u8, most: u8) -> Result<u8, Error> {
    if count > most {
        return Err(Error::Invalid("more reads at once than the adapter's max_qp_rd_atom"));
    }
    Ok(count)
}

/// Where to send datagrams for a service or a group.
#[derive(Clone, Copy, Debug)]
pub struct DatagramPeer {
    pub address: AddressVector,
    pub qpn: Qpn,
    pub qkey: u32,
}

/// Dropping it acknowledges it.
///
/// `R` stands for the new id of a connection request. While the event is queued it is that id's
/// event counts. It becomes an [`Id`](crate::Id) once the event has been read.
pub struct Event<R = Arc<EventCounts>> {
    pub kind: EventKind,
    /// That of the id; in a connection request, the listener's.
    pub token: usize,
    /// Zero, a negative error number, the reason of a rejection, or a SIDR status.
    pub status: i32,
    /// The peer's, with its resources and depth swapped into those that it asks of this side.
    pub param: ConnParam,
    /// Padded with zeros to the size that the message has room for.
    pub private_data: Vec<u8>,
    pub datagram: Option<DatagramPeer>,
    /// The group was joined only to send to it.
    pub send_only: bool,
    /// What the caller gave with a join, or with an event of its own.
    pub argument: u64,
    /// The new id of a connection request. Dropping that rejects the request.
    pub request: Option<R>,
    /// The counts of the join that it reports. Leaving the group waits for the acknowledgement.
    pub(crate) membership: Option<Arc<EventCounts>>,
    /// Dropping them acknowledges the event.
    pub(crate) pending_acks: Vec<PendingAck>,
}

impl<R> Event<R> {
    pub fn new(kind: EventKind) -> Self {
        Self {
            kind,
            token: 0,
            status: 0,
            param: ConnParam::default(),
            private_data: Vec::new(),
            datagram: None,
            send_only: false,
            argument: 0,
            request: None,
            membership: None,
            pending_acks: Vec::new(),
        }
    }

    pub(crate) fn failure(kind: EventKind, errno: Errno) -> Self {
        Self { status: -errno.raw_os_error(), ..Self::new(kind) }
    }

    pub(crate) fn map_request<S>(self, convert: impl FnOnce(R) -> S) -> Event<S> {
        Event {
            kind: self.kind,
            token: self.token,
            status: self.status,
            param: self.param,
            private_data: self.private_data,
            datagram: self.datagram,
            send_only: self.send_only,
            argument: self.argument,
            request: self.request.map(convert),
            membership: self.membership,
            pending_acks: self.pending_acks,
        }
    }
}
