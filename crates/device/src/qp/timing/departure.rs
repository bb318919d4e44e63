//! When a fragment may leave, when it arrives, and when its response is due.
//!
//! A request's data has its time on the links before the request is given to the carrier. That holds
//! for the data of a read too, so that none has to be kept while it waits for a slow link. The short
//! packet in the other direction takes its own time, but no share of the links.

use softverbs_engine::requester::{Fragment, NotSent};
use softverbs_observe::explain::timing as explain;
use softverbs_observe::journal::Counter;
use softverbs_os::clock;
use softverbs_proto::qp::{QpState, Transport};
use softverbs_proto::responder::Request;
use softverbs_proto::retry::total_timeout;
use softverbs_proto::work::{Opcode, Status};
use softverbs_timing::{Framing, Network, UNLIMITED};

use super::paths::{Origin, Receiver, TimedPaths};
use super::state::{Queued, Timed};
use crate::carrier::Endpoint;
use crate::process::Process;
use crate::qp::context::QpContext;

/// A wait that is shorter than this is not worth a timer.
const SPIN: u64 = 1000;
/// With this many responses overdue, it is the machine that a QP waits for.
const OVERDUE: usize = 8;

const OUT: usize = 0;
const BACK: usize = 1;

/// Fails while the fragment must wait for its links. It gives the QP its timed state, if that is now
/// needed. Call it only if the board says that the fabric has timing.
#[cold]
pub fn admit(
    process: &Process,
    qp: &mut QpContext,
    fragment: &Fragment,
    receivers: &[Receiver],
) -> Result<(), NotSent> {
    let origin = Origin { adapter: qp.setup.adapter, transport: qp.transport(), attr: &qp.attr };
    let mut timed = match qp.timed.take() {
        Some(timed) if timed.paths.is_current(process, origin, receivers) => timed,
        Some(mut timed) => {
            let paths = TimedPaths::find(process, origin, receivers);
            if (&paths.legs, paths.limit) != (&timed.paths.legs, timed.paths.limit) {
                timed.withdraw(process, &qp.setup);
            }
            timed.paths = paths;
            timed
        }
        None if !origin.may_be_timed(process, receivers) => return Ok(()),
        None => match TimedPaths::find(process, origin, receivers) {
            paths if !paths.is_timed() => return Ok(()),
            // Each response must find the record of its fragment.
            _ if !fragment.is_oldest => return Err(NotSent::AfterEarlier),
            paths => Box::new(Timed::new(process, paths)),
        },
    };
    let outcome = queue_requests(process, qp, &mut timed, fragment)
        .and_then(|()| await_credit(process, qp, &mut timed, fragment));
    timed.set_waiting(process, outcome == Err(NotSent::Held));
    qp.timed = Some(timed);
    outcome
}

/// The same for a fragment to another host, for which only the QP's own limit counts.
#[inline(always)]
pub fn admit_to_wire(
    process: &Process,
    qp: &mut QpContext,
    fragment: &Fragment,
) -> Result<(), NotSent> {
    if process.board.has_timing() { admit(process, qp, fragment, &[]) } else { Ok(()) }
}

fn framing(qp: &QpContext, place: usize) -> Framing {
    let (transport, queue) = (qp.transport(), &qp.queue);
    let has_grh = match (queue.datagrams.get(place), queue.targets.get(place)) {
        (_, Some(target)) => target.grh.is_some(),
        (Some(datagram), None) => datagram.has_grh,
        _ => qp.attr.address.grh.is_some(),
    };
    let mtu = if transport == Transport::Ud { qp.datagram_mtu() } else { qp.attr.path_mtu };
    Framing { link: qp.setup.adapter.link, transport, mtu, has_grh }
}

/// The direction of a request's data, and the bytes of this part of it.
fn cost(framing: Framing, opcode: Opcode, offset: u32, len: u32) -> (usize, u64) {
    let bytes = framing.bytes(opcode, offset, len);
    if opcode.returns_data() { (BACK, bytes.back) } else { (OUT, bytes.out) }
}

fn cost_of(qp: &QpContext, fragment: &Fragment) -> (usize, u64) {
    cost(framing(qp, fragment.place), fragment.work.opcode, fragment.offset, fragment.len)
}

fn limit(timed: &Timed, direction: usize) -> u64 {
    if direction == OUT { timed.paths.limit } else { UNLIMITED }
}

/// The connection manager's messages travel out of band, and so take no share of a link.
fn is_paced(qp: &QpContext, timed: &Timed, direction: usize) -> bool {
    timed.paths.legs[direction].rate().min(limit(timed, direction)) < UNLIMITED && !qp.is_manager()
}

