//! Sends a fragment of an RC, UC or XRC QP through shared memory.

use std::sync::Arc;

use softverbs_engine::requester::{Fragment, NotSent, Sent};
use softverbs_proto::qp::Transport;
use softverbs_proto::route::Route;
use softverbs_shm::ring::Addressing;

use super::link::{self, Options};
use crate::carrier::Endpoint;
use crate::qp::context::QpContext;
use crate::qp::timing::departure;

/// Finds the path, the peer and the addressing for the fragment.
#[cold]
fn prepare(endpoint: &Endpoint, qp: &mut QpContext, fragment: &Fragment) -> Result<(), NotSent> {
    let is_xrc = qp.transport() == Transport::XrcSend;
    qp.is_addressed = false;
    qp.paths.select(&endpoint.process, &qp.setup, qp.destination, false);
    if qp.paths.label.route == Route::Nowhere {
        return Err(NotSent::Lost);
    } else if qp.peer.is_none() || is_xrc {
        find_peer(endpoint, qp, fragment)?;
    }
    link::find(endpoint, qp)?;
    qp.find_receiver();
    let request = qp.request(fragment);
    link::admit(&endpoint.process, qp, fragment, (request.addressee(), qp.destination))?;
    qp.addressing = Addressing::of(&request);
    // Each XRC request names an SRQ of its own, and each timed fragment has to be admitted.
    qp.is_addressed = !is_xrc && qp.timed.is_none();
    Ok(())
}

#[inline(always)]
pub fn send(
    endpoint: &Endpoint,
    qp: &mut QpContext,
    fragment: &Fragment,
    has_turn: bool,
) -> Result<Sent, NotSent> {
    if !(qp.is_addressed && qp.paths.is_current()) {
        prepare(endpoint, qp, fragment)?;
        if qp.timed.is_some() {
            return send_timed(endpoint, qp, fragment, has_turn);
        }
    }
    let awaits_response = awaits_response(qp, fragment, true);
    let (options, wqe) =
        (Options { awaits_response, has_turn, is_captured: true }, qp.wqe(fragment));
    let request = || qp.connected_request(wqe, fragment);
    link::put(&endpoint.process, qp, options, (wqe, fragment), &qp.addressing, request)?;
    qp.paths.count(&request());
    Ok(if awaits_response { Sent::AwaitsResponse } else { Sent::Finished })
}

#[cold]
fn send_timed(
    endpoint: &Endpoint,
    qp: &mut QpContext,
    fragment: &Fragment,
    has_turn: bool,
) -> Result<Sent, NotSent> {
    let is_near = qp.timed.as_ref().is_some_and(|timed| timed.paths.legs[0].delay == 0);
    let (awaits_response, request) = (awaits_response(qp, fragment, is_near), qp.request(fragment));
    let options = Options { awaits_response, has_turn, is_captured: true };
    link::put_on_arrival(endpoint, qp, options, fragment, &request)?;
    qp.paths.count(&request);
    departure::note_sent(&endpoint.process, qp, fragment, awaits_response);
    Ok(if awaits_response { Sent::AwaitsResponse } else { Sent::Finished })
}

/// A short cable delivers within microseconds, and programs count on that. So a UC request completes
/// when it has been executed, unless that would mean waiting for its receiver.
#[inline(always)]
fn awaits_response(qp: &QpContext, fragment: &Fragment, is_near: bool) -> bool {
    qp.transport().is_reliable()
        || !fragment.is_oldest
        || is_near && qp.link.as_ref().is_some_and(|link| !link.is_stalled())
}

/// An XRC request goes to the process that has its SRQ. If none has, our own responder finds out what
/// is wrong.
fn find_peer(endpoint: &Endpoint, qp: &mut QpContext, fragment: &Fragment) -> Result<(), NotSent> {
    let owner = match qp.transport() {
        Transport::XrcSend => endpoint
            .owner_of(qp.wqe(fragment).srqn)
            .or_else(|| endpoint.owner_of(qp.setup.identity.qpn)),
        _ => endpoint.owner_of(qp.attr.dest_qpn),
    };
    // Two links keep no order between them, so this waits for the responses from the last.
    if !fragment.is_oldest && owner.as_ref().map(Arc::as_ptr) != qp.peer.as_ref().map(Arc::as_ptr) {
        return Err(NotSent::AfterEarlier);
    }
    qp.peer = owner;
    Ok(())
}
