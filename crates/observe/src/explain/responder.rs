//! Explains what goes wrong where a request arrives.
//!
//! The facts are gone once the QP breaks, and the executor may be in either process. So it puts
//! them in words at once, and leaves a note in the journal of each end that will want them.

use std::sync::atomic::AtomicU8;

use softverbs_os::mapping::read_bytes;
use softverbs_proto::grh::{GRH_LEN, Grh};
use softverbs_proto::ids::Qpn;
use softverbs_proto::responder::{Damage, Refusal, Request};
use softverbs_proto::work::Status;
use softverbs_shm::segment::Segment;

use super::cause::RefusedRequest;
use super::explainer::{COMPLETION, Explainer, PeerView, is_management};
use crate::journal::Counter;
use crate::log::{Finding, Log};

/// A note for a requester holds the cause. One for a responder has a line before that.
#[derive(Clone, Copy)]
pub(super) enum Addressee {
    Requester = 1,
    Responder = 2,
}

impl Addressee {
    fn label(self, qpn: Qpn) -> u64 {
        u64::from(qpn.get()) << 8 | self as u64
    }

    pub fn take_note(self, explainer: &Explainer, qpn: Qpn) -> Option<String> {
        explainer.log.segment.journal.notes.take(self.label(qpn))
    }
}

/// What a refusal does to the responder's QP: how that is counted, and in words.
pub fn damage(request: &Request, refusal: Refusal) -> Option<(Counter, String)> {
    let Request { opcode, src_qpn, dest_qpn, .. } = *request;
    Some(match refusal.damage(request) {
        Damage::None => return None,
        Damage::Receive(status) => (
            Counter::ReceiveErrors,
            format!(
                "a receive on QP {dest_qpn} failed with {status} on {opcode} from QP {src_qpn}"
            ),
        ),
        Damage::Qp(event) => (
            Counter::RefusedRequests,
            format!("QP {dest_qpn} broke with {event} on {opcode} from QP {src_qpn}"),
        ),
    })
}

/// Call it before the refusal does its damage. `peer` is the other process of the two, if that is on
/// this host.
#[cold]
pub fn refused(
    explainer: &Explainer,
    peer: Option<PeerView<'_>>,
    refused: &RefusedRequest<'_>,
    refusal: Refusal,
    payload: &[AtomicU8],
) {
    let Request { transport, src_qpn, dest_qpn, .. } = *refused.request;
    let (counter, what) = match damage(refused.request, refusal) {
        // The requester tries again, and explains if that is in vain.
        None if transport.is_reliable() => return,
        None => return dropped(explainer, peer, refused, refusal, payload),
        Some(damage) => damage,
    };
    counter.add_to(refused.segment);
    let why = refused.explain(refusal);
    if let Some(segment) =
        requester_segment(explainer, peer, refused).filter(|_| transport.is_reliable())
    {
        segment.journal.notes.write(Addressee::Requester.label(src_qpn), &why);
        // Within one process, the failed request says more than the event.
        if std::ptr::eq(segment, refused.segment) && matches!(counter, Counter::RefusedRequests) {
            explainer.causes.keep(dest_qpn, || Some(Finding { topic: COMPLETION, what, why }));
            return;
        }
    }
    let note = format!("{what}\n{why}");
    refused.segment.journal.notes.write(Addressee::Responder.label(dest_qpn), &note);
    broken(explainer, dest_qpn);
}

fn requester_segment<'a>(
    explainer: &'a Explainer,
    peer: Option<PeerView<'a>>,
    refused: &RefusedRequest<'_>,
) -> Option<&'a Segment> {
    let own = &*explainer.log.segment;
    if std::ptr::eq(own, refused.segment) { peer?.segment } else { Some(own) }
}

/// A QP of this process has been found in the error state.
#[cold]
pub fn broken(explainer: &Explainer, qpn: Qpn) {
    let find = || {
        let note = Addressee::Responder.take_note(explainer, qpn)?;
        let (what, why) = note.split_once('\n')?;
        Some(Finding { topic: COMPLETION, what: what.into(), why: why.into() })
    };
    explainer.causes.keep(qpn, find).inspect(|finding| finding.tell(&explainer.log));
}

fn dropped(
    explainer: &Explainer,
    peer: Option<PeerView<'_>>,
    refused: &RefusedRequest<'_>,
    refusal: Refusal,
    payload: &[AtomicU8],
) {
    let Request { transport, opcode, src_qpn, dest_qpn, offset, .. } = *refused.request;
    // The rest of a message goes the way of its first fragment.
    if offset > 0 && refusal == Refusal::OutOfSequence || is_management(refused.request) {
        return;
    }
    Counter::DroppedMessages.add_to(refused.segment);
    if !explainer.is_worth_a_look(refusal.code()) || is_unwanted_copy(refused, refusal, payload) {
        return;
    }
    let is_teardown = refused.is_torn_down(refusal)
        && peer.is_none_or(|peer| peer.had_traffic)
        && !explainer.is_still_sent_to(dest_qpn);
    if !is_teardown {
        let what = format!("a {transport} {opcode} from QP {src_qpn} was dropped");
        Finding { topic: "drop", what, why: refused.explain(refusal) }.tell(&explainer.log);
    }
}

/// Those who only send to a multicast group join it too, and one may join before it is ready.
fn is_unwanted_copy(refused: &RefusedRequest<'_>, refusal: Refusal, payload: &[AtomicU8]) -> bool {
    let mut header = [0; GRH_LEN];
    read_bytes(&mut header, payload);
    let never_receives = || {
        let qp = refused.qp?.identity;
        Some(refused.segment.receive_queue(qp.receive_queue)?.posts() == 0)
    };
    refused.request.has_grh
        && Grh::parse(&header).is_some_and(|grh| grh.dgid.is_multicast())
        && (refusal == Refusal::NotReady
            || refusal == Refusal::NoReceive && never_receives() == Some(true))
}

/// The CQ with this index and capacity has lost a completion of `qpn`.
#[cold]
pub fn overrun(explainer: &Explainer, (cq, capacity): (u32, u32), qpn: Qpn, status: Status) {
    // A CQ that is destroyed has no capacity, and nobody needs the flushes of a teardown.
    if capacity == 0 || status == Status::Flushed {
        return;
    }
    cq_overran(&explainer.log, (cq, capacity), &format!("QP {qpn}"));
}

/// Says so of a CQ with this number and capacity. `broken` names the QPs that fail with it.
#[cold]
pub fn cq_overran(log: &Log, (cq, capacity): (u32, u32), broken: &str) {
    Counter::CqOverruns.add_to(&log.segment);
    let finding = Finding {
        topic: COMPLETION,
        what: format!("CQ {cq} overran (IBV_EVENT_CQ_ERR), which breaks {broken}"),
        why: format!(
            "all its {capacity} entries were waiting to be polled; give it room for every \
             signalled send and every receive that its QPs can have outstanding"
        ),
    };
    finding.tell(log);
}
