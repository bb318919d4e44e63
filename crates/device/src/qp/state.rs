//! Changes to a QP's state and attributes: by the program, by a responder, and by the fabric.

use std::sync::Arc;

use softverbs_chaos::Freedom;
use softverbs_engine::packets::Sequencer;
use softverbs_observe::{Error, explain, strict};
use softverbs_os::Errno;
use softverbs_proto::adapter::Adapter;
use softverbs_proto::address::LinkLayer;
use softverbs_proto::ids::Pkey;
use softverbs_proto::qp::{AttrMask, QpAttr, QpState, Transport};
use softverbs_proto::route::{self, Route};
use softverbs_proto::{pacing, transition};
use softverbs_wire::framing::service_of;

use super::context::QpContext;
use super::outgoing::packet;
use super::pair::QueuePair;
use super::routing::{Destination, Paths};
use super::{channels, errors, rendezvous, schedule, sending};
use crate::carrier::{Endpoint, udp};
use crate::process::Process;
use crate::process::Remapping;
use crate::process::counters::{Counted, Counts};
use crate::process::quotas::Resource;

pub fn query(endpoint: &Endpoint, qp: &mut QueuePair) -> QpAttr {
    follow_record(endpoint, qp);
    let attr = qp.context.attr;
    if qp.context.setup.target.is_some() {
        return attr;
    }
    QpAttr {
        cur_state: attr.state,
        rq_psn: qp.context.record(&endpoint.process).progress().expected_psn,
        sq_psn: qp.requester.next_psn(),
        sq_draining: attr.state == QpState::Sqd && !qp.requester.is_drained(),
        ..attr
    }
}

pub fn modify(
    endpoint: &Endpoint,
    qp: &mut QueuePair,
    new: &QpAttr,
    mask: AttrMask,
) -> Result<QpState, Error> {
    follow_record(endpoint, qp);
    sending::hurry(endpoint, qp);
    let (process, setup) = (&endpoint.process, &qp.context.setup);
    let chosen =
        mask.contains(AttrMask::PORT).then(|| process.contexts.port(setup.context, new.port_num));
    let adapter = process.outages.present(chosen.flatten().unwrap_or(setup.adapter));
    let next = transition::modify(adapter, qp.context.transport(), &qp.context.attr, new, mask)?;
    let next = channels::fit(process, adapter, next, mask)?;
    let is_raw = qp.context.transport() == Transport::RawPacket;
    if is_raw && mask.contains(AttrMask::PORT) && adapter.link != LinkLayer::Ethernet {
        return Err(Error::Invalid("a raw packet QP needs an Ethernet port"));
    }
    if mask.contains(AttrMask::MAX_DEST_RD_ATOMIC) && qp.context.attr.state == QpState::Init {
        let wanted = next.max_dest_rd_atomic.into();
        qp.context.responder_resources =
            process.quotas.take(adapter, Resource::ResponderResources, wanted)?;
    }
    if mask.intersects(AttrMask::PORT | AttrMask::AV) {
        place(process, &mut qp.context, adapter, &next);
    }
    if let Some(target) = &qp.context.setup.target {
        target.apply(&next, mask);
        qp.context.attr = next;
        if mask.contains(AttrMask::PKEY_INDEX) {
            follow_pkey(process, &qp.context);
        }
        return Ok(next.state);
    }
    match next.state {
        QpState::Reset => _ = errors::reset(process, qp),
        QpState::Error => errors::enter_error(endpoint, qp),
        _ => apply(endpoint, qp, next, mask)?,
    }
    if process.settings.strict {
        strict::modified(&process.log, adapter, qp.context.setup.identity.qpn, new, mask);
    }
    Ok(next.state)
}

/// Puts the QP on this port, and on the side of it that its version of RoCE has.
fn place(process: &Process, qp: &mut QpContext, adapter: Adapter, attr: &QpAttr) {
    if adapter.index != qp.setup.adapter.index {
        qp.paths.reset(process, &qp.setup, attr.pkey_index);
        qp.paths = Paths::new(process, adapter);
    }
    qp.setup.adapter = adapter;
    qp.setup.identity.adapter = adapter.port.id | side(qp, attr);
    qp.record(process).place(&qp.setup.identity);
    qp.setup.target.iter().for_each(|target| target.place(qp.setup.identity.adapter));
}

