//! Makes the completions of a QP's requests.

use std::hint::black_box;

use softverbs_proto::tags::TagInfo;
use softverbs_proto::work::{
    Completion, CompletionFlags, CompletionOpcode, Opcode, SendFlags, Status,
};

use super::context::QpContext;
use super::schedule;
use super::send_queue::Wqe;
use crate::process::Process;
use crate::process::cq::Credit;

/// Removes the oldest request from the send queue, and reports its status if that is wanted.
#[inline(always)]
pub fn complete_oldest(process: &Process, qp: &mut QpContext, status: Status) {
    let Some(wqe) = qp.queue.get(0) else { return };
    if status != Status::Success {
        process.counts.count_send_error(qp.setup.identity.adapter, status);
    }
    let is_signalled = status != Status::Success || wqe.flags.contains(SendFlags::SIGNALED);
    if is_signalled || wqe.is_own || qp.reports_all() {
        report(process, qp, status, is_signalled);
    }
    qp.queue.pop();
}

/// The request is still the oldest in the send queue.
#[inline(never)]
fn report(process: &Process, qp: &mut QpContext, status: Status, is_signalled: bool) {
    let Some(&Wqe { wr_id, opcode, len, is_own, is_repeat, .. }) = qp.queue.get(0) else { return };
    if is_own && !is_repeat {
        if opcode == Opcode::Read {
            complete_tagged(process, qp, wr_id, status, len);
        }
        return;
    }
    let (opcode, qpn) = (opcode.completion(), qp.setup.identity.qpn);
    let completion =
        Completion { wr_id, status, opcode, byte_len: len, qpn, ..Completion::default() };
    let credit = Credit::Sends { qp: qp.setup.index, upto: qp.queue.completed().wrapping_add(1) };
    if let Some(counts) = qp.counters.as_ref().and_then(|counters| counters.of_request(opcode)) {
        process.cqs.end_requests(&(completion, credit));
        counts.add(status, len);
    }
    if let Some(chaos) = &mut qp.chaos {
        chaos.copies.pop_front_if(|(number, _)| *number == qp.queue.number(0));
        // The copies let the originals stay in registers.
        schedule::complete(process, qp, black_box(completion), black_box(credit), is_signalled);
    } else if is_signalled {
        process.complete(qp.setup.send_cq, &completion, false, credit);
    }
}

/// The second completion of a tagged buffer, whose match has had the first.
#[cold]
pub fn complete_tagged(
    process: &Process,
    qp: &QpContext,
    wr_id: u64,
    status: Status,
    byte_len: u32,
) {
    let mut flags = CompletionFlags::empty();
    flags.set(CompletionFlags::TM_DATA_VALID, status == Status::Success);
    let (opcode, qpn) = (CompletionOpcode::TaggedReceive, qp.setup.identity.qpn);
    let completion =
        Completion { wr_id, status, opcode, flags, byte_len, qpn, ..Default::default() };
    process.complete(
        qp.setup.identity.receive_cq,
        &completion,
        false,
        Credit::Tag(TagInfo::default()),
    );
}
