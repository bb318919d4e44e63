//! Counts the wire's packets, and explains what goes wrong with them.
//!
//! The other host's state cannot be seen from here, so an explanation says what to look at there.

use std::time::Duration;

use softverbs_os::Errno;
use softverbs_os::udp::Marks;
use softverbs_proto::ids::{Gid, Qpn};
use softverbs_proto::qp::QpAttr;
use softverbs_proto::responder::{Refusal, Request};
use softverbs_proto::retry::{Setback, ack_timeout, rnr_delay};
use softverbs_proto::work::Status;
use softverbs_wire::packet::{Envelope, UDP_PORT};
use softverbs_wire::transport::Discard;

use super::explain::requester;
use super::explain::responder::COMPLETION;
use super::journal::Counter;
use super::voice::Finding;
use crate::node::Node;
use crate::qp::Core;

/// Why a datagram reaches no QP's engine.
#[derive(Clone, Copy)]
pub enum Dropped {
    Malformed,
    BadIcrc,
    /// No QP here takes it: by its number, its state, its service or its partition.
    Misaddressed,
    /// That QP is connected to another host.
    WrongSource(Qpn),
}

/// Datagrams of `segment` bytes each, back to back.
pub struct Datagrams<'a> {
    pub envelope: &'a Envelope,
    pub marks: Marks,
    pub bytes: &'a [u8],
    pub segment: usize,
}

impl Datagrams<'_> {
    fn count(&self) -> u64 {
        self.bytes.len().div_ceil(self.segment).max(1) as u64
    }

    #[inline]
    pub fn capture(&self, node: &Node) {
        if let Some(audience) = node.faults.are_on().then(|| node.audience(None)).flatten() {
            let Self { envelope, marks, bytes, segment } = *self;
            let grh = marks.header(envelope.source, envelope.destination);
            audience.record(|file| {
                for (likely_id, datagram) in (0..=u16::MAX).zip(bytes.chunks(segment)) {
                    let id = envelope.verify(likely_id, datagram).unwrap_or(likely_id);
                    file.add_datagram(&grh, envelope.source_port, id, datagram);
                }
            });
        }
    }

    #[inline]
    pub fn arrived(&self, node: &Node) {
        Counter::WireReceived.raise(&node.segment, self.count());
        self.capture(node);
    }

    #[inline]
    pub fn sent(&self, node: &Node, outcome: Result<(), Errno>) {
        let to = self.envelope.destination.ip();
        let why = match outcome {
            Ok(()) => {
                Counter::WireSent.raise(&node.segment, self.count());
                return;
            }
            Err(Errno::MSGSIZE) => {
                "they are too large for the path; use a smaller path_mtu, or give every interface \
                 on the way one MTU"
            }
            Err(Errno::NETUNREACH | Errno::HOSTUNREACH) => "no route leads there; see `ip route`",
            // As good as lost on the way, and retried like that.
            Err(_) => return,
        };
        Finding { topic: "drop", what: format!("packets to {to} cannot be sent"), why: why.into() }
            .tell(node);
    }
}

#[cold]
pub fn dropped(node: &Node, source: Gid, why: Dropped) {
    let counter = match why {
        Dropped::Malformed => Counter::WireMalformed,
        Dropped::BadIcrc => Counter::WireBadIcrc,
        Dropped::Misaddressed | Dropped::WrongSource(_) => Counter::WireMisaddressed,
    };
    // A flood must not cost an explanation each.
    let why = match why {
        _ if !(counter.raise(&node.segment, 1) + 1).is_power_of_two() => return,
        Dropped::BadIcrc => "its ICRC is wrong; if all are, something on the way rewrites \
                             addresses or ports, as NAT does"
            .into(),
        Dropped::WrongSource(qpn) => {
            format!("QP {qpn} is connected to another host; check the GIDs that were exchanged")
        }
        Dropped::Malformed | Dropped::Misaddressed => return,
    };
    let what = format!("a packet from {} was dropped", source.ip());
    Finding { topic: "drop", what, why }.tell(node);
}

pub fn discarded(node: &Node, why: Discard) {
    match why {
        Discard::Duplicate => Counter::WireDuplicates.add_to(&node.segment),
        Discard::OutOfSequence => Counter::WireOutOfSequence.add_to(&node.segment),
        // The executor has counted and explained it.
        Discard::Refused => {}
    }
}

#[inline]
pub fn resent(node: &Node, packets: u32) {
    if packets > 0 {
        Counter::WireResent.raise(&node.segment, packets.into());
    }
}

/// A packet is in sequence, but is no part of a proper message.
#[cold]
pub fn misframed(node: &Node, request: &Request, refusal: Refusal) {
    Counter::RefusedRequests.add_to(&node.segment);
    let why = match refusal {
        Refusal::WrongMtu => format!(
            "it has {} bytes, which does not suit a path MTU of {}; give both ends one path_mtu",
            request.len,
            request.mtu.bytes()
        ),
        Refusal::WrongLength => "the lengths of its message's packets do not add up".into(),
        _ => "its opcode is out of order, or too many reads are outstanding".into(),
    };
    let what = format!("QP {} refused a packet from another host", request.dest_qpn);
    Finding { topic: COMPLETION, what, why }.tell(node);
}

fn peer(attr: &QpAttr) -> String {
    format!("QP {} on {}", attr.dest_qpn, attr.address.grh.unwrap_or_default().dgid.ip())
}

fn cause(attr: &QpAttr, status: Status) -> Option<String> {
    let what = match status {
        Status::RetryExceeded => {
            return Some(format!(
                "{} does not answer; check that its process runs, with --wire if on softverbs, \
                 that the QP is ready with the right PSN, and that UDP port {UDP_PORT} is open \
                 both ways",
                peer(attr)
            ));
        }
        Status::RnrRetryExceeded => "has no receive posted; post receives before the peer sends",
        Status::RemoteAccessError => {
            "refused the rkey, the range or the access; compare them with the MR there"
        }
        Status::RemoteInvalidRequest => {
            "found the request invalid; check its qp_access_flags, its path_mtu, the size of its \
             receive, its max_dest_rd_atomic, and an atomic's alignment"
        }
        Status::RemoteOperationError => "could not carry it out; check its receive's lkey",
        Status::BadResponse => "gave a response that is not of this request",
        Status::LocalLengthError => "responded with another length; give both ends one path_mtu",
        _ => return None,
    };
    Some(format!("{} {what}", peer(attr)))
}

/// The packet requester has given up on the oldest request.
#[cold]
pub fn failed(qp: &mut Core, status: Status) {
    if let Some(cause) = cause(qp.attr(), status) {
        requester::blame(qp, cause);
    }
}

/// It has waited out a setback, and tries again.
#[cold]
pub fn set_back(node: &Node, qp: &mut Core, setback: Setback) {
    let (status, delay) = match setback {
        Setback::NotReady { timer } => (Status::RnrRetryExceeded, rnr_delay(timer)),
        _ => (Status::RetryExceeded, ack_timeout(qp.attr().timeout).unwrap_or(Duration::MAX)),
    };
    failed(qp, status);
    requester::set_back(node, qp, setback, delay);
}
