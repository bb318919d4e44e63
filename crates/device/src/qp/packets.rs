//! Takes the packets from another host to a connected QP's sequencer and requester.

use std::iter::Peekable;

use softverbs_engine::packets::{self, Discard, Sequencer};
use softverbs_observe::explain::wire::Dropped;
use softverbs_observe::journal::Counter;
use softverbs_proto::ids::Gid;
use softverbs_proto::qp::{QpAttr, QpState};
use softverbs_wire::framing::service_of;
use softverbs_wire::packet::Service;

use super::outgoing::packet::outbox;
use super::pair::QueuePair;
use super::sending;
use crate::carrier::Endpoint;
use crate::carrier::udp::PacketResponder;
use crate::carrier::udp::inbox::Incoming;
use crate::process::Process;

/// Whether the QP takes such packets from `source`.
pub fn check_sender(
    process: &Process,
    qp: &QueuePair,
    service: Service,
    source: Gid,
) -> Result<(), Dropped> {
    let qp = &qp.context;
    match qp.record(process).progress().state {
        QpState::Reset | QpState::Init | QpState::Error => Err(Dropped::Misaddressed),
        _ if service != service_of(qp.transport()) => Err(Dropped::Misaddressed),
        _ if qp.remote.is_none_or(|remote| remote.host != source) => {
            Err(Dropped::WrongSource(qp.setup.identity.qpn))
        }
        _ => Ok(()),
    }
}

/// The packets have passed [`check_sender`].
pub fn handle_packets<'a>(
    endpoint: &Endpoint,
    qp: &mut QueuePair,
    packets: impl Iterator<Item = Incoming<'a>>,
) {
    let packets = &mut packets.peekable();
    // They are taken in order, since a request may be the reply to what a response completes.
    while let Some(is_response) = packets.peek().map(is_response).filter(|_| qp.sequencer.is_some())
    {
        if is_response {
            handle_responses(endpoint, qp, packets);
            continue;
        }
        respond_after(endpoint, qp, |sequencer, attr, host| {
            while let Some(Incoming { headers, payload, .. }) =
                packets.next_if(|it| !self::is_response(it))
            {
                count(&endpoint.process, sequencer.handle_request(attr, &headers, payload, host));
            }
        });
    }
}

fn is_response(packet: &Incoming<'_>) -> bool {
    packet.headers.operation.is_response()
}

fn handle_responses<'a>(
    endpoint: &Endpoint,
    qp: &mut QueuePair,
    packets: &mut Peekable<impl Iterator<Item = Incoming<'a>>>,
) {
    {
        let (requester, host) = &mut qp.split(endpoint);
        // Deregistration waits for the outbox, and so for the data that a response brings.
        host.outbox = outbox(endpoint, host.qp);
        while let Some(Incoming { headers, payload, .. }) = packets.next_if(is_response) {
            count(&endpoint.process, packets::handle_response(requester, host, &headers, payload));
        }
    }
    sending::blame_remote_host(qp);
    sending::transmit(endpoint, qp, false);
}

/// Sends more of the responses that the QP owes.
pub fn respond(endpoint: &Endpoint, qp: &mut QueuePair) {
    qp.is_listed_as_responder = false;
    respond_after(endpoint, qp, |_, _, _| {});
}

fn respond_after(
    endpoint: &Endpoint,
    qp: &mut QueuePair,
    action: impl FnOnce(&mut Sequencer, &QpAttr, &mut PacketResponder<'_>),
) {
    let (process, context) = (&endpoint.process, &qp.context);
    let Some((sequencer, outbox)) = qp.sequencer.as_deref_mut().zip(outbox(endpoint, context))
    else {
        return;
    };
    let host = &mut PacketResponder { process, record: context.record(process), outbox };
    action(sequencer, &context.attr, host);
    sequencer.respond(&context.attr, host);
    if sequencer.has_responses() && !std::mem::replace(&mut qp.is_listed_as_responder, true) {
        endpoint.udp.iter().for_each(|udp| udp.add_responder(context.setup.index));
        process.progress.ring();
    }
}

fn count(process: &Process, outcome: Result<(), Discard>) {
    match outcome {
        Err(Discard::Duplicate) => Counter::WireDuplicates.add_to(&process.segment),
        Err(Discard::OutOfSequence) => Counter::WireOutOfSequence.add_to(&process.segment),
        // The responder has counted and explained a refusal.
        Ok(()) | Err(Discard::Refused) => {}
    }
}
