//! Runs the responder on the DC and SRD requests of other hosts.

use std::sync::atomic::{AtomicU8, Ordering};
use std::time::{Duration, Instant};

use softverbs_engine::packets::{Connection, SequencerHost};
use softverbs_observe::explain::wire::Dropped;
use softverbs_os::mapping::Shareable;
use softverbs_os::udp::Marks;
use softverbs_proto::ids::{Lid, Psn};
use softverbs_proto::qp::{QpState, Transport};
use softverbs_proto::responder::{Refusal, Request};
use softverbs_shm::qp::{QpRecord, Snapshot};
use softverbs_wire::packet::{Headers, Service};

use super::connection_table::{ConnectionTable, Ends, Entry};
use super::inbox::Incoming;
use super::outbox::{Destination, Outbox};
use super::port::{Port, Responder};
use super::responder::{PacketResponder, count_request, run};
use crate::process::Process;
use crate::responder::{NO_SENDER, REMOTE_SENDER, arrival};

/// The packets are requests of one connection. If this fails, it has taken none of `rest`.
pub fn handle_requests<'a>(
    process: &Process,
    udp: &Port,
    first: &Incoming<'a>,
    rest: impl Iterator<Item = Incoming<'a>>,
) -> Result<(), Dropped> {
    let Incoming { source, headers, .. } = first;
    let ends =
        Ends { host: *source, initiator: headers.initiator.src_qpn, target: headers.bth.dest_qpn };
    let (table, now) = (&mut *udp.connections.lock(), Instant::now());
    let entry = find_or_open(process, table, ends, first, now)?;
    respond_after(process, udp, ends, entry, |connection, host| {
        for Incoming { headers, payload, .. } in std::iter::once(*first).chain(rest) {
            host.initiator.inspect(|it| it.dc_key.store(headers.initiator.key, Ordering::Relaxed));
            count_request(process, connection.handle_request(now, &headers, payload, host));
        }
    });
    let expiry = entry.receive().map(|_| entry.connection.expiry());
    if expiry.is_some_and(|expiry| table.next_expiry.is_none_or(|next| expiry < next)) {
        table.next_expiry = expiry;
        process.progress.poller.wake();
    }
    Ok(())
}

/// Sends more of the responses that a connection owes.
pub fn respond(process: &Process, udp: &Port, ends: Ends) {
    if let Some(entry) = udp.connections.lock().entries.get_mut(&ends) {
        respond_after(process, udp, ends, entry, |_, _| {});
    }
}

/// Aborts the receives of initiators that have fallen silent in mid-message. Returns how long the
/// progress thread may sleep.
pub fn expire(process: &Process, udp: &Port) -> Option<Duration> {
    let table = &mut *udp.connections.lock();
    let (due, now) = (table.next_expiry?, Instant::now());
    if due <= now {
        let expired = table.entries.iter().filter(|(_, entry)| entry.connection.expiry() <= now);
        expired.for_each(|(&ends, entry)| abandon_receive(process, ends, entry));
        let filling = table.entries.values().filter(|entry| entry.receive().is_some());
        table.next_expiry = filling.map(|entry| entry.connection.expiry()).min();
    }
    table.next_expiry.map(|due| due.saturating_duration_since(now))
}

fn target_of(process: &Process, ends: Ends) -> Option<Snapshot> {
    process.segment.qp(ends.target)?.1.snapshot()
}

fn find_or_open<'a>(
    process: &Process,
    table: &'a mut ConnectionTable,
    ends: Ends,
    packet: &Incoming<'_>,
    now: Instant,
) -> Result<&'a mut Entry, Dropped> {
    let (headers, target) = (&packet.headers, target_of(process, ends));
    let is_dc = headers.service == Service::Dc;
    let is_heard = match target.map(|it| it.identity) {
        Some(qp) if process.outages.port_is_down(qp.adapter as u8) => false,
        qp if is_dc => qp.is_some_and(|qp| qp.transport == Transport::Dct),
        // An EFA adapter answers for the QPs that it does not have.
        _ => process.is_efa(0) && !process.outages.port_is_down(0) || target.is_some(),
    };
    if !is_heard || !table.entries.contains_key(&ends) && !table.has_room(now) {
        return Err(Dropped::Misaddressed);
    }
    let life = target.map(|it| it.progress.life);
    if table.entries.get(&ends).is_none_or(|known| known.connection.is_ended_by(headers)) {
        let connection = Connection::open(headers, target.map_or(0, |it| it.rnr_timer), now)
            .ok_or(Dropped::Malformed)?;
        let marks = Marks { traffic_class: packet.marks.traffic_class, hop_limit: 0 };
        let initiator = is_dc.then(|| Box::new(QpRecord::zeroed()));
        let ended = table.entries.insert(ends, Entry { connection, marks, life, initiator });
        ended.inspect(|ended| abandon_receive(process, ends, ended));
    }
    let entry = table.entries.get_mut(&ends).ok_or(Dropped::Misaddressed)?;
    if std::mem::replace(&mut entry.life, life) != life {
        // The receive went with the QP that had this number before.
        entry.initiator.iter().for_each(|initiator| initiator.set_receive(None));
    }
    Ok(entry)
}