/// A QP that answers from its own GID entry has that entry's version of RoCE. One that names an address
/// in each request has none, so a UD QP receives both.
fn side(qp: &QpContext, attr: &QpAttr) -> u16 {
    let has_entry = match qp.transport() {
        Transport::Rc
        | Transport::Uc
        | Transport::XrcSend
        | Transport::XrcRecv
        | Transport::Dct => true,
        Transport::Ud | Transport::Dci | Transport::Srd | Transport::RawPacket => false,
    };
    if has_entry { route::side(qp.setup.adapter, &attr.address) } else { 0 }
}

fn apply(
    endpoint: &Endpoint,
    pair: &mut QueuePair,
    next: QpAttr,
    mask: AttrMask,
) -> Result<(), Error> {
    let (process, qp) = (&endpoint.process, &mut pair.context);
    // The address of either end of DC only describes its own port.
    let mask = if qp.transport().is_connectionless() { mask - AttrMask::AV } else { mask };
    if mask.contains(AttrMask::AV) {
        qp.destination = Destination::of(process, qp.setup.adapter, &next.address)?;
        qp.destination.route = qp.destination.route.on_side(side(qp, &next));
    }
    (qp.attr, qp.is_addressed) = (next, false);
    qp.faults.forget_rules();
    if next.rate_limit > 0 || pacing::static_limit(next.address.static_rate).is_some() {
        process.board.expect_timing();
    }
    if qp.is_manager() {
        schedule::forgo(process, qp, Freedom::ALL);
        process.cqs.exempt(qp.setup.identity.receive_cq);
    }
    if mask.contains(AttrMask::DEST_QPN) && qp.destination.route != Route::Wire {
        // Now, so that the peer has our descriptors even if we are stopped when it first sends.
        qp.peer = endpoint.owner_of(next.dest_qpn);
    }
    if mask.intersects(AttrMask::AV | AttrMask::PKEY_INDEX) {
        follow_pkey(process, qp);
        qp.paths.reset(process, &qp.setup, next.pkey_index);
    }
    if mask.contains(AttrMask::AV) {
        qp.paths.find(process, &qp.setup, qp.destination, false);
    }
    let record = qp.record(process);
    record.configure(&next);
    // A responder that breaks the QP meanwhile leaves a mark, so we shall hear of it.
    record.advance(next.state, mask.contains(AttrMask::RQ_PSN).then_some(next.rq_psn));
    if mask.contains(AttrMask::SQ_PSN) {
        pair.requester.start_at(next.sq_psn);
    }
    if mask.intersects(AttrMask::AV | AttrMask::PATH_MTU | AttrMask::SQ_PSN)
        || pair.context.transport() == Transport::RawPacket
    {
        choose_carrier(endpoint, pair);
    }
    sending::transmit(endpoint, pair, false);
    Ok(())
}

/// Tells the requester how the QP's destination is reached.
fn choose_carrier(endpoint: &Endpoint, pair: &mut QueuePair) {
    let (attr, qp) = (pair.context.attr, &mut pair.context);
    qp.remote = udp::Destination::of(&attr).filter(|_| qp.destination.route == Route::Wire);
    let new_sequencer = || Box::new(Sequencer::new(service_of(qp.transport())));
    pair.sequencer = qp.remote.map(|_| pair.sequencer.take().unwrap_or_else(new_sequencer));
    // A program must drain the send queue before it changes the path.
    if pair.requester.is_drained() {
        let (carrier, mtu) = packet::carrier(endpoint, qp);
        pair.requester.set_path(carrier, mtu);
    }
}

