//! Asynchronous events that tell of a failure which no completion shows.

use std::sync::atomic::Ordering;

use softverbs_observe::explain::COMPLETION;
use softverbs_observe::explain::responder::cq_overran;
use softverbs_observe::journal::Counter;
use softverbs_observe::log::Finding;
use softverbs_proto::event::EventKind;

use super::{peers, settings};
use crate::objects::{CQS, QPS};

/// `object` is the address of what the event is about.
pub fn arrived(kind: EventKind, object: usize) {
    let likely = match kind {
        EventKind::CqError => {
            if let Some(cq) = CQS.get(object) {
                let (log, capacity) =
                    (&cq.context.device.process.log, cq.capacity.load(Ordering::Relaxed));
                cq_overran(log, (cq.number, capacity), "its QPs");
            }
            return;
        }
        EventKind::QpAccessError => {
            "it refused the rkey, the range or the access of a peer's request; compare them with the \
             regions that `softverbs status` shows"
        }
        EventKind::QpRequestError => {
            "it found a peer's request invalid; check its qp_access_flags, its path_mtu, its \
             max_dest_rd_atomic, and an atomic's alignment"
        }
        _ => return,
    };
    let Some(qp) = QPS.get(object) else { return };
    qp.note_stop();
    // A peer that has found the cause first has had it told.
    if qp.notes.lock().cause.is_none() {
        let log = &qp.device().process.log;
        Counter::RefusedRequests.add_to(&log.segment);
        let why = peers::why_refused_here(&qp, None).unwrap_or_else(|| likely.into());
        let what = format!("QP {} broke with {kind}", qp.qpn);
        Finding { topic: COMPLETION, what, why }.tell_with(log, || settings::details(&qp));
    }
}
