//! What SRD does where RC would go back or break: each request succeeds, fails or is retried alone.
//!
//! The responder executes each fragment whatever became of the ones before it, so nothing is ever
//! sent again that is in flight. A request that must be retried leaves the send queue, and later
//! joins it again at the end.
//!
//! A responder on another host does keep a sequence, and takes nothing after a request that it has
//! refused. So there each setback ends the connection, and the later requests go out on a new one.

use std::time::{Duration, Instant};

use softverbs_proto::qp::Transport;
use softverbs_proto::responder::Answer;
use softverbs_proto::retry::RetryReason;
use softverbs_proto::work::Status;

use super::context::QpContext;
use super::pair::QueuePair;
use super::postponed::{Setback, Waiting};
use crate::carrier::Endpoint;
use crate::carrier::shm::Response;
use crate::process::Process;
use crate::process::timers::Timer;

/// A wait this long comes only after several tries.
const LONG_WAIT: Duration = Duration::from_millis(4);

/// The oldest fragments in flight have their response.
#[inline(never)]
pub fn handle_response(endpoint: &Endpoint, qp: &mut QueuePair, response: Response<'_>) {
    match response {
        Response::Ack(end) => {
            while has_setback(qp) && qp.oldest_fragment().is_some_and(|it| it.psn != end) {
                pass_over(endpoint, qp);
            }
            let (requester, host) = &mut qp.split(endpoint);
            requester.handle_ack(host, end);
            return;
        }
        Response::Data(_) | Response::Refused(..) if has_setback(qp) => {}
        Response::Data(data) => {
            let (requester, host) = &mut qp.split(endpoint);
            requester.handle_data(host, data);
            let Some(status) = requester.take_failure() else { return };
            note_setback(host.qp, Setback::Failure(status));
        }
        Response::Refused(refusal, ..) => {
            qp.context.history().note_refusal(refusal);
            let setback = match refusal.answer_on(Transport::Srd, 1) {
                Answer::Retry(reason) => Setback::Retry(reason),
                Answer::Nak(status) => Setback::Failure(status),
            };
            note_setback(&mut qp.context, setback);
        }
    }
    pass_over(endpoint, qp);
}

fn has_setback(qp: &QueuePair) -> bool {
    qp.context.postponed.as_ref().is_some_and(|it| it.setback.is_some())
}

fn note_setback(qp: &mut QpContext, setback: Setback) {
    qp.postponed.iter_mut().for_each(|it| _ = it.setback.get_or_insert(setback));
}

/// Drops the oldest fragment, whose request has had a setback.
fn pass_over(endpoint: &Endpoint, qp: &mut QueuePair) {
    if qp.context.work(0).is_some_and(|work| qp.requester.pass_over(work)) {
        remove_oldest(endpoint, qp);
    }
}

/// Acts on a failure that a response from another host has brought. Of the later requests, the
/// responder has executed at most reads, which can be done again.
pub fn note_answer(qp: &mut QueuePair) {
    let Some(status) = qp.requester.failure().filter(|_| qp.context.postponed.is_some()) else {
        return;
    };
    qp.context.connection = None;
    if status == Status::RnrRetryExceeded {
        note_setback(&mut qp.context, Setback::Retry(RetryReason::RnrNak { timer: 1 }));
    }
}

/// Sends on after the requests that have failed, or could not be sent.
#[cold]
pub fn handle_failures(endpoint: &Endpoint, qp: &mut QueuePair) {
    while let Some(status) = qp.requester.take_failure() {
        let status = if status == Status::RetryExceeded { Status::ResponseTimeout } else { status };
        note_setback(&mut qp.context, Setback::Failure(status));
        let unanswered = qp.context.begun_on_connection();
        if qp.context.remote.is_some() {
            qp.context.connection = None;
            let (requester, host) = &mut qp.split(endpoint);
            requester.abandon(host);
        }
        qp.requester.restart_oldest();
        remove_oldest(endpoint, qp);
        // Nobody knows whether these have arrived, so sending them again might deliver them twice.
        for _ in 1..unanswered {
            note_setback(&mut qp.context, Setback::Failure(Status::ResponseTimeout));
            remove_oldest(endpoint, qp);
        }
        let (requester, host) = &mut qp.split(endpoint);
        requester.transmit(host);
    }
}

/// The oldest request has had a setback, and has nothing in flight. It fails or is postponed.
fn remove_oldest(endpoint: &Endpoint, qp: &mut QueuePair) {
    let process = &endpoint.process;
    let outcome = match qp.context.postponed.as_mut().and_then(|it| it.setback.take()) {
        Some(Setback::Hold(delay)) => Ok(delay),
        Some(Setback::Retry(reason)) => retry(process, qp, reason),
        Some(Setback::Failure(status)) => Err(status),
        None => return,
    };
    match outcome {
        Ok(delay) => postpone(process, qp, delay),
        Err(status) => {
            qp.explain(process, |oldest, history| oldest.failed(history, status));
            let (requester, host) = &mut qp.split(endpoint);
            requester.complete_oldest(host, status);
        }
    }
}

/// The wait before the oldest request's next try, or the status with which it gives up.
fn retry(process: &Process, qp: &mut QueuePair, reason: RetryReason) -> Result<Duration, Status> {
    let QpContext { queue, attr, .. } = &mut qp.context;
    let delay = queue.targets[0].retries.after_on_srd(reason, attr.rnr_retry)?;
    process.counts.count_retry(qp.context.setup.identity.adapter, reason);
    qp.explain(process, |oldest, history| oldest.retried(history, reason, delay));
    Ok(delay)
}

fn postpone(process: &Process, pair: &mut QueuePair, delay: Duration) {
    let explain = |pair: &mut QueuePair| pair.explain(process, |it, past| it.waiting_for(past))?;
    let explanation = if delay >= LONG_WAIT { explain(pair) } else { None };
    pair.requester.forget_oldest();
    let (qp, now) = (&mut pair.context, Instant::now());
    let number = qp.queue.number(0);
    qp.faults.retain(number, qp.queue.len());
    let fault = qp.faults.selected.pop_front_if(|it| it.0 == number).map(|it| it.1);
    let history = qp.history.take().filter(|it| it.0 == number).map(|it| it.1);
    qp.chaos.iter_mut().for_each(|chaos| _ = chaos.copies.pop_front_if(|it| it.0 == number));
    process.scheduled(|scheduler, _, _| scheduler.postpone(qp.setup.identity.qpn, number));
    if let Some((postponed, request)) = qp.postponed.as_mut().zip(qp.queue.take_oldest()) {
        postponed.add(now + delay, Waiting { request, fault, history, explanation });
    }
    resume(process, qp, Some(now));
}

/// Adds the requests that are due at `now` to the send queue again; or all of them, without that.
pub fn resume(process: &Process, qp: &mut QpContext, now: Option<Instant>) {
    let Some(postponed) = &mut qp.postponed else { return };
    while let Some(Waiting { mut request, fault, history, .. }) = postponed.take(now) {
        let number = qp.queue.number(qp.queue.len());
        qp.faults.selected.extend(fault.map(|fault| (number, fault)));
        request.target.history = history.map(Box::new);
        qp.queue.put_back(request);
    }
    if let Some((now, due)) = now.and_then(|now| Some((now, postponed.next_timer(now)?))) {
        process.progress.set_timer(now, due, Timer::Qp(qp.setup.index), due < now + LONG_WAIT);
    }
}
