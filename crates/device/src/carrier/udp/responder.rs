//! Runs the responder on packets, as it runs on the slots of a link.

use std::convert::Infallible;
use std::sync::atomic::AtomicU8;

use softverbs_engine::packets::SequencerHost;
use softverbs_observe::explain::wire::{self as explain, Dropped};
use softverbs_os::mapping::{as_atomic, read_bytes};
use softverbs_os::thread::Backoff;
use softverbs_proto::address::{LinkLayer, Mtu};
use softverbs_proto::grh::GRH_LEN;
use softverbs_proto::ids::{Psn, Qpn};
use softverbs_proto::responder::{Damage, Refusal, Request};
use softverbs_shm::qp::QpRecord;
use softverbs_wire::cm::Message;
use softverbs_wire::framing::datagram_request;
use softverbs_wire::mad::GSI_QKEY;
use softverbs_wire::packet::Headers;

use super::inbox::Incoming;
use super::outbox::Outbox;
use super::port::Port;
use crate::process::Process;
use crate::process::lanes::lane;
use crate::responder::{Executor, Local, Verdict, arrival};

/// The caller holds one of the port's buffers, which deregistration waits for.
fn run(action: impl Fn() -> Verdict) -> Result<(), Refusal> {
    let mut backoff = Backoff::default();
    for _ in 0..arrival::TRIES {
        match action() {
            Verdict::Executed => return Ok(()),
            Verdict::Refused(refusal, _) => return Err(refusal),
            Verdict::Busy => backoff.pause(),
        }
    }
    // This has no response, so the packet counts as lost.
    Err(Refusal::NotReady)
}

#[inline(never)]
fn execute(process: &Process, request: &Request, payload: &[AtomicU8]) -> Result<(), Refusal> {
    run(|| arrival::execute(process, None, request, payload))
}

/// Gives a UD packet to the QP with this number, behind the network header that it had.
pub fn deliver_datagram(process: &Process, udp: &Port, dest_qpn: Qpn, packet: &Incoming<'_>) {
    let Incoming { source, marks, headers, payload } = *packet;
    let mut message = [0; GRH_LEN + Mtu::MAX.bytes() as usize];
    let (header, data) = message[..GRH_LEN + payload.len()].split_at_mut(GRH_LEN);
    read_bytes(data, payload);
    let is_mad = || (&*data).try_into().is_ok_and(|mad| Message::parse(mad).is_ok());
    if dest_qpn == udp.manager() && !(headers.deth.qkey == GSI_QKEY && is_mad()) {
        // One that is too long would break the manager's QP.
        return explain::dropped(&process.log, source, Dropped::Malformed);
    }
    let grh = marks.header(source, udp.address);
    let len = payload.len() + if headers.operation.has_immediate() { 4 } else { 0 };
    header.copy_from_slice(&grh.encode(LinkLayer::Ethernet, len as u16));
    let sl = grh.reported_sl(LinkLayer::Ethernet, 0);
    let request = Request { dest_qpn, sl, ..datagram_request(&headers, payload.len() as u32) };
    let _copying = udp.buffers[lane()].lock();
    let _ = execute(process, &request, as_atomic(&mut message[..GRH_LEN + payload.len()]));
}

/// The host of a connected QP's sequencer.
pub struct PacketResponder<'a> {
    pub process: &'a Process,
    pub record: &'a QpRecord,
    pub outbox: Outbox<'a>,
}

impl SequencerHost for PacketResponder<'_> {
    fn expected_psn(&self) -> Psn {
        self.record.progress().expected_psn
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
        }
    }

    fn send(&mut self, headers: &Headers) {
        let Ok(()) = self.outbox.push(headers, 0, |_| Ok::<_, Infallible>(()));
    }
}
