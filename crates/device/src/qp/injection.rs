//! Gives `--chaos` and the fault rules their effect on a fragment that is about to be sent.

use std::convert::Infallible;

use softverbs_engine::requester::{Fragment, NotSent};
use softverbs_observe::capture::{DROPPED, INJECTED, port_down};
use softverbs_observe::faults::{InjectedFault, Obstacle};
use softverbs_proto::event::EventKind;
use softverbs_proto::qp::Transport;
use softverbs_proto::responder::{Answer, Request};
use softverbs_proto::route::Route;
use softverbs_proto::work::{Opcode, Status};
use softverbs_wire::framing;
use softverbs_wire::packet::Syndrome;

use super::capture::Captured;
use super::context::QpContext;
use super::explain::with_oldest;
use super::outgoing::packet;
use super::schedule;
use crate::carrier::Endpoint;
use crate::process::progress::TICK;
use crate::xrc::relay::relay_events;

/// How many ticks a peer gets to introduce itself, before a request fails without its knowing.
const INTRODUCTION: u32 = 1000;

/// Fails if the fragment's request is held back or selected by a rule, or if a rule has taken a
/// port down.
#[inline(always)]
pub fn intercept(
    endpoint: &Endpoint,
    qp: &mut QpContext,
    fragment: &Fragment,
) -> Result<(), NotSent> {
    if may_intercept(endpoint, qp) { apply(endpoint, qp, *fragment) } else { Ok(()) }
}

#[inline(always)]
pub fn may_intercept(endpoint: &Endpoint, qp: &QpContext) -> bool {
    !qp.faults.selected.is_empty() || qp.chaos.is_some() || endpoint.process.board.has_notices()
}

#[cold]
fn apply(endpoint: &Endpoint, qp: &mut QpContext, fragment: Fragment) -> Result<(), NotSent> {
    let (process, fragment) = (&endpoint.process, &fragment);
    schedule::admit(process, qp, fragment)?;
    if qp.faults.selected.is_empty() && !process.board.has_notices() {
        return Ok(());
    }
    qp.faults.retain(qp.queue.number(0), qp.queue.len());
    let fault = fault_of(qp, fragment).map(|fault| *fault).unwrap_or_default();
    if let Some(delay) = fault.delay() {
        return Err(NotSent::Delayed(delay));
    }
    let is_cut_off = is_cut_off(endpoint, qp, fragment);
    if !is_cut_off && !fault.has_obstacle() {
        return Ok(());
    } else if !fragment.is_oldest {
        return Err(NotSent::AfterEarlier);
    } else if fault.failure().and_then(responder_event).is_some() && awaits_peer(qp) {
        return Err(NotSent::Delayed(TICK));
    }
    let (qpn, wr_id) = (qp.setup.identity.qpn, qp.wqe(fragment).wr_id);
    let obstacle =
        fault_of(qp, fragment).and_then(|fault| fault.apply(&process.rules.current(), qpn, wr_id));
    let is_first_loss = matches!(obstacle, Some(Obstacle::Loss { is_first: true }));
    qp.faults.has_unseen_gap = is_first_loss && !is_cut_off && qp.transport().is_reliable();
    match obstacle {
        Some(Obstacle::Failure(status)) => Err(fail(endpoint, qp, fragment, status)),
        None if !is_cut_off => Ok(()),
        _ => {
            let why = if is_cut_off { port_down(&process.settings) } else { DROPPED };
            qp.history().note_cause(why);
            Captured::of(process, qp, fragment).inspect(|captured| captured.record_loss(why));
            Err(NotSent::Lost)
        }
    }
}

/// A fault applies to a request until any of it has been sent.
fn fault_of<'a>(qp: &'a mut QpContext, fragment: &Fragment) -> Option<&'a mut InjectedFault> {
    qp.faults.of_request(qp.queue.number(fragment.place)).filter(|_| fragment.offset == 0)
}

/// Whether the port at either end is down.
fn is_cut_off(endpoint: &Endpoint, qp: &QpContext, fragment: &Fragment) -> bool {
    let wqe = qp.wqe(fragment);
    let (route, target) = match qp.queue.datagrams.get(fragment.place) {
        Some(datagram) => {
            (datagram.destination.route, datagram.group.is_none().then_some(datagram.qpn))
        }
        // A target QP is in no process.
        None if qp.transport() == Transport::XrcSend => (qp.destination.route, Some(wqe.srqn)),
        None => (qp.destination.route, Some(qp.attr.dest_qpn)),
    };
    !qp.is_manager()
        && !wqe.opcode.is_local()
        && (endpoint.process.outages.port_is_down(qp.setup.adapter.index)
            || route != Route::Wire
                && target.is_some_and(|target| endpoint.is_unplugged(target, None)))
}

fn awaits_peer(qp: &mut QpContext) -> bool {
    let is_coming =
        qp.peer.as_ref().is_some_and(|peer| peer.segment().is_none() && !peer.is_gone());
    qp.faults.ticks_waited += u32::from(is_coming);
    is_coming && qp.faults.ticks_waited <= INTRODUCTION
}

/// Does to the responder what a real failure with this status would have done.
fn fail(endpoint: &Endpoint, qp: &mut QpContext, fragment: &Fragment, status: Status) -> NotSent {
    let process = &endpoint.process;
    if let Some(event) = responder_event(status) {
        if let Some((captured, nak)) =
            Captured::of(process, qp, fragment).zip(Syndrome::of(Answer::Nak(status)))
        {
            captured.record_loss(INJECTED);
            captured.record_nak(nak, INJECTED);
        }
        match qp.transport() {
            transport if transport.is_connectionless() => {}
            _ if qp.remote.is_some() => provoke(endpoint, qp, fragment, status),
            Transport::XrcSend => {
                process.xrc.fail_target(qp.attr.dest_qpn, Some(event));
                relay_events(endpoint, qp.attr.dest_qpn);
            }
            _ => {
                if let Some(peer) = &qp.peer
                    && let Some(segment) = peer.segment()
                {
                    segment.fail_qp(qp.attr.dest_qpn, Some(event));
                    peer.ring(process);
                }
            }
        }
    }
    with_oldest(process, qp, fragment, |oldest, _| oldest.failed_by_rule(status));
    NotSent::Failed(status)
}

/// Sends a responder on another host, in the fragment's place, a write that it must refuse. For an
/// access error, that runs past the last address, so no region has it. Otherwise it is the last packet
/// of a message that never began.
///
/// The fragment is the oldest of a reliable QP, so the caller has no outbox open.
fn provoke(endpoint: &Endpoint, qp: &QpContext, fragment: &Fragment, status: Status) {
    const LEN: u32 = 4;
    let offset = if status == Status::RemoteAccessError { 0 } else { LEN };
    let (opcode, total, key, va) = (Opcode::Write, offset + LEN, 0, u64::MAX);
    let request = Request { opcode, offset, len: LEN, total, key, va, ..qp.request(fragment) };
    if let Some(mut outbox) = packet::outbox(endpoint, qp) {
        let Ok(()) = outbox.push(&framing::headers(&request, [0; 2]), LEN as usize, |payload| {
            payload.fill(0);
            Ok::<_, Infallible>(())
        });
    }
}

/// A responder that sends the NAK behind `status` enters the error state, with this event.
fn responder_event(status: Status) -> Option<EventKind> {
    match status {
        Status::RemoteAccessError => Some(EventKind::QpAccessError),
        Status::RemoteInvalidRequest => Some(EventKind::QpRequestError),
        Status::RemoteOperationError => Some(EventKind::QpFatal),
        _ => None,
    }
}
