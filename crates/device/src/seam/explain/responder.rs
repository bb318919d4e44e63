//! Explains what goes wrong where a request arrives.
//!
//! The facts are gone once the QP breaks, and the executor may be in either process. So it puts
//! them in words at once, and leaves a note in the journal of each end that will want them.

use std::sync::atomic::AtomicU8;

use softverbs_os::mapping::read_bytes;
use softverbs_proto::adapter::Route;
use softverbs_proto::grh::{GRH_LEN, Grh};
use softverbs_proto::ids::Qpn;
use softverbs_proto::responder::{Damage, Refusal, Request};
use softverbs_proto::work::{Completion, Status};

pub use super::cause::Scene;
use super::{had_traffic, is_management, known_owner};
use crate::node::Node;
use crate::seam::journal::Counter;
use crate::seam::voice::Finding;

/// The topic of all error completions, so that a process with both ends explains a cause once.
pub const COMPLETION: &str = "completion";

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

    pub fn take_note(self, node: &Node, qpn: Qpn) -> Option<String> {
        node.segment.journal.notes.take(self.label(qpn))
    }
}

/// Call it before the refusal does its damage.
#[cold]
pub fn refused(node: &Node, scene: &Scene<'_>, refusal: Refusal, payload: &[AtomicU8]) {
    let Request { transport, opcode, src_qpn, dest_qpn, .. } = *scene.request;
    let (counter, what) = match refusal.damage(scene.request) {
        // The requester tries again, and explains if that is in vain.
        Damage::None if transport.is_reliable() => return,
        Damage::None => return dropped(node, scene, refusal, payload),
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
    };
    counter.add_to(scene.segment);
    let why = scene.explain(refusal);
    let sender = known_owner(node, src_qpn)
        .filter(|_| transport.is_reliable() && scene.request.route != Route::Wire);
    if let Some(segment) = sender.as_ref().and_then(|sender| sender.segment()) {
        segment.journal.notes.write(Addressee::Requester.label(src_qpn), &why);
        // Within one process, the failed request says more than the event.
        if std::ptr::eq(segment, scene.segment) && matches!(counter, Counter::RefusedRequests) {
            node.memory.causes.keep(dest_qpn, || Some(Finding { topic: COMPLETION, what, why }));
            return;
        }
    }
    let note = format!("{what}\n{why}");
    scene.segment.journal.notes.write(Addressee::Responder.label(dest_qpn), &note);
    broken(node, dest_qpn);
}

/// A QP of this process has been found in the error state.
#[cold]
pub fn broken(node: &Node, qpn: Qpn) {
    let find = || {
        let note = Addressee::Responder.take_note(node, qpn)?;
        let (what, why) = note.split_once('\n')?;
        Some(Finding { topic: COMPLETION, what: what.into(), why: why.into() })
    };
    node.memory.causes.keep(qpn, find).inspect(|finding| finding.tell(node));
}

fn dropped(node: &Node, scene: &Scene<'_>, refusal: Refusal, payload: &[AtomicU8]) {
    let Request { transport, opcode, src_qpn, dest_qpn, offset, .. } = *scene.request;
    // The rest of a message goes the way of its first piece.
    if offset > 0 && refusal == Refusal::OutOfSequence || is_management(scene.request) {
        return;
    }
    Counter::DroppedMessages.add_to(scene.segment);
    if !node.memory.is_worth_a_look(refusal.code()) || is_unwanted_copy(scene, refusal, payload) {
        return;
    }
    let is_target = std::ptr::eq(&*node.segment, scene.segment);
    let other_end = || known_owner(node, if is_target { src_qpn } else { dest_qpn });
    let is_teardown = scene.is_torn_down(refusal)
        && other_end().is_none_or(|peer| had_traffic(&peer))
        && !node.memory.goes_on(dest_qpn);
    if !is_teardown {
        let what = format!("a {transport} {opcode} from QP {src_qpn} was dropped");
        Finding { topic: "drop", what, why: scene.explain(refusal) }.tell(node);
    }
}

/// Those who only send to a multicast group join it too, and one may join before it is ready.
fn is_unwanted_copy(scene: &Scene<'_>, refusal: Refusal, payload: &[AtomicU8]) -> bool {
    let mut header = [0; GRH_LEN];
    read_bytes(&mut header, payload);
    let never_receives = || {
        let qp = scene.qp?.identity;
        Some(scene.segment.receive_queue(qp.receive_queue)?.posts() == 0)
    };
    scene.request.has_grh
        && Grh::parse(&header).is_some_and(|grh| grh.dgid.is_multicast())
        && (refusal == Refusal::NotReady
            || refusal == Refusal::NoReceive && never_receives() == Some(true))
}

/// The CQ with this index has lost `completion`.
#[cold]
pub fn overrun(node: &Node, cq: u32, completion: &Completion) {
    let capacity = node.cqs.get(cq).map_or(0, |queue| queue.state.lock().capacity);
    // A CQ that is destroyed has no capacity, and nobody needs the flushes of a teardown.
    if capacity == 0 || completion.status == Status::Flushed {
        return;
    }
    Counter::CqOverruns.add_to(&node.segment);
    let finding = Finding {
        topic: COMPLETION,
        what: format!("CQ {cq} overran (IBV_EVENT_CQ_ERR), which breaks QP {}", completion.qpn),
        why: format!(
            "all its {capacity} entries were waiting to be polled; give it room for every \
             signalled send and every receive that its QPs can have outstanding"
        ),
    };
    finding.tell(node);
}
