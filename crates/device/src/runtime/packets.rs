//! Reads the UDP port, and takes each packet to its QP.

use std::iter::Peekable;

use softverbs_observe::explain::wire::{Dropped, dropped};
use softverbs_proto::ids::Qpn;
use softverbs_proto::statistics::Way;
use softverbs_wire::mad::QP1;
use softverbs_wire::packet::{Headers, Service};

use super::state::Runtime;
use crate::carrier::udp::inbox::{self, Incoming, Reader};
use crate::carrier::udp::{
    PacketTally, Port, Responder, connectionless, deliver_datagram, management,
};
use crate::process::Process;
use crate::qp::{QueuePair, packets};
use crate::xrc;

/// Packets that a QP takes before it responds to them.
const RUN: usize = 32;

/// What a read of the socket found.
#[derive(Clone, Copy, Default)]
pub struct ReceiveSummary {
    pub has_worked: bool,
    /// Some requests leave no completion for the program to wait for.
    pub has_one_sided: bool,
}

/// Sends the responses that wait, and deals with new packets.
#[inline(never)]
pub fn receive(runtime: &Runtime, udp: &Port, reader: Reader) -> ReceiveSummary {
    let (process, responders) = (runtime.process(), udp.take_responders());
    for &responder in responders.iter().flatten() {
        match responder {
            Responder::Qp(index) => {
                runtime.qps.with(index, |qp| packets::respond(&runtime.endpoint, qp));
            }
            Responder::XrcTarget(qpn) => xrc::packets::respond(&runtime.endpoint, udp, qpn),
            Responder::Connection(ends) => connectionless::respond(process, udp, ends),
        }
    }
    let (mut has_one_sided, mut tally) = (false, PacketTally::default());
    let has_packets = inbox::receive(process, udp, reader, |batch| {
        let is_one_sided = |it: &Incoming<'_>| {
            !it.headers.operation.is_send() && !it.headers.operation.is_response()
        };
        let note = |packet: &Incoming<'_>| {
            has_one_sided |= is_one_sided(packet);
            tally.add(&packet.headers, packet.payload.len());
        };
        let batch = &mut batch.inspect(note).peekable();
        while let Some(packet) = batch.next() {
            if packet.destination != udp.address {
                deliver_to_group(process, udp, &packet);
            } else if packet.headers.service == Service::Ud {
                deliver_to_qp(process, udp, &packet);
            } else {
                deliver_run(runtime, udp, packet, batch);
            }
        }
    });
    tally.report(process, Way::Rx);
    ReceiveSummary { has_worked: has_packets || responders.is_some(), has_one_sided }
}

/// `None` also if a fault rule has taken the QP's port down.
fn index_of(process: &Process, qpn: Qpn) -> Option<u32> {
    let (index, record) = process.segment.qp(qpn)?;
    record.identity().filter(|qp| !process.outages.port_is_down(qp.adapter as u8)).map(|_| index)
}

fn deliver_to_qp(process: &Process, udp: &Port, packet: &Incoming<'_>) {
    let qpn = Some(packet.headers.bth.dest_qpn).filter(|&qpn| qpn != QP1).unwrap_or(udp.manager());
    if index_of(process, qpn).is_some() {
        deliver_datagram(process, udp, qpn, packet);
    } else if !management::answer(process, udp, packet) {
        dropped(&process.log, packet.source, Dropped::Misaddressed);
    }
}

fn deliver_to_group(process: &Process, udp: &Port, packet: &Incoming<'_>) {
    if (packet.headers.service, packet.headers.bth.dest_qpn) != (Service::Ud, Qpn::MULTICAST) {
        return dropped(&process.log, packet.source, Dropped::Misaddressed);
    }
    let members = udp.groups.members_of(packet.destination).into_iter();
    for qpn in members.filter(|&qpn| index_of(process, qpn).is_some()) {
        deliver_datagram(process, udp, qpn, packet);
    }
}

/// Delivers `first`, and those that follow it on the same connection.
fn deliver_run<'a>(
    runtime: &Runtime,
    udp: &Port,
    first: Incoming<'a>,
    rest: &mut Peekable<impl Iterator<Item = Incoming<'a>>>,
) {
    // On RC and UC, one QP takes both requests and responses.
    let is_for_target = |Incoming { headers, .. }: &Incoming<'_>| {
        !matches!(headers.service, Service::Rc | Service::Uc) && !headers.operation.is_response()
    };
    let address = |packet: &Incoming<'_>| {
        let Headers { service, bth, connection, initiator, .. } = &packet.headers;
        let hosts = (packet.source, packet.destination);
        (*service, bth.dest_qpn, hosts, *connection, initiator.src_qpn, is_for_target(packet))
    };
    let (endpoint, process) = (&*runtime.endpoint, runtime.process());
    let shared @ (service, qpn, (source, _), ..) = address(&first);
    let more = &mut std::iter::from_fn(|| rest.next_if(|it| address(it) == shared)).take(RUN - 1);
    let taken = match (service, is_for_target(&first)) {
        (Service::Xrc, true) => xrc::packets::handle_requests(endpoint, udp, &first, &mut *more),
        (_, true) => connectionless::handle_requests(process, udp, &first, &mut *more),
        (_, false) => {
            let handle = |qp: &mut QueuePair| {
                packets::check_sender(process, qp, &first)?;
                packets::handle_packets(endpoint, qp, std::iter::once(first).chain(&mut *more));
                Ok(())
            };
            let taken = index_of(process, qpn).and_then(|index| runtime.qps.with(index, handle));
            taken.unwrap_or(Err(Dropped::Misaddressed))
        }
    };
    if let Err(why) = taken {
        (0..=more.count()).for_each(|_| dropped(&process.log, source, why));
    }
}

/// For a process that is about to end, perhaps from a signal handler. It sends the responses and
/// datagrams that wait, and waits for no lock.
pub fn finish(runtime: &Runtime, udp: &Port) {
    for responder in udp.take_responders().into_iter().flatten() {
        let Responder::Qp(index) = responder else { continue };
        if let Some(mut slot) = runtime.qps.0.at(index).try_lock().filter(|_| udp.is_free()) {
            slot.iter_mut().for_each(|qp| packets::respond(&runtime.endpoint, qp));
        }
    }
    udp.finish();
}
