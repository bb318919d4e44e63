//! Runs the responder on packets, as it runs on the slots of a link.

use std::convert::Infallible;
use std::sync::atomic::AtomicU8;

use softverbs_engine::packets::{Discard, SequencerHost};
use softverbs_observe::explain::wire::{self as explain, Dropped};
use softverbs_observe::journal::Counter;
use softverbs_os::mapping::{as_atomic, read_bytes};
use softverbs_os::thread::Backoff;
use softverbs_proto::address::{LinkLayer, Mtu};
use softverbs_proto::efa;
use softverbs_proto::grh::GRH_LEN;
use softverbs_proto::ids::{Psn, Qpn};
use softverbs_proto::responder::{Damage, Refusal, Request};
use softverbs_proto::statistics::Statistic;
use softverbs_shm::qp::QpRecord;
use softverbs_wire::cm::Message;
use softverbs_wire::framing::{self, datagram_request};
use softverbs_wire::mad::GSI_QKEY;
use softverbs_wire::packet::Headers;

use super::inbox::Incoming;
use super::outbox::Outbox;
use super::port::Port;
use super::tally::COUNTING_PORT;
use crate::process::Process;
use crate::process::lanes::lane;
use crate::responder::{Executor, Local, Verdict, arrival};

/// The caller holds one of the port's buffers, which deregistration waits for.
pub(super) fn run(action: impl Fn() -> Verdict) -> Result<(), Refusal> {
    let mut backoff = Backoff::default();
    for _ in 0..arrival::TRIES {
        match action() {
            Verdict::Executed => return Ok(()),
            Verdict::Refused(refusal, _) => return Err(refusal),
            Verdict::Busy => backoff.pause(),
        }
    }
    // This has no response, so the packet counts as lost.
    Err(Refusal::OutOfSequence)
}

#[inline(never)]
fn execute(process: &Process, request: &Request, payload: &[AtomicU8]) -> Result<(), Refusal> {
    run(|| arrival::execute(process, None, request, payload))
}

pub fn count_discard(process: &Process, outcome: Result<(), Discard>) {
    match outcome {
        Err(Discard::Duplicate) => Counter::WireDuplicates.add_to(&process.segment),
        Err(Discard::OutOfSequence) => Counter::WireOutOfSequence.add_to(&process.segment),
        // The responder has counted and explained a refusal.
        Ok(()) | Err(Discard::Refused) => {}
    }
}

/// The same for a request, which the adapter counts too.
pub fn count_request(process: &Process, outcome: Result<(), Discard>) {
    match outcome {
        Err(Discard::Duplicate) => process.counts.count(COUNTING_PORT, [Statistic::Duplicates]),
        Err(Discard::OutOfSequence) => {
            process.counts.count(COUNTING_PORT, [Statistic::OutOfSequence])
        }
        Ok(()) | Err(Discard::Refused) => {}
    }
    count_discard(process, outcome);
}

/// Gives a UD packet to the QP with this number, behind the network header that it had.
pub fn deliver_datagram(process: &Process, udp: &Port, dest_qpn: Qpn, packet: &Incoming<'_>) {
    let Incoming { source, destination, marks, headers, payload } = *packet;
    let qp = process.segment.qp(dest_qpn).and_then(|(_, record)| record.identity());
    if qp.is_some_and(|qp| process.is_efa(qp.adapter as u8)) {
        return deliver_on_efa(process, udp, packet);
    } else if payload.len() > Mtu::MAX.bytes() as usize {
        return explain::dropped(&process.log, source, Dropped::Malformed);
    }
    let mut message = [0; GRH_LEN + Mtu::MAX.bytes() as usize];
    let (header, data) = message[..GRH_LEN + payload.len()].split_at_mut(GRH_LEN);
    read_bytes(data, payload);
    let is_mad = || (&*data).try_into().is_ok_and(|mad| Message::parse(mad).is_ok());
    if dest_qpn == udp.manager() && !(headers.deth.qkey == GSI_QKEY && is_mad()) {
        // One that is too long would break the manager's QP.
        return explain::dropped(&process.log, source, Dropped::Malformed);
    }
    let grh = marks.header(source, destination);
    let len = payload.len() + if headers.operation.has_immediate() { 4 } else { 0 };
    header.copy_from_slice(&grh.encode(LinkLayer::Ethernet, len as u16));
    let sl = grh.reported_sl(LinkLayer::Ethernet, 0);
    let request = Request { dest_qpn, sl, ..datagram_request(&headers, payload.len() as u32) };
    let _copying = udp.buffers[lane()].lock();
    let _ = execute(process, &request, as_atomic(&mut message[..GRH_LEN + payload.len()]));
}

/// That adapter shows no network header, and takes longer datagrams than its MTU.
fn deliver_on_efa(process: &Process, udp: &Port, packet: &Incoming<'_>) {
    let Incoming { source, headers, payload, .. } = *packet;
    let sender = udp.efa_hosts.number_of_sender(source);
    let Some(slid) = sender.filter(|_| payload.len() <= efa::MAX_SEND as usize) else {
        return explain::dropped(&process.log, source, Dropped::Misaddressed);
    };
    let request = framing::request(&headers, payload.len() as u32, headers.deth.src_qpn, Mtu::MAX);
    let _copying = udp.buffers[lane()].lock();
    let _ = execute(process, &Request { slid, ..request }, payload);
}

/// The host of a sequencer.
pub struct PacketResponder<'a> {
    pub process: &'a Process,
    /// That of the QP or the XRC target. Only SRD answers for a QP that does not exist.
    pub record: Option<&'a QpRecord>,
    pub outbox: Outbox<'a>,
}

impl SequencerHost for PacketResponder<'_> {
    fn expected_psn(&self) -> Psn {
        self.record.map(|record| record.progress().expected_psn).unwrap_or_default()
    }

    fn execute(&mut self, request: &Request, payload: &[AtomicU8]) -> Result<(), Refusal> {
        execute(self.process, request, payload)
    }

    fn read(&mut self, request: &Request, headers: &Headers) -> Result<(), Refusal> {
        self.outbox.push(headers, request.len as usize, |payload| {
            let (process, payload) = (self.process, as_atomic(payload));
            let executor = Executor::new(process, &process.segment, Local::new(process), &|| None);
            run(|| executor.read(request, payload))
        })
    }

    fn allows(&mut self, request: &Request) -> bool {
        let process = self.process;
        Executor::new(process, &process.segment, Local::new(process), &|| None).allows_read(request)
    }

    fn refuse(&mut self, request: &Request, refusal: Refusal) {
        explain::misframed(&self.process.log, request, refusal);
        if let Damage::Qp(event) = refusal.damage(request) {
            self.process.segment.fail_qp(request.dest_qpn, Some(event));
            self.process.xrc.fail_target(request.dest_qpn, Some(event));
        }
    }

    fn send(&mut self, headers: &Headers) {
        let Ok(()) = self.outbox.push(headers, 0, |_| Ok::<_, Infallible>(()));
    }
}
