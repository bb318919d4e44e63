//! Sends a fragment of a DC initiator or an SRD QP, whose requests each name a destination.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use softverbs_engine::requester::{Fragment, NotSent, Sent};
use softverbs_proto::efa;
use softverbs_proto::qp::Transport;
use softverbs_proto::route::Route;
use softverbs_proto::work::{Opcode, Status};

use super::link::{self, Options};
use super::packet;
use crate::carrier::Endpoint;
use crate::carrier::udp::Outbox;
use crate::process::Process;
use crate::qp::context::QpContext;
use crate::qp::postponed::Setback;
use crate::qp::send_queue::DatagramPath;
use crate::qp::timing::departure;

/// Of the SRD requests that follow others in flight, one in this many lets the later ones pass.
const OVERTAKEN_EVERY: u32 = 16;

#[inline(never)]
pub fn send<'a>(
    endpoint: &'a Endpoint,
    qp: &mut QpContext,
    fragment: &Fragment,
    has_turn: bool,
    open: &mut Option<Outbox<'a>>,
) -> Result<Sent, NotSent> {
    let (process, is_srd) = (&endpoint.process, qp.transport() == Transport::Srd);
    if is_srd {
        admit_unordered(process, qp, fragment)?;
    }
    let DatagramPath { destination, qpn, .. } = qp.queue.datagrams[fragment.place];
    if destination.route == Route::Wire || qp.remote.is_some() {
        return packet::send_connectionless(endpoint, qp, fragment, open);
    }
    let (key, owner) = (qp.queue.targets[fragment.place].key, endpoint.owner_of(qpn));
    // Responses are read in order from one link, so what is in flight has one path and one key.
    let is_same_way = qp.queue.datagrams[0].destination == destination
        && (is_srd || qp.queue.targets[0].key == key)
        && owner.as_ref().map(Arc::as_ptr) == qp.peer.as_ref().map(Arc::as_ptr);
    if !fragment.is_oldest && !is_same_way {
        return Err(NotSent::AfterEarlier);
    }
    qp.peer = owner;
    qp.paths.select(process, &qp.setup, destination, false);
    if qp.paths.label.route == Route::Nowhere {
        return Err(NotSent::Lost);
    } else if is_srd && qp.peer.is_none() {
        // An EFA adapter answers for the QPs that it does not have.
        return Err(NotSent::Failed(Status::RemoteInvalidRdRequest));
    } else if !is_srd && fragment.is_oldest {
        // This opens the connection. Publishing the slot orders it before the request.
        let record = qp.record(process);
        record.dc_key.store(key, Ordering::Relaxed);
        record.expect(record.progress().life, fragment.psn);
    }
    link::find(endpoint, qp)?;
    let options = Options { awaits_response: true, has_turn, is_captured: true };
    let request = qp.request(fragment);
    link::admit(process, qp, fragment, (qpn, destination))?;
    link::put_on_arrival(endpoint, qp, options, fragment, &request)?;
    departure::note_sent(process, qp, fragment, true);
    qp.paths.count(&request);
    Ok(Sent::AwaitsResponse)
}

/// Fails if the fragment of an SRD request is not to go now.
fn admit_unordered(
    process: &Process,
    qp: &mut QpContext,
    &Fragment { work, place, offset, len, is_oldest, .. }: &Fragment,
) -> Result<(), NotSent> {
    if work.len > efa::longest_message(work.opcode) {
        return Err(NotSent::Failed(Status::LocalLengthError));
    } else if offset > 0 {
        // On one host the responder keeps no sequence, so the completion must wait for all the data.
        let completes_receive = work.opcode == Opcode::WriteWithImm && offset + len == work.len;
        let waits = completes_receive && !is_oldest && qp.remote.is_none();
        return if waits { Err(NotSent::AfterEarlier) } else { Ok(()) };
    }
    let (Some(postponed), target) = (&mut qp.postponed, &mut qp.queue.targets[place]) else {
        return Ok(());
    };
    if !std::mem::replace(&mut target.has_been_offered, true) {
        postponed.followers = postponed.followers.wrapping_add((!is_oldest).into());
        let is_overtaken = !is_oldest && postponed.followers % OVERTAKEN_EVERY == 1;
        let hold = process.scheduled(|it, _, _| it.hold_unordered(qp.setup.identity.qpn));
        target.hold = hold.flatten().or(is_overtaken.then_some(Duration::ZERO));
    }
    match target.hold.take_if(|_| is_oldest) {
        Some(hold) => Err(postponed.set_back(Setback::Hold(hold))),
        None if target.hold.is_some() => Err(NotSent::AfterEarlier),
        None => Ok(()),
    }
}