/// Tells the pacers of the fragment's request, and of those that will follow it without a pause.
fn queue_requests(
    process: &Process,
    qp: &QpContext,
    timed: &mut Timed,
    fragment: &Fragment,
) -> Result<(), NotSent> {
    let (oldest, number) = (qp.queue.number(0), qp.queue.number(fragment.place));
    let place_of = |number: u32| number.wrapping_sub(oldest) as usize;
    let mut queued = match timed.queued {
        Some(queued) if queued.next == (number, fragment.offset) => queued,
        // What was queued has been passed over, and its credit must not go to another request.
        _ => {
            timed.withdraw(process, &qp.setup);
            timed.fetches.retain(|&fetch| place_of(fetch) < fragment.place);
            Queued { next: (number, fragment.offset), end: number }
        }
    };
    while timed.fetches.pop_front_if(|fetch| place_of(*fetch) >= qp.queue.len()).is_some() {}
    while let Some(work) = qp.work(place_of(queued.end)) {
        let place = place_of(queued.end);
        if place > fragment.place && !follows_at_once(qp, fragment.place, place) {
            break;
        } else if work.opcode.needs_response() && qp.transport() != Transport::Srd {
            if timed.fetches.len() >= qp.attr.max_rd_atomic.max(1).into() {
                break;
            }
            timed.fetches.push_back(queued.end);
        }
        let offset = if place == fragment.place { fragment.offset } else { 0 };
        let (direction, bytes) = cost(framing(qp, place), work.opcode, offset, work.len - offset);
        match is_paced(qp, timed, direction) {
            true => timed.pacers[direction].queue(bytes),
            false => timed.pacers[direction].grant(bytes),
        }
        queued.end = queued.end.wrapping_add(1);
    }
    timed.queued = Some(queued);
    if queued.end == number { Err(NotSent::AfterEarlier) } else { Ok(()) }
}

/// Whether the request at `place` goes the way of that at `first`, and waits for nothing else.
fn follows_at_once(qp: &QpContext, first: usize, place: usize) -> bool {
    let way = |place| {
        let datagram = qp.queue.datagrams.get(place).map(|it| (it.destination, it.qpn, it.group));
        let is_xrc = qp.transport() == Transport::XrcSend;
        (datagram, qp.queue.get(place).filter(|_| is_xrc).map(|wqe| wqe.srqn))
    };
    qp.attr.state == QpState::Rts
        && qp.work(place).is_some_and(|work| !work.is_fenced && !work.opcode.is_local())
        && way(place) == way(first)
}

fn await_credit(
    process: &Process,
    qp: &mut QpContext,
    timed: &mut Timed,
    fragment: &Fragment,
) -> Result<(), NotSent> {
    let (direction, bytes) = cost_of(qp, fragment);
    let next_visit = |timed: &Timed| {
        let needs = |it| if it == direction { bytes } else { 0 };
        [OUT, BACK].into_iter().filter_map(|it| timed.pacers[it].next_visit(needs(it))).min()
    };
    let (start, is_last) = (clock::now(), fragment.place + 1 == qp.queue.len());
    let mut now = start;
    loop {
        if next_visit(timed).is_some_and(|due| due <= now) {
            visit_network(process, qp, timed, fragment)?;
        }
        let Some(due) = next_visit(timed).filter(|_| !timed.pacers[direction].allows(bytes)) else {
            return Ok(());
        };
        now = clock::now();
        if !is_last || due > start + 2 * SPIN {
            let gives_up = watch_for_starvation(qp, timed, fragment, now)?;
            timed.wake_at(process, &qp.setup, gives_up.map_or(due, |it| it.min(due)));
            return Err(NotSent::Held);
        }
    }
}

fn visit_network(
    process: &Process,
    qp: &mut QpContext,
    timed: &mut Timed,
    fragment: &Fragment,
) -> Result<(), NotSent> {
    let visit = |network: &mut Network| {
        let mut pacers = timed.pacers;
        for it in [OUT, BACK].into_iter().filter(|&it| timed.pacers[it].next_visit(0).is_some()) {
            pacers[it].visit(network, &timed.paths.legs[it], limit(timed, it));
        }
        pacers
    };
    timed.pacers = process.timing.update(qp.setup.adapter, visit).map_err(|errno| {
        if fragment.is_oldest {
            qp.history().note_cause(explain::unshared(errno));
        }
        NotSent::Failed(Status::GeneralError)
    })?;
    Ok(())
}

/// A QP times out if one packet takes longer than all its tries. Gives the time when it will.
fn watch_for_starvation(
    qp: &mut QpContext,
    timed: &mut Timed,
    fragment: &Fragment,
    now: u64,
) -> Result<Option<u64>, NotSent> {
    let packet = Fragment { len: fragment.len.min(qp.attr.path_mtu.bytes()), ..*fragment };
    let (direction, bytes) = cost_of(qp, &packet);
    // The timer does not run while the QP holds itself back.
    let is_running = qp.transport().is_reliable() && limit(timed, direction) == UNLIMITED;
    let total = total_timeout(&qp.attr).map(|total| total.as_nanos() as u64).filter(|&total| {
        is_running && fragment.is_oldest && timed.pacers[direction].is_slower_than(bytes, total)
    });
    timed.starved_since = total.map(|_| timed.starved_since.unwrap_or(now));
    match total.zip(timed.starved_since).map(|(total, since)| since + total) {
        Some(end) if end <= now => {
            let cause = explain::starved(&qp.attr);
            qp.history().note_cause(cause);
            Err(NotSent::Failed(Status::RetryExceeded))
        }
        end => Ok(end),
    }
}

