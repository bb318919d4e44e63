//! What a failure or a reset does to a QP's queues (IBA 10.3.1).

use softverbs_engine::requester::Requester;
use softverbs_proto::event::EventKind;
use softverbs_proto::ids::Qpn;
use softverbs_proto::qp::{QpState, Transport};
use softverbs_proto::statistics::Statistic::{ReceiveError, ReceiveErrors};
use softverbs_proto::work::{Completion, CompletionOpcode, Status};
use softverbs_shm::qp::{Identity, Progress};
use softverbs_shm::receive::Receive;

use super::context::QpContext;
use super::pair::QueuePair;
use super::send_queue::Wqe;
use super::{rendezvous, schedule, unordered};
use crate::carrier::Endpoint;
use crate::carrier::quiesce::lock_responder;
use crate::carrier::shm::FRAGMENT;
use crate::process::Process;
use crate::process::chaos::Token;
use crate::process::cq::Credit;
use crate::responder::REMOTE_SENDER;

/// The oldest request has failed.
#[cold]
pub fn fail(endpoint: &Endpoint, qp: &mut QueuePair, status: Status) {
    if status != Status::Flushed {
        qp.explain(&endpoint.process, |oldest, history| oldest.failed(history, status));
    }
    fail_with(endpoint, qp, |qp| {
        let (requester, host) = &mut qp.split(endpoint);
        requester.abandon(host);
        requester.complete_oldest(host, status);
    });
}

/// Stops the send queue, and lets `complete` report the failure before the rest is flushed.
pub fn fail_with(endpoint: &Endpoint, qp: &mut QueuePair, complete: impl FnOnce(&mut QueuePair)) {
    // Without acknowledgements the two directions are independent, so receiving goes on.
    let state = if qp.context.transport().is_reliable() { QpState::Error } else { QpState::Sqe };
    let record = qp.context.record(&endpoint.process);
    record.update(|old| (old.state != QpState::Error).then_some(Progress { state, ..old }));
    leave_dc_targets(&endpoint.process, &qp.context);
    complete(qp);
    if state == QpState::Error {
        enter_error(endpoint, qp);
    } else {
        qp.context.attr.state = state;
        flush_sends(endpoint, qp);
    }
}

/// Also flushes what has been posted since the last call.
pub fn enter_error(endpoint: &Endpoint, qp: &mut QueuePair) {
    let (process, record) = (&endpoint.process, qp.context.record(&endpoint.process));
    record.update(|old| Some(Progress { state: QpState::Error, ..old }));
    let is_news = std::mem::replace(&mut qp.context.attr.state, QpState::Error) != QpState::Error;
    {
        let (requester, host) = &mut qp.split(endpoint);
        requester.abandon(host);
    }
    leave_dc_targets(process, &qp.context);
    unordered::resume(process, &mut qp.context, None);
    (qp.context.peer, qp.context.link, qp.context.is_addressed) = (None, None, false);
    // This comes first, since it waits for the completion that tells why the QP broke.
    let _responder = lock_responder(process, record);
    process.collect_receives();
    schedule::release(process, &qp.context);
    let identity = &qp.context.setup.identity;
    process.requests.iter().for_each(|it| it.stopped(identity.qpn, identity.receive_queue));
    raise_events(process, &qp.context);
    rendezvous::queue_requests(&mut qp.context);
    flush_sends(endpoint, qp);
    let qp = &qp.context;
    rendezvous::flush(process, qp);
    drain_receives(process, qp, |wr_id, credit| {
        end_receive(process, qp, (qp.setup.identity.qpn, Status::Flushed), wr_id, credit)
    });
    if is_news && qp.setup.srq_events.is_some() {
        qp.setup.events.raise(EventKind::LastWqeReached);
    }
}

#[cold]
pub fn flush_sends(endpoint: &Endpoint, qp: &mut QueuePair) {
    let (requester, host) = &mut qp.split(endpoint);
    while !host.qp.queue.is_empty() {
        requester.complete_oldest(host, Status::Flushed);
    }
}

/// Passes on the events that responders have left in the QP's record.
pub fn raise_events(process: &Process, qp: &QpContext) {
    for event in qp.record(process).take_events() {
        match (event, &qp.setup.srq_events) {
            (EventKind::SrqLimitReached, Some(srq)) => srq.raise(event),
            _ => qp.setup.events.raise(event),
        }
    }
}

fn end_receive(
    process: &Process,
    qp: &QpContext,
    (qpn, status): (Qpn, Status),
    wr_id: u64,
    credit: Credit,
) {
    process.counts.count(qp.setup.identity.adapter, [ReceiveErrors, ReceiveError(status)]);
    let opcode = CompletionOpcode::Receive;
    let completion = Completion { wr_id, status, opcode, qpn, ..Completion::default() };
    let token = Token { solicited: false, credit };
    process.complete_receive(qp.setup.identity.receive_cq, &completion, token);
}

