//! Puts a fragment on the link to a process of this host.

use std::sync::Arc;
use std::sync::atomic::AtomicU8;

use softverbs_engine::requester::{Fragment, NotSent};
use softverbs_os::mapping::write_bytes;
use softverbs_proto::responder::Request;
use softverbs_proto::work::Status;
use softverbs_shm::ring::Addressing;

use crate::carrier::Endpoint;
use crate::carrier::shm::{Full, Peer, Sender, payload_len};
use crate::process::Process;
use crate::qp::buffers::gather;
use crate::qp::capture::Captured;
use crate::qp::context::QpContext;
use crate::qp::send_queue::Wqe;

/// Points the QP to its link to its peer.
pub fn find(endpoint: &Endpoint, qp: &mut QpContext) -> Result<(), NotSent> {
    let link = qp.peer.as_ref().ok_or(NotSent::Lost)?.link(qp.lane.unwrap_or(0));
    let link = link.inspect_err(|&errno| endpoint.peers.report(&endpoint.process, errno));
    let link = link.map_err(|_| NotSent::Lost)?;
    if qp.link.as_ref().is_none_or(|known| !Arc::ptr_eq(known, link)) {
        qp.link = Some(link.clone());
    }
    Ok(())
}

/// How a fragment is put on a link.
#[derive(Clone, Copy)]
pub struct Options {
    pub awaits_response: bool,
    /// The QP has waited for room, and so goes before those that still do.
    pub has_turn: bool,
    pub is_captured: bool,
}

pub enum Obstacle<'a> {
    NoLink,
    NoRoom(&'a Peer, Full<'a>),
    BadBuffer(Status),
}

/// Copies the fragment's data to the link that [`find`] found, and tells the peer. `request` is
/// called where its result is needed, since that is too large to keep in registers during the copy.
#[inline(always)]
pub fn try_put<'a>(
    process: &Process,
    qp: &'a QpContext,
    options: Options,
    data: (&Wqe, &Fragment),
    addressing: &Addressing,
    request: impl Fn() -> Request,
) -> Result<(), Obstacle<'a>> {
    let (Some(peer), Some(link)) = (&qp.peer, &qp.link) else { return Err(Obstacle::NoLink) };
    let slot = match link.reserve(options.has_turn, payload_len(&request())) {
        Ok(slot) => slot,
        Err(full) => return Err(Obstacle::NoRoom(peer, full)),
    };
    fill(process, qp, options, data, slot.payload).map_err(Obstacle::BadBuffer)?;
    let position = slot.publish(sender(qp, options), (addressing, &request()));
    peer.notify_of_requests(process, || link.awaits_response_before(position));
    Ok(())
}

/// The same, but a fragment that finds no room waits for some.
#[inline(always)]
pub fn put(
    process: &Process,
    qp: &QpContext,
    options: Options,
    data: (&Wqe, &Fragment),
    addressing: &Addressing,
    request: impl Fn() -> Request,
) -> Result<(), NotSent> {
    match try_put(process, qp, options, data, addressing, &request) {
        Ok(()) => Ok(()),
        Err(Obstacle::NoLink) => Err(NotSent::Lost),
        Err(Obstacle::NoRoom(peer, link)) => {
            defer(process, qp, (peer, link), options, data, &request())
        }
        Err(Obstacle::BadBuffer(status)) => Err(NotSent::Failed(status)),
    }
}

/// Puts an unreliable message, which has been read already, on the link to the QP's peer.
pub fn put_copy(
    endpoint: &Endpoint,
    qp: &mut QpContext,
    has_turn: bool,
    request: &Request,
    bytes: &[u8],
) -> Result<(), NotSent> {
    find(endpoint, qp)?;
    let (peer, link) = qp.peer.as_ref().zip(qp.link.as_ref()).ok_or(NotSent::Lost)?;
    let (process, sender) =
        (&endpoint.process, Sender { attempt: qp.attempt, awaits_response: false });
    match link.reserve(has_turn, bytes.len()) {
        Ok(slot) => {
            write_bytes(slot.payload, bytes);
            let position = slot.publish(sender, (&Addressing::of(request), request));
            peer.notify_of_requests(process, || link.awaits_response_before(position));
            Ok(())
        }
        Err(full) => {
            let outcome = full.defer(sender, request, |payload| {
                write_bytes(payload, bytes);
                Ok(())
            });
            peer.notify_of_requests(process, || false);
            outcome
        }
    }
}

#[cold]
fn defer(
    process: &Process,
    qp: &QpContext,
    (peer, link): (&Peer, Full<'_>),
    options: Options,
    data: (&Wqe, &Fragment),
    request: &Request,
) -> Result<(), NotSent> {
    let fill = |payload: &_| fill(process, qp, options, data, payload);
    let outcome = link.defer(sender(qp, options), request, fill);
    peer.notify_of_requests(process, || false);
    outcome
}

#[inline(always)]
fn sender(qp: &QpContext, options: Options) -> Sender {
    Sender { attempt: qp.attempt, awaits_response: options.awaits_response }
}

#[inline(always)]
fn fill(
    process: &Process,
    qp: &QpContext,
    options: Options,
    (wqe, fragment): (&Wqe, &Fragment),
    payload: &[AtomicU8],
) -> Result<(), Status> {
    gather(process, qp, wqe, fragment, payload)?;
    if options.is_captured && process.board.has_notices() {
        capture(process, qp, *fragment, payload);
    }
    Ok(())
}

#[cold]
fn capture(process: &Process, qp: &QpContext, fragment: Fragment, payload: &[AtomicU8]) {
    Captured::of(process, qp, &fragment).inspect(|captured| captured.record_request(payload));
}