/// When the request for an admitted fragment arrives, or `None` if it can be put on the QP's link now.
/// Fails while the delay line is full.
#[inline(always)]
pub fn arrival(
    endpoint: &Endpoint,
    qp: &mut QpContext,
    fragment: &Fragment,
    request: &Request,
) -> Result<Option<u64>, NotSent> {
    if qp.timed.is_some() { timed_arrival(endpoint, qp, fragment, *request) } else { Ok(None) }
}

#[cold]
fn timed_arrival(
    endpoint: &Endpoint,
    qp: &mut QpContext,
    fragment: &Fragment,
    request: Request,
) -> Result<Option<u64>, NotSent> {
    let out = framing(qp, fragment.place).bytes(request.opcode, request.offset, fragment.len).out;
    let has_had_its_time = !request.opcode.returns_data() && !qp.is_manager();
    let keeps_order = !matches!(qp.transport(), Transport::Ud | Transport::RawPacket);
    let (Some(timed), Some(link)) = (&mut qp.timed, &qp.link) else { return Ok(None) };
    let (now, leg) = (clock::now(), &timed.paths.legs[OUT]);
    let sending = if has_had_its_time { 0 } else { leg.time_for(out) - leg.delay };
    let arrival = now + sending + timed.paths.delay_to(request.addressee());
    // The cable may have become shorter since the last fragment.
    let arrival = if keeps_order { arrival.max(timed.arrival) } else { arrival };
    if let Some(due) = endpoint.delayed.full_until(link, now) {
        timed.wake_at(&endpoint.process, &qp.setup, due);
        return Err(NotSent::Held);
    }
    timed.arrival = arrival;
    if arrival > now + SPIN || endpoint.delayed.has_fragments_for(link) {
        return Ok(Some(arrival));
    }
    while arrival > now && clock::now() < arrival {}
    Ok(None)
}

/// The carrier has taken the fragment. `awaits_response` if one will be read from a link.
#[inline(always)]
pub fn note_sent(
    process: &Process,
    qp: &mut QpContext,
    fragment: &Fragment,
    awaits_response: bool,
) {
    if qp.timed.is_some() {
        account_for(process, qp, fragment, awaits_response);
    }
}

#[cold]
fn account_for(process: &Process, qp: &mut QpContext, fragment: &Fragment, awaits_response: bool) {
    let Some(mut timed) = qp.timed.take() else { return };
    let (now, (direction, bytes)) = (clock::now(), cost_of(qp, fragment));
    timed.pacers[direction].spend(bytes);
    timed.starved_since = None;
    if let Some(Queued { next: (number, offset), .. }) = &mut timed.queued {
        *offset += fragment.len;
        if *offset == fragment.work.len {
            (*number, *offset) = (number.wrapping_add(1), 0);
        }
    }
    if awaits_response {
        expect_response(process, qp, &mut timed, fragment, now);
    }
    // Under `--chaos`, the links also rest while requests are held back.
    if is_paced(qp, &timed, direction) && qp.chaos.is_none() {
        let has_more =
            !timed.pacers[direction].is_idle() || timed.responses.has_overdue(OVERDUE, now);
        let since = std::mem::replace(&mut timed.streaming_since, has_more.then_some(now));
        let busy = timed.pacers.iter_mut().map(|pacer| pacer.take_busy_time()).sum();
        let rate = timed.paths.legs[direction].rate().min(limit(&timed, direction));
        process.timing.note_pace(since.unwrap_or(now)..now, busy, rate);
    }
    qp.timed = Some(timed);
}

fn expect_response(
    process: &Process,
    qp: &QpContext,
    timed: &mut Timed,
    fragment: &Fragment,
    now: u64,
) {
    let (framing, back) = (framing(qp, fragment.place), &timed.paths.legs[BACK]);
    timed.ack_time = back.time_for(framing.ack()) - back.delay;
    let way_back = match qp.transport().is_reliable() {
        true if fragment.work.opcode.returns_data() => back.delay,
        true => back.delay + timed.ack_time,
        false => 0,
    };
    let end = fragment.psn.after(framing.mtu.packets(fragment.len));
    let timeouts = timed.responses.expect(end, now, timed.arrival + way_back, &qp.attr);
    if timeouts > 0 {
        Counter::Timeouts.raise(&process.segment, timeouts);
    }
    timed.watch_responses(process, &qp.setup, qp.peer.as_ref());
}