/// For an XRC SRQ: flushes the receives that target QPs had begun to fill, and will not finish.
pub fn flush_abandoned_receives(process: &Process, qp: &QpContext) {
    let receives = &qp.setup.receives;
    let Ok(queue) = receives.shared() else { return };
    let abandoned = |slot| {
        let receive = queue.slot(slot)?;
        let qpn = receive.claimant()?;
        let target = process.xrc.target(qpn)?;
        (!target.is_working() || target.record.receive() != Some(slot)).then_some((receive, qpn))
    };
    for slot in (0..receives.slots_used()).filter(|&slot| abandoned(slot).is_some()) {
        // A request that is being executed may yet end it, and those that have ended come first.
        let _responder = lock_responder(process, qp.record(process));
        process.collect_receives();
        if let Some((receive, qpn)) = abandoned(slot)
            && let Some(wr_id) = receive.take_back(qpn)
        {
            end_receive(
                process,
                qp,
                (qpn, Status::Flushed),
                wr_id,
                Credit::Receive { queue: receives.extent(), slot },
            );
        }
    }
}

/// For a DC initiator that has stopped: asks the targets of its long sends to look for a receive
/// that it had begun to fill.
fn leave_dc_targets(process: &Process, qp: &QpContext) {
    let Some((peer, segment)) = qp.peer.as_ref().and_then(|it| Some((it, it.segment()?))) else {
        return;
    };
    let is_long_send = |wqe: &Wqe| wqe.opcode.is_send() && wqe.len > FRAGMENT;
    let requests = qp.queue.iter().zip(&qp.queue.datagrams);
    for (_, path) in requests.filter(|it| qp.transport() == Transport::Dci && is_long_send(it.0)) {
        segment.qp(path.qpn).inspect(|&(index, _)| segment.mailbox.mark(index));
        peer.ring(process);
    }
}

/// For a DC target: aborts the receives that initiators had begun to fill, and will not finish.
pub fn abort_abandoned_receives(endpoint: &Endpoint, qp: &QpContext) {
    let (process, receives, qpn) = (&endpoint.process, &qp.setup.receives, qp.setup.identity.qpn);
    let Some(_responder) = lock_responder(process, qp.record(process)) else { return };
    process.collect_receives();
    let peers = endpoint.peers.list();
    let is_being_filled = |receive: &Receive<'_>| {
        if receive.sender() == REMOTE_SENDER {
            return Some(true);
        }
        let peer = peers.member(process.member_with(receive.sender())?)?;
        let (_, sender) = peer.segment().filter(|_| !peer.is_gone())?.qp(receive.sender())?;
        Some(sender.progress().state == QpState::Rts && sender.receive() == Some(receive.number))
    };
    for receive in claimed_receives(qp).filter(|it| is_being_filled(it) != Some(true)) {
        if let Some(wr_id) = receive.take_back(qpn) {
            let credit = Credit::Receive { queue: receives.extent(), slot: receive.number };
            end_receive(process, qp, (qpn, Status::RemoteAborted), wr_id, credit);
        }
    }
}

/// The receives that messages to a DC target have begun to fill.
fn claimed_receives(qp: &QpContext) -> impl Iterator<Item = Receive<'_>> {
    let (receives, is_target) = (&qp.setup.receives, qp.transport() == Transport::Dct);
    let (queue, used) = (receives.shared().ok(), if is_target { receives.slots_used() } else { 0 });
    (0..used)
        .filter_map(move |slot| queue?.slot(slot))
        .filter(|it| it.is_claimed_by(qp.setup.identity.qpn))
}

/// Ends the receive that a message had begun to fill, and all others that are this QP's alone.
fn drain_receives(process: &Process, qp: &QpContext, end: impl Fn(u64, Credit)) {
    let (receives, qpn) = (&qp.setup.receives, qp.setup.identity.qpn);
    let Ok(queue) = receives.shared() else { return };
    receives.synchronise();
    // That of a DC initiator is in its target's queue.
    let begun = qp.record(process).receive().filter(|_| qp.transport() != Transport::Dci);
    let begun = begun.and_then(|slot| queue.slot(slot)).into_iter().chain(claimed_receives(qp));
    let is_own = qp.setup.srq_events.is_none();
    let waiting = std::iter::from_fn(|| is_own.then(|| queue.claim(qpn, |_| {})).flatten());
    for receive in begun.chain(waiting) {
        if let Some(wr_id) = receive.take_back(qpn) {
            end(wr_id, Credit::Receive { queue: receives.extent(), slot: receive.number });
        }
    }
}

/// Empties the queues without completions. False if a peer is stopped in the middle of a request on
/// this QP.
pub fn reset(process: &Process, pair: &mut QueuePair) -> bool {
    let qp = &mut pair.context;
    let record = qp.record(process);
    record.reset();
    if qp.transport() == Transport::Dci {
        record.set_receive(None);
    }
    leave_dc_targets(process, qp);
    let responder = lock_responder(process, record);
    process.collect_receives();
    process.scheduled(|scheduler, outlet, _| scheduler.reset(qp.setup.identity.qpn, outlet));
    let identity = &qp.setup.identity;
    process.requests.iter().for_each(|it| it.stopped(identity.qpn, identity.receive_queue));
    drain_receives(process, qp, |_, credit| process.cqs.repay(credit));
    // What these two leave goes with the rest, below.
    rendezvous::queue_requests(qp);
    rendezvous::flush(process, qp);
    let Identity { qpn, transport, receive_queue, receive_cq, .. } = qp.setup.identity;
    // The completions of an XRC SRQ bear the numbers of target QPs.
    let whole_queue = (transport == Transport::XrcRecv).then_some(receive_queue);
    for cq in [qp.setup.send_cq, receive_cq] {
        process.cqs.purge(cq, qpn, whole_queue);
    }
    raise_events(process, qp);
    qp.clear(process);
    (pair.requester, pair.sequencer) = (Requester::new(transport), None);
    responder.is_some()
}
