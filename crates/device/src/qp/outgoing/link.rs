//! Puts a fragment on the link to a process of this host.

use std::sync::Arc;
use std::sync::atomic::AtomicU8;

use softverbs_engine::requester::{Fragment, NotSent};
use softverbs_os::mapping::{as_atomic, write_bytes};
use softverbs_proto::ids::Qpn;
use softverbs_proto::responder::Request;
use softverbs_proto::work::{Opcode, Status};
use softverbs_shm::ring::Addressing;

use crate::carrier::Endpoint;
use crate::carrier::shm::{Delayed, Full, Peer, Sender, payload_len};
use crate::process::Process;
use crate::process::progress::TICK;
use crate::qp::buffers::{gather, try_gather};
use crate::qp::capture::Captured;
use crate::qp::context::QpContext;
use crate::qp::routing::Destination;
use crate::qp::send_queue::Wqe;
use crate::qp::timing::departure;
use crate::qp::timing::paths::Receiver;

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

/// Copies the fragment's data to the link that [`find`] found, and tells the peer. A fragment that
/// finds no room waits for some. `request` is called where its result is needed, since that is too
/// large to keep in registers during the copy.
#[inline(always)]
pub fn put(
    process: &Process,
    qp: &QpContext,
    options: Options,
    data: (&Wqe, &Fragment),
    addressing: &Addressing,
    request: impl Fn() -> Request,
) -> Result<(), NotSent> {
    let (Some(peer), Some(link)) = (&qp.peer, &qp.link) else { return Err(NotSent::Lost) };
    let slot = match link.reserve(options.has_turn, payload_len(&request())) {
        Ok(slot) => slot,
        Err(full) => return defer(process, qp, (peer, full), options, data, &request()),
    };
    fill(process, qp, options, data, slot.payload()).map_err(NotSent::Failed)?;
    let published = slot.publish(sender(qp, options.awaits_response), (addressing, &request()));
    peer.notify_of_slot(process, link, published);
    Ok(())
}

/// The same for a reliable QP whose path is prepared, while nothing is captured or checked. Returns
/// whether it has sent; if not, it has changed nothing, and [`put`] acts on the obstacle.
#[inline(always)]
pub fn try_put(
    process: &Process,
    qp: &QpContext,
    data: (&Wqe, &Fragment),
    request: impl Fn() -> Request,
) -> bool {
    if let Some(link) = &qp.link
        && let Ok(slot) = link.reserve(false, payload_len(&request()))
        && try_gather(process, qp, data, slot.payload())
        && let Some(peer) = &qp.peer
    {
        let published = slot.publish(sender(qp, true), (&qp.addressing, &request()));
        peer.notify_of_slot(process, link, published);
        return true;
    }
    false
}

/// Fails while the fragment must wait for the links to the QP's peer, which has `qpn` at `destination`.
#[inline(always)]
pub fn admit(
    process: &Process,
    qp: &mut QpContext,
    fragment: &Fragment,
    (qpn, destination): (Qpn, Destination),
) -> Result<(), NotSent> {
    let Some(peer) = qp.peer.as_ref().filter(|_| process.board.has_timing()) else { return Ok(()) };
    let receiver = Receiver::new(process, peer, qpn, destination);
    departure::admit(process, qp, fragment, &[receiver])
}

/// The same for a fragment of which each of these QPs gets a copy.
#[inline(always)]
pub fn admit_copies(
    endpoint: &Endpoint,
    qp: &mut QpContext,
    fragment: &Fragment,
    receivers: impl Iterator<Item = (Qpn, Destination)>,
) -> Result<(), NotSent> {
    let process = &endpoint.process;
    if !process.board.has_timing() {
        return Ok(());
    }
    let receiver = |(qpn, destination)| {
        Some(Receiver::new(process, &*endpoint.owner_of(qpn)?, qpn, destination).in_group())
    };
    departure::admit(process, qp, fragment, &Vec::from_iter(receivers.filter_map(receiver)))
}

/// The same as [`put`] for an admitted fragment of any QP. On a path with a delay, it goes to the link
/// by way of the delay line.
#[inline(always)]
pub fn put_on_arrival(
    endpoint: &Endpoint,
    qp: &mut QpContext,
    options: Options,
    fragment: &Fragment,
    request: &Request,
) -> Result<(), NotSent> {
    let process = &endpoint.process;
    let Some(arrival) = departure::arrival(endpoint, qp, fragment, request)? else {
        let (data, addressing) = ((qp.wqe(fragment), fragment), &Addressing::of(request));
        return put(process, qp, options, data, addressing, || *request);
    };
    let len = if request.opcode == Opcode::Read { 0 } else { payload_len(request) };
    let mut payload = endpoint.delayed.buffer(len).ok_or(NotSent::Delayed(TICK))?;
    let read = || fill(process, qp, options, (qp.wqe(fragment), fragment), as_atomic(&mut payload));
    process.with_access(read).ok_or(NotSent::Delayed(TICK))?.map_err(NotSent::Failed)?;
    delay(
        endpoint,
        qp,
        arrival,
        Delayed { sender: sender(qp, options.awaits_response), request: *request, payload },
    )
}

fn delay(
    endpoint: &Endpoint,
    qp: &QpContext,
    arrival: u64,
    fragment: Delayed,
) -> Result<(), NotSent> {
    let way = qp.peer.as_ref().zip(qp.link.as_ref()).filter(|(peer, _)| !peer.is_gone());
    endpoint.delayed.add(&endpoint.process, way.ok_or(NotSent::Lost)?, arrival, fragment);
    Ok(())
}

/// The same for an unreliable message that has been read already. It finds the link to the QP's peer.
pub fn put_copy(
    endpoint: &Endpoint,
    qp: &mut QpContext,
    has_turn: bool,
    (fragment, request): (&Fragment, &Request),
    bytes: &[u8],
) -> Result<(), NotSent> {
    find(endpoint, qp)?;
    let (process, sender) = (&endpoint.process, sender(qp, false));
    if let Some(arrival) = departure::arrival(endpoint, qp, fragment, request)? {
        let fragment = Delayed { sender, request: *request, payload: bytes.into() };
        return delay(endpoint, qp, arrival, fragment);
    }
    let (peer, link) = qp.peer.as_ref().zip(qp.link.as_ref()).ok_or(NotSent::Lost)?;
    match link.reserve(has_turn, bytes.len()) {
        Ok(slot) => {
            write_bytes(slot.payload(), bytes);
            let published = slot.publish(sender, (&Addressing::of(request), request));
            peer.notify_of_slot(process, link, published);
            Ok(())
        }
        Err(full) => {
            let outcome = full.defer_copy(sender, request, bytes);
            peer.notify_of_requests(process);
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
    let outcome = link.defer(sender(qp, options.awaits_response), request, fill);
    peer.notify_of_requests(process);
    outcome
}

#[inline(always)]
fn sender(qp: &QpContext, awaits_response: bool) -> Sender {
    Sender { attempt: qp.attempt, awaits_response }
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
