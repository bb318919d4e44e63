//! Puts a fragment on the link to a process of this host.

use softverbs_engine::requester::{Fragment, NotSent};
use softverbs_proto::adapter::Route;
use softverbs_proto::responder::Request;

use crate::carrier::Endpoint;
use crate::carrier::shm::{Outbound, Peer, Sender};
use crate::qp::buffers::gather;
use crate::qp::capture::Captured;
use crate::qp::context::QpContext;

/// The QP's peer, and the QP's link to it.
#[inline(always)]
pub fn find<'a>(
    endpoint: &Endpoint,
    qp: &'a QpContext,
) -> Result<(&'a Peer, &'a Outbound), NotSent> {
    let peer = qp
        .peer
        .as_deref()
        .filter(|_| qp.paths.label.route != Route::Nowhere)
        .ok_or(NotSent::Lost)?;
    match peer.link(qp.lane.unwrap_or(0)) {
        Ok(link) => Ok((peer, link)),
        Err(errno) => {
            endpoint.peers.report(&endpoint.process, errno);
            Err(NotSent::Lost)
        }
    }
}

/// Copies the fragment's data to the link, and tells the peer.
#[inline(always)]
pub fn put(
    endpoint: &Endpoint,
    qp: &QpContext,
    (peer, link): (&Peer, &Outbound),
    sender: Sender,
    (fragment, request): (&Fragment, &Request),
    is_captured: bool,
) -> Result<(), NotSent> {
    let process = &endpoint.process;
    let sent = link.send(
        sender,
        request,
        #[inline(always)]
        |payload| {
            gather(process, qp, qp.wqe(fragment), fragment.offset, payload)?;
            if is_captured && process.board.has_notices() {
                Captured::of(process, qp, &{ *fragment })
                    .inspect(|captured| captured.record_request(payload));
            }
            Ok(())
        },
    );
    peer.notify_of_requests(process);
    sent
}
