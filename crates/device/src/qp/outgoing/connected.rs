//! Sends a fragment of an RC, UC or XRC QP through shared memory.

use std::sync::Arc;

use softverbs_engine::requester::{Fragment, NotSent, Sent};
use softverbs_proto::adapter::Route;
use softverbs_proto::qp::Transport;

use super::link;
use crate::carrier::Endpoint;
use crate::carrier::shm::Sender;
use crate::qp::context::QpContext;

#[inline(always)]
pub fn send(
    endpoint: &Endpoint,
    qp: &mut QpContext,
    fragment: &Fragment,
    has_turn: bool,
) -> Result<Sent, NotSent> {
    if !qp.paths.is_current() {
        qp.paths.select(&endpoint.process, &qp.setup, qp.destination, false);
    }
    if qp.peer.is_none() || qp.transport() == Transport::XrcSend {
        find_peer(endpoint, qp, *fragment)?;
    }
    let (peer, link) = link::find(endpoint, qp)?;
    // A cable delivers within microseconds, and programs count on that. So a UC request completes
    // when it has been executed, unless that would mean waiting for its receiver.
    let awaits_response = qp.transport().is_reliable() || !fragment.is_oldest || !link.is_stalled();
    let sender = Sender { attempt: qp.attempt, awaits_response, has_turn };
    let request = &qp.connected_request(qp.wqe(fragment), fragment);
    link::put(endpoint, qp, (peer, link), sender, (fragment, request), true)?;
    qp.paths.count(request);
    Ok(if awaits_response { Sent::AwaitsResponse } else { Sent::Finished })
}

/// An XRC request goes to the process that has its SRQ. If none has, our own responder finds out what
/// is wrong.
#[inline(never)]
fn find_peer(endpoint: &Endpoint, qp: &mut QpContext, fragment: Fragment) -> Result<(), NotSent> {
    let owner = match qp.transport() {
        _ if qp.paths.label.route == Route::Nowhere => return Err(NotSent::Lost),
        Transport::XrcSend => endpoint
            .owner_of(qp.wqe(&fragment).srqn)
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