/// Acts on what responders have done to the QP's record.
pub fn follow_record(endpoint: &Endpoint, pair: &mut QueuePair) {
    let (process, qp) = (&endpoint.process, &mut pair.context);
    if let Some(target) = &qp.setup.target {
        target.shared().inspect(|shared| shared.refresh(&mut qp.attr));
        return target.take_events().for_each(|event| qp.setup.events.raise(event));
    }
    match qp.transport() {
        Transport::XrcRecv => errors::flush_abandoned_receives(process, qp),
        Transport::Dct => errors::abort_abandoned_receives(endpoint, qp),
        _ => {}
    }
    if qp.record(process).progress().state == QpState::Error {
        explain::responder::broken(&process.explainer, qp.setup.identity.qpn);
        errors::enter_error(endpoint, pair);
    } else if rendezvous::queue_requests(qp) {
        sending::transmit(endpoint, pair, false);
    }
    errors::raise_events(process, &pair.context);
}

/// Enters the error state if the adapter has failed.
#[inline]
pub fn follow_adapter(endpoint: &Endpoint, qp: &mut QueuePair) {
    let (process, setup) = (&endpoint.process, &qp.context.setup);
    if process.outages.has_failed(setup.context) && !qp.context.is_manager() {
        process.segment.fail_qp(setup.identity.qpn, None);
        setup.target.iter().for_each(|target| process.xrc.fail_target(target.qpn, None));
        follow_record(endpoint, qp);
    }
}

/// Shows responders the key that the port's table has at the QP's index.
pub fn follow_pkey(process: &Process, qp: &QpContext) {
    // The connection manager's messages go round the subnet, and so are in none of its partitions.
    let pkey = match qp.is_manager() {
        true => Pkey::DEFAULT,
        false => process.subnet.port(qp.setup.adapter).pkey(qp.attr.pkey_index),
    };
    match qp.setup.target.as_ref().and_then(|target| target.shared()) {
        Some(target) => target.record.set_pkey(pkey),
        None => qp.record(process).set_pkey(pkey),
    }
}

/// hfi1 breaks the connections on a service level that a manager has moved to another channel.
pub fn follow_remapping(endpoint: &Endpoint, qp: &mut QueuePair, remapped: &[Remapping]) {
    let (attr, adapter) = (qp.context.attr, qp.context.setup.adapter.index);
    if matches!(qp.context.transport(), Transport::Rc | Transport::Uc)
        && matches!(attr.state, QpState::Rts | QpState::Sqd | QpState::Sqe)
        && remapped.contains(&Remapping { adapter, sl: attr.address.sl })
    {
        errors::enter_error(endpoint, qp);
    }
}

pub fn attach_counter(
    process: &Process,
    qp: &mut QpContext,
    kinds: Counted,
    counts: &Arc<Counts>,
) -> Result<(), Error> {
    if !Counted::all().contains(kinds) {
        return Err(Error::Unsupported("counters of a peer's operations"));
    } else if kinds.is_empty() {
        return Err(Error::Invalid("op_mask names no operation"));
    } else if !matches!(qp.attr.state, QpState::Reset | QpState::Init) {
        return Err(Error::Invalid("a counter is attached while its QP is in RESET or INIT"));
    }
    let attachments = qp.counters.get_or_insert_default();
    if attachments.covers(kinds) {
        return Err(Error::Mistake(Errno::BUSY, "the QP has a counter for that operation"));
    }
    attachments.0.push((kinds, counts.clone()));
    // A counter stands for a completion, and counts a request as that leaves the send queue.
    schedule::forgo(
        process,
        qp,
        [Freedom::CqOrder, Freedom::Events, Freedom::LateFill, Freedom::Unfenced],
    );
    if kinds.contains(Counted::RECEIVE) {
        process.cqs.count_receives(&qp.setup.identity, Some(counts.clone()));
    }
    Ok(())
}

/// Makes sure that nothing more arrives. False if a peer is stopped in the middle of a request.
pub fn shut_down(process: &Process, pair: &mut QueuePair) -> bool {
    let qp = &mut pair.context;
    qp.setup.target = None;
    if let Some(groups) = process.multicast.opened() {
        groups.detach(None, qp.setup.identity.qpn);
    }
    if qp.counters.take().is_some_and(|attachments| attachments.covers(Counted::RECEIVE)) {
        process.cqs.count_receives(&qp.setup.identity, None);
    }
    let is_vacant = errors::reset(process, pair);
    process.scheduled(|scheduler, _, _| scheduler.remove_qp(pair.context.setup.identity.qpn));
    is_vacant
}
