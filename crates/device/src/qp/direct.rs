//! WQEs that a program has written by itself, and that end without entering the send queue.
//!
//! Completions are in order, so the send queue must be empty by then.

use softverbs_observe::journal::Counter;
use softverbs_observe::log::Finding;
use softverbs_proto::qp::QpState;
use softverbs_proto::work::{Completion, Status};

use super::context::QpContext;
use super::pair::QueuePair;
use super::{errors, schedule};
use crate::carrier::Endpoint;
use crate::process::Process;
use crate::process::cq::Credit;

fn flushes(qp: &QpContext) -> bool {
    matches!(qp.attr.state, QpState::Error | QpState::Sqe)
}

fn complete(process: &Process, qp: &QpContext, wr_id: u64, status: Status) {
    schedule::release(process, qp);
    if status != Status::Success {
        process.counts.count_send_error(qp.setup.identity.adapter, status);
    }
    let completion =
        Completion { wr_id, status, qpn: qp.setup.identity.qpn, ..Completion::default() };
    let credit = Credit::Sends { qp: qp.setup.index, upto: qp.queue.completed() };
    process.complete(qp.setup.send_cq, &completion, false, credit);
}

/// Ends a WQE that asks for nothing.
pub fn skip(process: &Process, qp: &QpContext, wr_id: u64, is_signalled: bool) {
    if flushes(qp) {
        complete(process, qp, wr_id, Status::Flushed);
    } else if is_signalled {
        complete(process, qp, wr_id, Status::Success);
    }
}

/// Ends a WQE that cannot be executed, with the effects of any failed request.
pub fn reject(endpoint: &Endpoint, pair: &mut QueuePair, wr_id: u64, why: String) {
    let (process, status) = (&endpoint.process, Status::LocalOperationError);
    if flushes(&pair.context) {
        return complete(process, &pair.context, wr_id, Status::Flushed);
    }
    let what =
        format!("WQE {wr_id} on QP {} failed with {status}", pair.context.setup.identity.qpn);
    Finding { topic: "WQE", what, why }.tell(&process.log);
    Counter::SendErrors.add_to(&process.segment);
    errors::fail_with(endpoint, pair, |pair| complete(process, &pair.context, wr_id, status));
}
