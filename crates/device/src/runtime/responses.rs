//! Reads the responses on our links to a peer, and takes them to the QPs that sent the requests.

use std::time::{Duration, Instant};

use softverbs_os::mapping::prefetch;
use softverbs_os::thread::Backoff;
use softverbs_proto::responder::Refusal;
use softverbs_shm::ring::Slot;

use super::state::Runtime;
use crate::carrier::shm::takeover::TakeoverTimer;
use crate::carrier::shm::{Delayed, Outbound, Peer, Response, inbound};
use crate::process::Process;
use crate::qp::sending;

/// A peer that takes longer than this over one request is stopped in the middle of it.
const LONGEST_EXECUTION: Duration = Duration::from_millis(250);

/// Reads responses, or hurries them along. Returns whether that got anywhere. `reply` is the slot in
/// which the caller expects the next request, or null.
#[inline]
pub fn poll(runtime: &Runtime, peer: &Peer, link: &Outbound, reply: *const Slot) -> bool {
    let Some(mut timer) = link.reader.try_lock() else { return false };
    let (in_flight, mut executed) = (link.in_flight(), link.memory.ring.executed());
    if in_flight.is_empty() {
        return give_turns(runtime, peer, link);
    } else if executed == in_flight.start {
        if !timer.is_due() || !hurry(runtime.process(), peer, link, &mut timer) {
            return false;
        }
        executed = link.memory.ring.executed();
    }
    // A reply may be close behind. Its slot then comes while the responses are read. A look at all of
    // the peer's links for it would take cache lines from the threads of other lanes.
    if !reply.is_null() {
        prefetch(reply);
    }
    read_executed(runtime, peer, link, &mut timer, executed);
    true
}

/// Wakes the peer or does its work, if it is time for that. Returns whether any has been done.
#[inline(never)]
fn hurry(process: &Process, peer: &Peer, link: &Outbound, timer: &mut TakeoverTimer) -> bool {
    let Some(target) = peer.segment() else { return false };
    let backlog = link.in_flight().end - link.in_flight().start;
    let advice = timer.advise(target, peer.memory().is_some(), &link.memory, backlog);
    if advice.wakes {
        peer.kick(process);
    }
    let taken_to = advice
        .takes_over
        .then(|| inbound::take_over(process, peer, &link.memory, advice.is_absent));
    taken_to.flatten().inspect(|&taken_to| timer.note_takeover(advice, taken_to)).is_some()
}

#[inline(always)]
fn read_executed(
    runtime: &Runtime,
    peer: &Peer,
    link: &Outbound,
    timer: &mut TakeoverTimer,
    executed: u64,
) {
    timer.note_progress(executed);
    link.set_stalled(false);
    read(runtime, peer, link, executed, executed);
}

/// Hands the slots before `end` back to their QPs. Those from `executed` on were lost. The caller
/// holds the reader's lock.
#[inline(never)]
fn read(runtime: &Runtime, peer: &Peer, link: &Outbound, executed: u64, end: u64) {
    let (endpoint, mut slots) = (&*runtime.endpoint, link.in_flight());
    slots.end = slots.end.min(end);
    while !slots.is_empty() {
        // A capture shows an acknowledgement for each fragment.
        let most = if endpoint.process.board.has_notices() { slots.start + 1 } else { slots.end };
        let (response, next) = link.response(slots.start..most, executed);
        let handled = runtime.qps.with_attempt(
            link.attempt_at(slots.start),
            #[inline(always)]
            |qp| {
                sending::handle_response(endpoint, qp, response);
                link.release(next);
                sending::transmit_if_waiting(endpoint, qp);
            },
        );
        handled.unwrap_or_else(|| link.release(next));
        slots.start = next;
    }
    give_turns(runtime, peer, link);
}

/// Lets the QPs send that wait for room on the link, in order. Returns whether any has had a turn.
#[inline(always)]
fn give_turns(runtime: &Runtime, peer: &Peer, link: &Outbound) -> bool {
    let mut has_given = false;
    while link.has_waiters() {
        let waiter = link.next_waiter();
        peer.notify_of_requests(runtime.process());
        let Some(attempt) = waiter else { break };
        has_given = true;
        if runtime.qps.with_attempt(attempt, |qp| sending::take_turn(&runtime.endpoint, qp))
            == Some(false)
        {
            break;
        }
    }
    has_given
}

/// Completes every request that a message which has arrived from `peer` may be the reply to.
///
/// On a cable, an acknowledgement travels ahead of whatever the peer's program sends in reply. Here
/// the two are on different links, so the responses are read before such a receive is completed.
#[inline(never)]
pub fn read_before_reply(runtime: &Runtime, peer: &Peer) {
    for link in peer.outbound().filter(|link| link.awaits_responses()) {
        wait_for_execution(peer, link);
        let (mut timer, executed) = (link.reader.lock(), link.memory.ring.executed());
        if executed != link.in_flight().start {
            read_executed(runtime, peer, link, &mut timer, executed);
        }
    }
    if peer.held.is_any() {
        for index in peer.held.qps() {
            runtime.qps.with(index, |qp| sending::handle_reply(&runtime.endpoint, qp));
        }
    }
}

/// Puts the fragments that have arrived on their links. Those for a peer that has ended are lost.
pub fn deliver_delayed(runtime: &Runtime) {
    let endpoint = &*runtime.endpoint;
    for Delayed { sender, request, .. } in endpoint.delayed.deliver(&endpoint.process) {
        runtime.qps.with_attempt(sender.attempt, |qp| {
            let response = Response::Refused(Refusal::NoSuchQp, 0, request.next_psn());
            sending::handle_response(endpoint, qp, response);
            sending::transmit_if_waiting(endpoint, qp);
        });
    }
}

/// A request takes effect before it has its response, so another thread of the peer can be quicker
/// with the reply. The next responses cover whatever is being executed now.
fn wait_for_execution(peer: &Peer, link: &Outbound) {
    let ring = &link.memory.ring;
    let seen = ring.executed();
    if seen == link.in_flight().end {
        return;
    }
    let hold = ring.lock().current_hold().filter(|hold| hold.holder() == Some(peer.member));
    if hold.is_none() || hold == *link.stuck_hold.lock() {
        return;
    }
    let (start, mut backoff) = (Instant::now(), Backoff::default());
    while ring.executed() == seen && ring.lock().current_hold() == hold && !peer.is_gone() {
        if start.elapsed() > LONGEST_EXECUTION {
            *link.stuck_hold.lock() = hold;
            return;
        }
        backoff.pause();
    }
}

/// The peer has ended, and its links are closed. What it did not execute is lost.
pub fn abandon(runtime: &Runtime, peer: &Peer, link: &Outbound) {
    let _reading = link.reader.lock();
    read(runtime, peer, link, link.memory.ring.executed(), u64::MAX);
    while give_turns(runtime, peer, link) {}
}
