//! Tells the scheduler of `--chaos` of a QP's requests, and does to them what that decides.

use softverbs_chaos::{Entry, Freedom, Posted};
use softverbs_engine::requester::{Fragment, NotSent};
use softverbs_os::mapping::as_atomic;
use softverbs_proto::work::{Completion, SendFlags};

use super::buffers;
use super::context::QpContext;
use super::send_queue::Wqe;
use crate::process::Process;
use crate::process::chaos::Token;
use crate::process::cq::Credit;

/// A QP copies no more than this many bytes early. Without `--chaos`, it reads the rest late too.
const MOST_COPIED: usize = 1 << 20;

/// Call it before anything is sent. It schedules the requests that have been posted since the last
/// call.
#[cold]
pub fn plan(process: &Process, qp: &mut QpContext) {
    let (qpn, len) = (qp.setup.identity.qpn, qp.queue.len());
    let Some(chaos) = &mut qp.chaos else { return };
    let first = chaos.planned.wrapping_sub(qp.queue.number(0)).cast_signed().max(0) as usize;
    if first >= len {
        return;
    }
    if std::mem::take(&mut chaos.is_ready_to_use) {
        process.scheduled(|it, _, now| it.hold_ready_to_use(qpn, qp.queue.number(first), now));
    }
    (first..len).for_each(|place| plan_request(process, qp, place));
    let reads = process.scheduled(|it, _, now| it.take_repeats(qpn, qp.queue.number(len), now));
    for read in reads.into_iter().flatten() {
        qp.queue.repeat(read.wrapping_sub(qp.queue.number(0)) as usize);
    }
    qp.chaos.iter_mut().for_each(|chaos| chaos.planned = qp.queue.number(qp.queue.len()));
}

fn plan_request(process: &Process, qp: &mut QpContext, place: usize) {
    let Some(&wqe) = qp.queue.get(place).filter(|wqe| !wqe.is_own) else { return };
    let sges = qp.queue.data(&wqe).1;
    let start = sges.iter().map(|sge| sge.addr).min().unwrap_or(0);
    let end = sges.iter().map(|sge| sge.addr.saturating_add(sge.length.into())).max().unwrap_or(0);
    let (number, is_fenced) = (qp.queue.number(place), wqe.flags.contains(SendFlags::FENCE));
    let posted = Posted { number, opcode: wqe.opcode, is_fenced, buffers: start..end };
    let handling = process.scheduled(|it, _, now| it.post(qp.setup.identity.qpn, &posted, now));
    let handling = handling.unwrap_or_default();
    if handling.gets_fence {
        qp.queue.get_mut(place).into_iter().for_each(|wqe| wqe.flags |= SendFlags::FENCE);
    } else if handling.reads_buffers_now {
        copy_buffers(process, qp, place, &wqe);
    } else if let Some(wqe) = qp.queue.get_mut(place).filter(|wqe| wqe.opcode.returns_data()) {
        let most = qp.attr.max_rd_atomic.saturating_sub(1).into();
        wqe.imm = wqe.imm.max(handling.fetches_ahead.min(most) as u32);
    }
}

/// If the buffers cannot be read, that shows when the request is sent.
fn copy_buffers(process: &Process, qp: &mut QpContext, place: usize, wqe: &Wqe) {
    let copied = qp.chaos.iter().flat_map(|chaos| &chaos.copies).map(|(_, bytes)| bytes.len());
    let len = qp.queue.data(wqe).0.len() + wqe.len as usize;
    if copied.sum::<usize>() + len > MOST_COPIED {
        return;
    }
    let mut bytes = vec![0; len];
    let gather = || buffers::gather_list(process, qp, (wqe, place), 0, as_atomic(&mut bytes));
    if process.with_access(gather) == Some(Ok(()))
        && let Some(chaos) = &mut qp.chaos
    {
        chaos.copies.push_back((qp.queue.number(place), bytes));
        qp.queue.get_mut(place).into_iter().for_each(|wqe| wqe.is_copied = true);
    }
}

/// Fails while the fragment's request is held back.
pub fn admit(process: &Process, qp: &QpContext, fragment: &Fragment) -> Result<(), NotSent> {
    let (qpn, number) = (qp.setup.identity.qpn, qp.queue.number(fragment.place));
    let is_fenced = fragment.work.is_fenced;
    match process.scheduled(|it, outlet, _| it.may_send(qpn, number, is_fenced, outlet)) {
        Some(false) => Err(NotSent::Held),
        _ => Ok(()),
    }
}

/// The oldest request ends with this completion, which the program gets if that is wanted.
#[cold]
pub fn complete(
    process: &Process,
    qp: &QpContext,
    completion: Completion,
    credit: Credit,
    is_wanted: bool,
) {
    let (cq, token) = (qp.setup.send_cq, Token { solicited: false, credit });
    let (entry, is_unarmed) = (Entry { completion, cq, token }, process.cqs.is_unarmed(cq));
    process.scheduled(|scheduler, outlet, now| {
        scheduler.complete_send(qp.queue.number(0), (entry, is_wanted), is_unarmed, now, outlet)
    });
}

/// Nothing of the QP is held back any longer. The caller then has it transmit.
pub fn release(process: &Process, qp: &QpContext) {
    process.scheduled(|scheduler, outlet, _| scheduler.release(qp.setup.identity.qpn, outlet));
}

pub fn forgo(process: &Process, qp: &QpContext, freedoms: impl IntoIterator<Item = Freedom>) {
    process.scheduled(|scheduler, _, _| scheduler.forgo(qp.setup.identity.qpn, freedoms));
}

/// Tells the scheduler of a new QP.
pub fn open(process: &Process, qp: &QpContext) {
    use Freedom::{CqOrder, EarlyAck, Events, FailedWc, LateFill, Placement, Unfenced};
    let (Some(chaos), identity) = (&process.chaos, &qp.setup.identity) else { return };
    let (ordinal, receives) = (chaos.next_qp(), identity.receive_queue.0.into());
    process.scheduled(|scheduler, _, _| scheduler.add_qp(identity.qpn, ordinal, receives));
    if identity.matches_tags {
        // A tag list's completions are in order with those of its QPs, and pass no scheduler.
        forgo(process, qp, [CqOrder, EarlyAck, Events, LateFill, Placement]);
    } else if qp.setup.adapter.is_efa() {
        // It has no fence, and `datagram-order` lets its requests pass its reads. Its failed
        // completions have a valid opcode, by which libfabric tells sends from receives.
        forgo(process, qp, [Unfenced, FailedWc]);
    }
}
