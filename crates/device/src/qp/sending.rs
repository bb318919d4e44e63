//! Takes each event to a QP's requester, and then lets that send.

use std::time::{Duration, Instant};

use softverbs_observe::capture::INJECTED;
use softverbs_observe::explain::timing::too_far;
use softverbs_observe::explain::wire::why_failed;
use softverbs_os::clock;
use softverbs_proto::event::EventKind;
use softverbs_proto::ids::Psn;
use softverbs_proto::qp::{QpState, Transport};
use softverbs_proto::responder::{Answer, Refusal};
use softverbs_proto::retry::{RetryReason, total_timeout};
use softverbs_proto::work::Status;
use softverbs_timing::Outcome;
use softverbs_wire::packet::{Nak, Syndrome};

use super::capture::Captured;
use super::pair::QueuePair;
use super::{errors, schedule, unordered};
use crate::carrier::Endpoint;
use crate::carrier::shm::Response;
use crate::carrier::shm::takeover::STALL_LIMIT;
use crate::xrc::relay::relay_events;

/// Sends all that can be sent, and acts on a failure. `has_turn` if the QP has waited for room on its
/// link, and has been told that there is some.
#[inline(never)]
pub fn transmit(endpoint: &Endpoint, qp: &mut QueuePair, has_turn: bool) {
    if qp.context.chaos.is_some() {
        schedule::plan(&endpoint.process, &mut qp.context);
    }
    {
        let (requester, host) = &mut qp.split(endpoint);
        host.has_turn = has_turn;
        requester.transmit(host);
    }
    if qp.requester.is_paused() || qp.context.attr.state != QpState::Rts {
        handle_pause(endpoint, qp);
    }
}

#[cold]
fn handle_pause(endpoint: &Endpoint, qp: &mut QueuePair) {
    if qp.context.transport() == Transport::Srd {
        unordered::handle_failures(endpoint, qp);
    } else if let Some(status) = qp.requester.failure() {
        return errors::fail(endpoint, qp, status);
    } else if is_gap_seen(endpoint, qp) {
        qp.requester.retry_now();
        return transmit(endpoint, qp, false);
    }
    let attr = &mut qp.context.attr;
    match attr.state {
        QpState::Error | QpState::Sqe => errors::flush_sends(endpoint, qp),
        QpState::Sqd if attr.en_sqd_async_notify && qp.requester.is_drained() => {
            attr.en_sqd_async_notify = false;
            qp.context.setup.events.raise(EventKind::SendQueueDrained);
        }
        _ => {}
    }
}

/// A rule has dropped the oldest request. A later one that gets through would draw a sequence NAK,
/// and that ends the wait for the timeout (IBA 9.7.5.2.2).
fn is_gap_seen(endpoint: &Endpoint, qp: &mut QueuePair) -> bool {
    let (faults, queue) = (&mut qp.context.faults, &qp.context.queue);
    faults.retain(queue.number(0), queue.len());
    if !faults.has_unseen_gap
        || queue.len() <= faults.selected.len()
        || !qp.requester.waits_to_retry()
    {
        return false;
    }
    faults.has_unseen_gap = false;
    capture_oldest(endpoint, qp)
        .inspect(|oldest| oldest.record_nak(Syndrome::Nak(Nak::Sequence), INJECTED));
    true
}

fn capture_oldest(endpoint: &Endpoint, qp: &QueuePair) -> Option<Captured> {
    Captured::of(&endpoint.process, &qp.context, &qp.oldest_fragment()?)
}

/// The oldest fragments in flight on a link have their response. The caller then frees their slots,
/// and calls [`transmit_if_waiting`].
#[inline(always)]
pub fn handle_response(endpoint: &Endpoint, qp: &mut QueuePair, response: Response<'_>) {
    match qp.context.timed {
        Some(_) => hold_response(endpoint, qp, response),
        None => act_on_response(endpoint, qp, response),
    }
}

/// The response has yet to make its way back.
#[cold]
fn hold_response(endpoint: &Endpoint, qp: &mut QueuePair, response: Response<'_>) {
    let now = clock::now();
    if let Some(response) = qp.context.timed.as_mut().and_then(|it| it.hold(response, now)) {
        act_on_response(endpoint, qp, response);
    }
    release_responses(endpoint, qp, now);
}

/// Acts on the held responses that are back by `now`, and on a timeout that comes before one.
fn release_responses(endpoint: &Endpoint, pair: &mut QueuePair, now: u64) {
    let process = &endpoint.process;
    // Deregistration waits for an access slot, and so for the data that a response brings. If there is
    // none, the timer tries again.
    process.with_access(|| {
        while pair.requester.failure().is_none()
            && let Some(timed) = &mut pair.context.timed
            && let Some(outcome) = timed.responses.take(now)
        {
            if let Outcome::Response(mut response) = outcome {
                act_on_response(endpoint, pair, response.as_response());
            } else {
                let cause = too_far(&pair.context.attr, timed.paths.round_trip());
                pair.context.history().note_cause(cause);
                pair.requester.fail(Status::RetryExceeded);
            }
        }
    });
    let qp = &mut pair.context;
    qp.timed.iter_mut().for_each(|it| it.watch_responses(process, &qp.setup, qp.peer.as_ref()));
}

