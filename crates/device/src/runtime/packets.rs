//! Reads the UDP port, and takes each packet to its QP.

use std::iter::Peekable;

use softverbs_observe::explain::wire::{Dropped, dropped};
use softverbs_proto::ids::Qpn;
use softverbs_wire::mad::QP1;
use softverbs_wire::packet::Service;

use super::state::Runtime;
use crate::carrier::udp::inbox::{self, Incoming, Reader};
use crate::carrier::udp::{Port, deliver_datagram, management};
use crate::process::Process;
use crate::qp::packets;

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
    for &index in responders.iter().flatten() {
        runtime.qps.with(index, |qp| packets::respond(&runtime.endpoint, qp));
    }
    let mut has_one_sided = false;
    let has_packets = inbox::receive(process, udp, reader, |batch| {
        let is_one_sided = |it: &Incoming<'_>| {
            !it.headers.operation.is_send() && !it.headers.operation.is_response()
        };
        let batch = &mut batch.inspect(|packet| has_one_sided |= is_one_sided(packet)).peekable();
        while let Some(packet) = batch.next() {
            let qpn = Some(packet.headers.bth.dest_qpn)
                .filter(|&qpn| qpn != QP1)
                .unwrap_or(udp.manager());
            match (packet.headers.service, index_of(process, qpn)) {
                (_, None) if management::answer(process, udp, &packet) => {}
                (_, None) => dropped(&process.log, packet.source, Dropped::Misaddressed),
                (Service::Ud, _) => deliver_datagram(process, udp, qpn, &packet),
                (_, Some(index)) => deliver_run(runtime, index, packet, batch),
            }
        }
    });
    ReceiveSummary { has_worked: has_packets || responders.is_some(), has_one_sided }
}

/// `None` also if a fault rule has taken the QP's port down.
fn index_of(process: &Process, qpn: Qpn) -> Option<u32> {
    let (index, record) = process.segment.qp(qpn)?;
    record.identity().filter(|qp| !process.outages.port_is_down(qp.adapter as u8)).map(|_| index)
}

/// Delivers `first`, and those that follow it to the same connected QP.
fn deliver_run<'a>(
    runtime: &Runtime,
    index: u32,
    first: Incoming<'a>,
    rest: &mut Peekable<impl Iterator<Item = Incoming<'a>>>,
) {
    let address = |packet: &Incoming<'_>| {
        (packet.headers.service, packet.headers.bth.dest_qpn, packet.source)
    };
    let shared @ (service, _, source) = address(&first);
    let more = std::iter::from_fn(|| rest.next_if(|packet| address(packet) == shared));
    let mut run = std::iter::once(first).chain(more).take(RUN);
    let taken = runtime.qps.with(index, |qp| {
        packets::check_sender(runtime.process(), qp, service, source)
            .map(|()| packets::handle_packets(&runtime.endpoint, qp, &mut run))
    });
    if let Err(why) = taken.unwrap_or(Err(Dropped::Misaddressed)) {
        run.for_each(|_| dropped(&runtime.process().log, source, why));
    }
}

/// For a process that is about to end, perhaps from a signal handler. It sends the responses and
/// datagrams that wait, and waits for no lock.
pub fn finish(runtime: &Runtime, udp: &Port) {
    for index in udp.take_responders().into_iter().flatten() {
        if let Some(mut slot) = runtime.qps.0.at(index).0.try_lock().filter(|_| udp.is_free()) {
            slot.iter_mut().for_each(|qp| packets::respond(&runtime.endpoint, qp));
        }
    }
    udp.finish();
}
