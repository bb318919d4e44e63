//! Takes the XRC requests of other hosts to their target QP.
//!
//! The kernel gives each request to the process that has its SRQ, and that process answers it. A
//! message has one SRQ, so all that these processes must share is in the target's record.

use std::sync::atomic::Ordering;

use softverbs_engine::packets::Sequencer;
use softverbs_observe::explain::wire::Dropped;
use softverbs_proto::ids::{Gid, Qpn};
use softverbs_proto::qp::QpAttr;
use softverbs_shm::xrc::{Target, Targets};
use softverbs_wire::packet::Service;

use super::relay::relay_events;
use crate::carrier::Endpoint;
use crate::carrier::udp::inbox::Incoming;
use crate::carrier::udp::{Destination, Outbox, PacketResponder, Port, Responder, count_request};

/// The packets are requests for one target and one SRQ. If this fails, it has taken none of `rest`.
pub fn handle_requests<'a>(
    endpoint: &Endpoint,
    udp: &Port,
    first: &Incoming<'a>,
    rest: impl Iterator<Item = Incoming<'a>>,
) -> Result<(), Dropped> {
    let (process, qpn) = (&endpoint.process, first.headers.bth.dest_qpn);
    // A request for an SRQ that nobody has comes to any process, which may know nothing of XRC yet.
    if Targets::has_number(qpn) {
        let _ = process.xrc.open(&process.fabric);
    }
    let target = process.xrc.target(qpn).filter(Target::is_working);
    let adapter = target.and_then(|it| it.record.identity()).map(|it| it.adapter as u8);
    if adapter.is_none_or(|adapter| process.outages.port_is_down(adapter)) {
        return Err(Dropped::Misaddressed);
    }
    respond_after(endpoint, udp, qpn, Some(first.source), |sequencer, attr, host| {
        for Incoming { headers, payload, .. } in std::iter::once(*first).chain(rest) {
            count_request(process, sequencer.handle_request(attr, &headers, payload, host));
        }
    })
    .ok_or(Dropped::WrongSource(qpn))
}

/// Sends more of the responses that this process owes for the target.
pub fn respond(endpoint: &Endpoint, udp: &Port, qpn: Qpn) {
    respond_after(endpoint, udp, qpn, None, |_, _, _| {});
}

/// `None` if the target is not connected to `source`.
fn respond_after(
    endpoint: &Endpoint,
    udp: &Port,
    qpn: Qpn,
    source: Option<Gid>,
    action: impl FnOnce(&mut Sequencer, &QpAttr, &mut PacketResponder<'_>),
) -> Option<()> {
    let (process, mut attr) = (&endpoint.process, QpAttr::default());
    let target = process.xrc.target(qpn)?;
    let life = target.record.progress().life;
    target.refresh(&mut attr);
    let to = Destination::of(&attr).filter(|to| source.is_none_or(|source| source == to.host))?;
    {
        let (sequencers, new) =
            (&mut *udp.xrc_sequencers.lock(), || (life, Sequencer::new(Service::Xrc)));
        let entry = sequencers.entry(qpn).or_insert_with(new);
        if entry.0 != life {
            *entry = new();
        }
        let (sequencer, outbox) = (&mut entry.1, Outbox::new(process, udp, to));
        let host = &mut PacketResponder { process, record: Some(target.record), outbox };
        let before = target.messages().load(Ordering::Relaxed);
        sequencer.msn = before;
        action(sequencer, &attr, host);
        target.messages().fetch_add(sequencer.msn.wrapping_sub(before), Ordering::Relaxed);
        sequencer.respond(&attr, host);
        if sequencer.has_responses() {
            udp.add_responder(process, Responder::XrcTarget(qpn));
        }
    }
    relay_events(endpoint, qpn);
    Some(())
}
