//! Takes the packets from another host to a connected QP's sequencer and requester.

use std::iter::Peekable;

use softverbs_engine::packets::{self, Discard, Sequencer};
use softverbs_observe::explain::wire::Dropped;
use softverbs_proto::qp::{QpAttr, QpState};
use softverbs_proto::statistics::Statistic;
use softverbs_wire::framing::service_of;
use softverbs_wire::packet::{Nak, Syndrome};

use super::outgoing::packet::outbox;
use super::pair::QueuePair;
use super::{sending, unordered};
use crate::carrier::Endpoint;
use crate::carrier::udp::inbox::Incoming;
use crate::carrier::udp::{PacketResponder, Responder, count_discard, count_request};
use crate::process::Process;

/// Whether the QP takes this packet, and others like it.
pub fn check_sender(
    process: &Process,
    qp: &QueuePair,
    packet: &Incoming<'_>,
) -> Result<(), Dropped> {
    let (qp, Incoming { source, headers, .. }) = (&qp.context, packet);
    match qp.record(process).progress().state {
        QpState::Reset | QpState::Init | QpState::Error => Err(Dropped::Misaddressed),
        _ if headers.service != service_of(qp.transport()) => Err(Dropped::Misaddressed),
        _ if qp.remote.is_some_and(|remote| remote.host == *source) => Ok(()),
        // A late copy of a response, from the host before this one.
        _ if qp.transport().is_connectionless() => Err(Dropped::Misaddressed),
        _ => Err(Dropped::WrongSource(qp.setup.identity.qpn)),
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
    while let Some(is_response) =
        packets.peek().map(is_response).filter(|&it| it || qp.sequencer.is_some())
    {
        if is_response {
            handle_responses(endpoint, qp, packets);
            continue;
        }
        respond_after(endpoint, qp, |sequencer, attr, host| {
            while let Some(Incoming { headers, payload, .. }) =
                packets.next_if(|it| !self::is_response(it))
            {
                count_request(
                    &endpoint.process,
                    sequencer.handle_request(attr, &headers, payload, host),
                );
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
            if headers.aeth.meaning() == Some(Syndrome::Nak(Nak::Sequence)) {
                let port = host.qp.setup.identity.adapter;
                endpoint.process.counts.count(port, [Statistic::SequenceNaks]);
            }
            let outcome = match host.qp.connection.map_or(0, |it| it.number) == headers.connection {
                true => packets::handle_response(requester, host, &headers, payload),
                false => Err(Discard::Duplicate),
            };
            count_discard(&endpoint.process, outcome);
        }
    }
    sending::blame_remote_host(qp);
    unordered::note_answer(qp);
    sending::transmit(endpoint, qp, false);
}

/// Sends more of the responses that the QP owes.
pub fn respond(endpoint: &Endpoint, qp: &mut QueuePair) {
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
    let host = &mut PacketResponder { process, record: Some(context.record(process)), outbox };
    action(sequencer, &context.attr, host);
    sequencer.respond(&context.attr, host);
    if let Some(udp) = endpoint.udp.as_ref().filter(|_| sequencer.has_responses()) {
        udp.add_responder(process, Responder::Qp(context.setup.index));
    }
}
