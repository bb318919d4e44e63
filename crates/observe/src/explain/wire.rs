//! Counts the wire's packets, and explains what goes wrong with them.
//!
//! The other host's state cannot be seen from here, so an explanation says what to look at there.

use softverbs_os::Errno;
use softverbs_os::udp::Marks;
use softverbs_proto::ids::{Gid, Qpn};
use softverbs_proto::qp::{QpAttr, Transport};
use softverbs_proto::responder::{Refusal, Request};
use softverbs_proto::retry::RetryReason;
use softverbs_proto::work::Status;
use softverbs_wire::packet::{Envelope, UDP_PORT};

use super::explainer::COMPLETION;
use super::one_end;
use crate::capture::Captures;
use crate::journal::Counter;
use crate::log::{Finding, Log};

/// Why a datagram reaches no QP.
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
    pub fn capture(&self, captures: &Captures) {
        if let Some(files) = captures.files(None) {
            let Self { envelope, marks, bytes, segment } = *self;
            let grh = marks.header(envelope.source, envelope.destination);
            files.record(|file| {
                for (likely_id, datagram) in (0..=u16::MAX).zip(bytes.chunks(segment)) {
                    let id = envelope.verify(likely_id, datagram).unwrap_or(likely_id);
                    file.add_datagram(&grh, envelope.source_port, id, datagram);
                }
            });
        }
    }

    #[inline]
    pub fn arrived(&self, log: &Log) {
        Counter::WireReceived.raise(&log.segment, self.count());
    }

    #[inline]
    pub fn sent(&self, log: &Log, outcome: Result<(), Errno>) {
        let to = self.envelope.destination.ip();
        let why = match outcome {
            Ok(()) => {
                Counter::WireSent.raise(&log.segment, self.count());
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
            .tell(log);
    }
}

#[cold]
pub fn dropped(log: &Log, source: Gid, why: Dropped) {
    let counter = match why {
        Dropped::Malformed => Counter::WireMalformed,
        Dropped::BadIcrc => Counter::WireBadIcrc,
        Dropped::Misaddressed | Dropped::WrongSource(_) => Counter::WireMisaddressed,
    };
    // A flood must not cost an explanation each.
    let why = match why {
        _ if !(counter.raise(&log.segment, 1) + 1).is_power_of_two() => return,
        Dropped::BadIcrc => "its ICRC is wrong; if all are, something on the way rewrites \
                             addresses or ports, as NAT does"
            .into(),
        Dropped::WrongSource(qpn) => {
            format!("QP {qpn} is connected to another host; check the GIDs that were exchanged")
        }
        Dropped::Malformed | Dropped::Misaddressed => return,
    };
    let what = format!("a packet from {} was dropped", source.ip());
    Finding { topic: "drop", what, why }.tell(log);
}

/// A packet is in sequence, but is no part of a proper message.
#[cold]
pub fn misframed(log: &Log, request: &Request, refusal: Refusal) {
    Counter::RefusedRequests.add_to(&log.segment);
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
    Finding { topic: COMPLETION, what, why }.tell(log);
}

fn peer(attr: &QpAttr) -> String {
    format!("QP {} on {}", attr.dest_qpn, attr.address.grh.unwrap_or_default().dgid.ip())
}

/// The likely cause of a status that the other host has brought about.
pub fn why_failed(transport: Transport, attr: &QpAttr, status: Status) -> Option<String> {
    if matches!(status, Status::RetryExceeded | Status::ResponseTimeout) {
        return Some(format!(
            "{} does not answer; check that its process runs, with --wire if on softverbs, \
                 that the QP is ready with the right PSN, and that UDP port {UDP_PORT} is open \
                 both ways",
            peer(attr)
        ));
    }
    let what = match (transport, status) {
        (Transport::XrcSend, Status::RemoteInvalidRequest) => {
            "found the request invalid; check that remote_srqn is an SRQ of its XRC domain, and its \
             qp_access_flags, its path_mtu, the size of the receive, and an atomic's alignment"
        }
        (Transport::Dci, Status::RemoteAccessError) => {
            "refused the DC key, the rkey, the range or the access; compare them with the DC target \
             and the MR there"
        }
        (Transport::Srd, Status::RemoteInvalidRdRequest) => {
            "does not exist, is not ready, or has another Q_Key; check what was exchanged"
        }
        (Transport::Srd, Status::RemoteInvalidRequest) => "has a receive that is too small",
        (Transport::Srd, Status::RemoteOperationError) => {
            "has no address handle for the sender's GID, which a read or a write needs"
        }
        (Transport::Srd, Status::BadResponse) => "has a receive with a bad lkey",
        _ => one_end::likely_cause(status)?,
    };
    Some(format!("{} {what}", peer(attr)))
}

pub(super) fn why_retried(attr: &QpAttr, reason: Option<RetryReason>) -> String {
    let is_rnr = matches!(reason, Some(RetryReason::RnrNak { .. }));
    let status = if is_rnr { Status::RnrRetryExceeded } else { Status::RetryExceeded };
    why_failed(Transport::Rc, attr, status).unwrap_or_default()
}