/// Has a DC target abort the receive that the connection had begun to fill.
fn abandon_receive(process: &Process, ends: Ends, entry: &Entry) {
    let Some((slot, initiator)) = entry.receive().zip(entry.initiator.as_ref()) else { return };
    initiator.set_receive(None);
    let target = target_of(process, ends).filter(|it| Some(it.progress.life) == entry.life);
    let queue = target.and_then(|it| process.segment.receive_queue(it.identity.receive_queue));
    if let Some((index, _)) = process.segment.qp(ends.target)
        && let Some(receive) = queue.and_then(|queue| queue.slot(slot))
        && receive.is_claimed_by(ends.target)
        && receive.sender() == REMOTE_SENDER
    {
        receive.set_sender(NO_SENDER);
        process.segment.mailbox.mark(index);
        process.progress.poller.wake();
    }
}

fn respond_after(
    process: &Process,
    udp: &Port,
    ends: Ends,
    entry: &mut Entry,
    action: impl FnOnce(&mut Connection, &mut Host<'_>),
) {
    let initiator = entry.initiator.as_deref();
    let slid =
        if initiator.is_some() { Some(Lid(0)) } else { udp.efa_hosts.number_of_sender(ends.host) };
    let Some(slid) = slid else { return };
    let to = Destination { host: ends.host, qpn: ends.initiator, marks: entry.marks };
    let record = process.segment.qp(ends.target).map(|(_, record)| record);
    let responder = PacketResponder { process, record, outbox: Outbox::new(process, udp, to) };
    let host = &mut Host { responder, initiator, slid };
    action(&mut entry.connection, host);
    entry.connection.respond(host);
    if entry.connection.has_responses() {
        udp.add_responder(process, Responder::Connection(ends));
    }
}

struct Host<'a> {
    responder: PacketResponder<'a>,
    /// Present on DC.
    initiator: Option<&'a QpRecord>,
    /// On SRD, the number of the initiator's host.
    slid: Lid,
}

impl Host<'_> {
    /// The request as its QP is to see it. An SRD QP has no path MTU that the two could disagree on.
    fn adapt(&self, request: &Request) -> Request {
        let srd = self.responder.record.filter(|_| self.initiator.is_none());
        let mtu = srd.and_then(QpRecord::snapshot).map_or(request.mtu, |qp| qp.responder.mtu);
        Request { slid: self.slid, mtu, ..*request }
    }
}

impl SequencerHost for Host<'_> {
    fn expected_psn(&self) -> Psn {
        self.responder.expected_psn()
    }

    fn execute(&mut self, request: &Request, payload: &[AtomicU8]) -> Result<(), Refusal> {
        let Some(initiator) = self.initiator else {
            return self.responder.execute(&self.adapt(request), payload);
        };
        initiator.advance(QpState::Rts, Some(request.psn));
        run(|| arrival::execute_for(self.responder.process, initiator, request, payload))
    }

    fn read(&mut self, request: &Request, headers: &Headers) -> Result<(), Refusal> {
        self.responder.read(&self.adapt(request), headers)
    }

    fn allows(&mut self, request: &Request) -> bool {
        // Any packet can pose as a duplicate, so the key is checked for those too.
        let key = |record: &QpRecord| record.dc_key.load(Ordering::Relaxed);
        self.initiator.is_none_or(|it| Some(key(it)) == self.responder.record.map(key))
            && self.responder.allows(&self.adapt(request))
    }

    fn refuse(&mut self, request: &Request, refusal: Refusal) {
        self.responder.refuse(request, refusal);
    }

    fn send(&mut self, headers: &Headers) {
        self.responder.send(headers);
    }
}