/// A message has come from the QP's peer. On a cable it would have queued behind the acknowledgements
/// that left before it, so those are back too.
pub fn handle_reply(endpoint: &Endpoint, qp: &mut QueuePair) {
    let ack_time = qp.context.timed.as_ref().map_or(0, |timed| timed.ack_time);
    release_responses(endpoint, qp, clock::now() + ack_time);
    transmit_if_waiting(endpoint, qp);
}

#[inline(always)]
fn act_on_response(endpoint: &Endpoint, qp: &mut QueuePair, response: Response<'_>) {
    let transport = qp.context.transport();
    let is_reliable = transport.is_reliable();
    if endpoint.process.board.has_notices() && is_reliable {
        capture_oldest(endpoint, qp).inspect(|oldest| oldest.record_response(&response));
    }
    match transport {
        Transport::XrcSend => relay_events(endpoint, qp.context.attr.dest_qpn),
        Transport::Srd => return unordered::handle_response(endpoint, qp, response),
        _ => {}
    }
    let end = match response {
        Response::Refused(refusal, rnr_timer, _) if is_reliable => {
            return handle_refusal(endpoint, qp, refusal, rnr_timer);
        }
        // An unreliable requester never learns what became of its message.
        Response::Ack(end) | Response::Refused(.., end) => end,
        Response::Data(data) => {
            let (requester, host) = &mut qp.split(endpoint);
            return requester.handle_data(host, data);
        }
    };
    handle_ack(endpoint, qp, end);
}

/// By itself, its loop over the acknowledged requests has the registers that it needs.
#[inline(never)]
fn handle_ack(endpoint: &Endpoint, qp: &mut QueuePair, end: Psn) {
    let (requester, host) = &mut qp.split(endpoint);
    requester.handle_ack(host, end);
}

/// After a response, most QPs have nothing left to send.
#[inline(always)]
pub fn transmit_if_waiting(endpoint: &Endpoint, qp: &mut QueuePair) {
    if !qp.requester.has_sent(qp.context.queue.len()) || qp.context.attr.state != QpState::Rts {
        transmit(endpoint, qp, false);
    }
}

#[cold]
fn handle_refusal(endpoint: &Endpoint, qp: &mut QueuePair, refusal: Refusal, rnr_timer: u8) {
    qp.context.history().note_refusal(refusal);
    let (requester, host) = &mut qp.split(endpoint);
    match refusal.answer(rnr_timer) {
        Answer::Retry(RetryReason::RnrNak { timer }) => requester.handle_rnr_nak(host, timer),
        Answer::Retry(RetryReason::Timeout) => requester.handle_loss(host),
        Answer::Nak(status) => requester.fail(status),
    }
}

/// Sends what `--chaos` holds back. A change of state takes the kernel so long that hardware would
/// have.
pub fn hurry(endpoint: &Endpoint, qp: &mut QueuePair) {
    if qp.context.chaos.is_some() {
        unordered::resume(&endpoint.process, &mut qp.context, None);
        schedule::release(&endpoint.process, &qp.context);
        transmit(endpoint, qp, false);
    }
}

/// The link has room again. False if the QP has to wait once more.
pub fn take_turn(endpoint: &Endpoint, qp: &mut QueuePair) -> bool {
    qp.requester.resume();
    transmit(endpoint, qp, true);
    !qp.requester.waits_for_room()
}

pub fn handle_timer(endpoint: &Endpoint, qp: &mut QueuePair) {
    if let Some(timed) = &mut qp.context.timed {
        let now = clock::now();
        timed.note_timer(now);
        release_responses(endpoint, qp, now);
    }
    if qp.context.postponed.is_some() {
        unordered::resume(&endpoint.process, &mut qp.context, Some(Instant::now()));
    }
    {
        let (requester, host) = &mut qp.split(endpoint);
        requester.handle_timeout(host);
    }
    if qp.requester.failure().is_some() && !qp.context.history().has_cause() {
        blame_remote_host(qp);
    }
    transmit(endpoint, qp, false);
}

/// If the oldest request has failed through another host, notes the likely cause.
pub(super) fn blame_remote_host(qp: &mut QueuePair) {
    let status = qp.requester.failure().filter(|_| qp.context.remote.is_some());
    let why = |status| why_failed(qp.context.transport(), &qp.context.attr_with_peer(), status);
    if let Some(cause) = status.and_then(why) {
        qp.context.history().note_cause(cause);
    }
}

/// The QP's link has not moved for `stalled_for`. True if the QP has given up on what it has there.
pub fn handle_stall(endpoint: &Endpoint, qp: &mut QueuePair, stalled_for: Duration) -> bool {
    if !qp.context.transport().is_reliable() {
        // Its requests complete, but stay on the link.
        qp.context.begin_attempt(&endpoint.process);
        {
            let (requester, host) = &mut qp.split(endpoint);
            requester.stop_waiting(host);
            requester.resume();
        }
        transmit(endpoint, qp, false);
        return true;
    }
    // A peer that was stopped while `--chaos` held its data cannot be served, but hardware could be.
    let segment = qp.context.peer.as_ref().and_then(|peer| peer.segment());
    if stalled_for < STALL_LIMIT || segment.is_some_and(|it| it.holds_arrivals()) {
        return false;
    }
    qp.explain(&endpoint.process, |oldest, history| oldest.stalled(history, stalled_for));
    let is_over = total_timeout(&qp.context.attr).is_some_and(|timeout| stalled_for >= timeout);
    if is_over {
        errors::fail(endpoint, qp, Status::RetryExceeded);
    }
    is_over
}
