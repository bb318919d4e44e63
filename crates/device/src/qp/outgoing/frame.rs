//! Sends a raw packet QP's frame to each QP whose flow takes it.

use softverbs_engine::requester::{Fragment, NotSent, Sent};
use softverbs_observe::capture::UNSTEERED;
use softverbs_observe::explain::frame::{self as explain, SentFrame};
use softverbs_os::Errno;
use softverbs_proto::ethernet::frame::{Fields, HEADER_LEN, max_len};
use softverbs_proto::ethernet::steering::{Flow, Owner};
use softverbs_proto::responder::Request;
use softverbs_proto::route::Route;
use softverbs_proto::work::Status;

use super::link;
use crate::carrier::Endpoint;
use crate::qp::context::{Delivery, FrameInProgress, QpContext};
use crate::qp::frame;
use crate::qp::routing::Destination;
use crate::qp::timing::departure;

#[inline(never)]
pub fn send(
    endpoint: &Endpoint,
    qp: &mut QpContext,
    fragment: Fragment,
    has_turn: bool,
) -> Result<Sent, NotSent> {
    let (len, most) = (fragment.work.len as usize, max_len(qp.setup.adapter.mtu()));
    if len < HEADER_LEN {
        qp.history().note_cause(explain::too_short(len));
        return Err(NotSent::Failed(Status::LocalLengthError));
    } else if len > most {
        if fragment.offset == 0 {
            sent_frame(endpoint, qp, &fragment).too_long(len, most);
        }
        return Ok(Sent::Finished);
    }
    let mut frame = qp.frame.take().unwrap_or_default();
    let outcome = send_copies(endpoint, qp, &fragment, &mut frame, has_turn);
    qp.frame = Some(frame);
    outcome?;
    departure::note_sent(&endpoint.process, qp, &fragment, false);
    Ok(Sent::Finished)
}

/// Starts where a full link interrupted it, if one did.
fn send_copies(
    endpoint: &Endpoint,
    qp: &mut QpContext,
    fragment: &Fragment,
    frame: &mut FrameInProgress,
    has_turn: bool,
) -> Result<(), NotSent> {
    let (process, number) = (&endpoint.process, qp.queue.number(fragment.place));
    if frame.deliveries.is_empty() || frame.number != number {
        frame.deliveries.clear();
        let headers = frame::read(process, qp, fragment, &mut frame.bytes)?;
        (frame.number, frame.has_good_checksums) =
            (number, headers.has_good_checksums(&frame.bytes));
        // If the flows cannot be read, the frame is lost as one is whose link cannot be made.
        let _ = steer(endpoint, qp, fragment, &headers.fields, frame)
            .inspect_err(|&errno| endpoint.peers.report(process, errno));
    }
    let receivers = frame.deliveries.iter().map(|it| (it.qpn, Destination::ANYWHERE));
    link::admit_copies(endpoint, qp, fragment, receivers)?;
    let (len, key) = (frame.bytes.len() as u32, frame.has_good_checksums.into());
    let request =
        Request { route: Route::AnyAdapter, len, total: len, key, ..qp.request(fragment) };
    while let Some(&Delivery { qpn, tag }) = frame.deliveries.front() {
        qp.peer = endpoint.owner_of(qpn);
        let request = Request { dest_qpn: qpn, imm: tag, ..request };
        match link::put_copy(endpoint, qp, has_turn, (fragment, &request), &frame.bytes) {
            Ok(()) | Err(NotSent::Lost) => frame.deliveries.pop_front(),
            Err(cause) => return Err(cause),
        };
    }
    Ok(())
}

/// Lists the frame's deliveries, and shows it to those who watch.
fn steer(
    endpoint: &Endpoint,
    qp: &QpContext,
    fragment: &Fragment,
    fields: &Fields,
    frame: &mut FrameInProgress,
) -> Result<(), Errno> {
    let process = &endpoint.process;
    let sender = Owner { member: process.member.raw(), context: qp.setup.context };
    let has_ended = |flow: &Flow| {
        let owner = endpoint.owner_of(flow.qpn);
        owner.is_none_or(|peer| peer.is_gone() || peer.member.raw() != flow.owner.member)
    };
    let mut known = process.flows.current()?;
    // A killed process announces nothing, and its rules would go on trapping the frames of others.
    if known.table.steer(fields, sender).any(has_ended) {
        known = process.flows.reread()?;
    }
    let (is_watched, mut is_taken) = (process.board.has_notices(), false);
    for flow in known.table.steer(fields, sender) {
        is_taken = true;
        if !(is_watched && endpoint.is_unplugged(flow.qpn, Some(flow.port))) {
            let delivery = flow.destination(fields).map(|qpn| Delivery { qpn, tag: flow.rule.tag });
            frame.deliveries.extend(delivery);
        }
    }
    if is_watched {
        let peers = frame.deliveries.iter().filter_map(|it| process.member_with(it.qpn));
        let comment = if is_taken { "" } else { UNSTEERED };
        let files = process.captures.files(peers);
        files.inspect(|files| files.record(|file| file.add_ethernet(&frame.bytes, comment)));
    }
    if !is_taken {
        sent_frame(endpoint, qp, fragment).not_taken(fields, &known.table);
    }
    Ok(())
}

fn sent_frame<'a>(endpoint: &'a Endpoint, qp: &QpContext, fragment: &Fragment) -> SentFrame<'a> {
    let (qpn, wr_id) = (qp.setup.identity.qpn, qp.wqe(fragment).wr_id);
    SentFrame { explainer: &endpoint.process.explainer, qpn, wr_id }
}
