//! Sends a fragment to another host, as one RoCEv2 packet.

use softverbs_engine::requester::{Carrier, Fragment, NotSent, Sent};
use softverbs_os::fabric::BLOCK_BITS;
use softverbs_os::mapping::as_atomic;
use softverbs_os::udp::Marks;
use softverbs_proto::address::Mtu;
use softverbs_proto::grh::{GRH_LEN, Grh};
use softverbs_proto::qp::Transport;
use softverbs_proto::responder::Request;
use softverbs_proto::route::Route;
use softverbs_proto::work::{Opcode, Status};
use softverbs_wire::framing;
use softverbs_wire::mad::QP1;
use softverbs_wire::packet::{Headers, InitiatorEth, Operation, Service};

use crate::carrier::Endpoint;
use crate::carrier::shm::FRAGMENT;
use crate::carrier::udp::{Destination, Outbox, Port};
use crate::process::Process;
use crate::process::progress::TICK;
use crate::qp::buffers::{FoldableBytes, gather};
use crate::qp::context::{Connection, QpContext};
use crate::qp::send_queue::{DatagramPath, Target};

/// How the QP's requests travel: as packets if it has a peer on another host.
pub fn carrier(endpoint: &Endpoint, qp: &QpContext) -> (Carrier, Mtu) {
    let udp = endpoint.udp.as_deref().filter(|_| qp.remote.is_some());
    let mtu = match qp.transport() {
        Transport::Ud => qp.datagram_mtu(),
        Transport::Srd if udp.is_some() => qp.setup.adapter.mtu(),
        _ => qp.attr.path_mtu,
    };
    let lossy =
        |udp: &Port| Carrier::Lossy { read_len: FRAGMENT, largest_window: udp.largest_window(mtu) };
    (udp.map_or(Carrier::Lossless { fragment_len: FRAGMENT }, lossy), mtu)
}

/// An outbox for a connected QP's packets, if its peer is on another host.
pub fn outbox<'a>(endpoint: &'a Endpoint, qp: &QpContext) -> Option<Outbox<'a>> {
    let mut outbox = Outbox::new(&endpoint.process, endpoint.udp.as_deref()?, qp.remote?);
    outbox.is_unplugged = endpoint.process.outages.port_is_down(qp.setup.adapter.index);
    Some(outbox)
}

/// Nothing else keeps an unreliable sender from outrunning the link that its socket is on.
fn uncongested<'a>(endpoint: &'a Endpoint, qp: &QpContext) -> Result<&'a Port, NotSent> {
    let udp = endpoint.udp.as_deref().ok_or(NotSent::Lost)?;
    if udp.is_congested() && !qp.transport().is_reliable() {
        Err(NotSent::Delayed(TICK))
    } else {
        Ok(udp)
    }
}

/// Adds the packet to `open`, so that those of one call leave together.
#[inline(never)]
pub fn send<'a>(
    endpoint: &'a Endpoint,
    qp: &mut QpContext,
    fragment: &Fragment,
    open: &mut Option<Outbox<'a>>,
) -> Result<Sent, NotSent> {
    uncongested(endpoint, qp)?;
    let request = qp.connected_request(qp.wqe(fragment), fragment);
    if let Some(remote) = qp.remote.as_mut().filter(|_| request.transport == Transport::XrcSend)
        && remote.qpn.get() >> BLOCK_BITS != request.srqn.get() >> BLOCK_BITS
    {
        // The SRQ may be another process's. That could overtake the last, and would report a gap.
        if !fragment.is_oldest {
            return Err(NotSent::AfterEarlier);
        }
        (remote.qpn, *open) = (request.srqn, None);
    }
    push(endpoint, qp, fragment, headers_of(qp, fragment, &request), open)
}

/// Adds up to `count` middle packets of an RC message to the outbox, and returns their number. Their
/// headers are all but constant, so they take fewer instructions than in [`send`].
#[inline(never)]
pub fn send_middle(
    process: &Process,
    qp: &QpContext,
    first: &Fragment,
    count: u32,
    outbox: &mut Outbox<'_>,
) -> u32 {
    let is_send = first.work.opcode.is_send();
    let operation = if is_send { Operation::SendMiddle } else { Operation::WriteMiddle };
    let bth = framing::bth(qp.attr.dest_qpn, first.psn);
    let headers = Headers { service: Service::Rc, operation, bth, ..Headers::default() };
    let source = &mut FoldableBytes::find(process, qp, first, count);
    outbox.push_middle(
        &headers,
        (first.len as usize, count),
        #[inline(always)]
        |index, payload, crc| {
            let fragment = &Fragment { offset: first.offset + index * first.len, ..*first };
            fill(process, qp, (fragment, source), payload, crc)
        },
    )
}

#[inline(always)]
fn headers_of(qp: &QpContext, fragment: &Fragment, request: &Request) -> Headers {
    let operands = match qp.queue.data(qp.wqe(fragment)).0.as_chunks().0 {
        &[first, swap] if request.opcode.is_atomic() => [first, swap].map(u64::from_ne_bytes),
        _ => [0; 2],
    };
    let mut headers = framing::headers(request, operands);
    headers.bth.ack_request = fragment.asks_for_ack;
    headers
}

#[inline(always)]
fn push<'a>(
    endpoint: &'a Endpoint,
    qp: &QpContext,
    fragment: &Fragment,
    headers: Headers,
    open: &mut Option<Outbox<'a>>,
) -> Result<Sent, NotSent> {
    if open.is_none() {
        *open = outbox(endpoint, qp);
    }
    let outbox = open.as_mut().ok_or(NotSent::Lost)?;
    let source = &mut FoldableBytes::find(&endpoint.process, qp, fragment, 1);
    let len = if headers.operation.has_payload() { fragment.len as usize } else { 0 };
    let pushed = outbox.push_with_crc(
        &headers,
        len,
        #[inline(always)]
        |payload, crc| fill(&endpoint.process, qp, (fragment, source), payload, crc),
    );
    pushed.map_err(NotSent::Failed)?;
    Ok(if qp.transport().is_reliable() { Sent::AwaitsResponse } else { Sent::Finished })
}

/// Fills a packet's payload, and returns its ICRC if the same pass could compute that.
#[inline(always)]
fn fill(
    process: &Process,
    qp: &QpContext,
    (fragment, source): (&Fragment, &mut Option<FoldableBytes<'_>>),
    payload: &mut [u8],
    crc: (u32, [u8; 4]),
) -> Result<Option<u32>, Status> {
    if let Some(source) = source
        && let Some(crc) = source.take(payload, crc)
    {
        return Ok(Some(crc));
    }
    gather(process, qp, qp.wqe(fragment), fragment, as_atomic(payload)).map(|()| None)
}

/// For a DC or SRD request that goes to another host, or follows one that did.
pub fn send_connectionless<'a>(
    endpoint: &'a Endpoint,
    qp: &mut QpContext,
    fragment: &Fragment,
    open: &mut Option<Outbox<'a>>,
) -> Result<Sent, NotSent> {
    let (place, is_srd) = (fragment.place, qp.transport() == Transport::Srd);
    let mut connection = connect(endpoint, qp, fragment, open)?;
    // A read may yet fail in its own buffers. All that follows it is then sent anew.
    let follows_read = place > 0 && qp.work(place - 1).is_some_and(|it| it.opcode == Opcode::Read);
    if is_srd && follows_read && fragment.work.opcode != Opcode::Read {
        return Err(NotSent::AfterEarlier);
    }
    if fragment.is_oldest {
        connection.oldest = fragment.psn;
    }
    if qp.begun_on_connection() <= place {
        connection.unsent = qp.queue.number(place + 1);
    }
    let request = Request { mtu: carrier(endpoint, qp).1, ..qp.request(fragment) };
    let mut headers = headers_of(qp, fragment, &request);
    let (Connection { number, key, oldest, .. }, attr) = (connection, &qp.attr);
    let (timeout, retry_cnt) = (attr.timeout, attr.retry_cnt);
    headers.connection = number;
    headers.initiator = InitiatorEth { timeout, retry_cnt, oldest, key, ..headers.initiator };
    push(endpoint, qp, fragment, headers, open).inspect(|_| qp.connection = Some(connection))
}

/// The connection for a fragment: the present one, or else a new one once that has nothing in flight.
fn connect(
    endpoint: &Endpoint,
    qp: &mut QpContext,
    fragment: &Fragment,
    open: &mut Option<Outbox<'_>>,
) -> Result<Connection, NotSent> {
    let DatagramPath { destination, qpn, .. } = qp.queue.datagrams[fragment.place];
    let Target { key, grh, .. } = qp.queue.targets[fragment.place];
    let to =
        grh.filter(|_| destination.route == Route::Wire).map(|it| Destination::behind(&it, qpn));
    let ends = |it: Option<Destination>| it.map(|it| (it.host, it.qpn));
    if let Some(present) = qp.connection.filter(|it| it.key == key && ends(to) == ends(qp.remote)) {
        return Ok(present);
    } else if !fragment.is_oldest {
        return Err(NotSent::AfterEarlier);
    }
    qp.paths.select(&endpoint.process, &qp.setup, destination, false);
    let changes_carrier = std::mem::replace(&mut qp.remote, to).is_some() != to.is_some();
    (qp.connection, qp.peer, *open) = (None, None, None);
    if changes_carrier {
        let (carrier, mtu) = carrier(endpoint, qp);
        return Err(NotSent::OtherCarrier(carrier, mtu));
    }
    let number = endpoint.udp.as_ref().ok_or(NotSent::Lost)?.next_connection();
    Ok(Connection { number, key, oldest: fragment.psn, unsent: qp.queue.number(0) })
}

pub fn send_datagram(
    endpoint: &Endpoint,
    qp: &QpContext,
    fragment: &Fragment,
) -> Result<(), NotSent> {
    let (udp, wqe, request) = (uncongested(endpoint, qp)?, qp.wqe(fragment), qp.request(fragment));
    let (adapter, qpn) = (qp.setup.adapter, request.dest_qpn);
    // EFA's datagrams are longer than its MTU, and need the jumbo frames that its own network has.
    if wqe.len > adapter.mtu().bytes() && !(adapter.is_efa() && adapter.mtu() == Mtu::MAX) {
        return Err(NotSent::Failed(Status::LocalLengthError));
    }
    let to = match request.has_grh {
        true => (qp.queue.data(wqe).0.first_chunk().and_then(Grh::parse))
            .map(|grh| Destination::behind(&grh, qpn)),
        false => (udp.efa_hosts.host(qp.queue.datagrams[fragment.place].destination.dlid))
            .map(|host| Destination { host, qpn, marks: Marks::default() }),
    };
    let src_qpn = if request.src_qpn == udp.manager() { QP1 } else { request.src_qpn };
    let headers =
        framing::headers(&Request { src_qpn, len: wqe.len, total: wqe.len, ..request }, [0; 2]);
    let data = &Fragment { offset: if request.has_grh { GRH_LEN as u32 } else { 0 }, ..*fragment };
    let fill = |payload: &mut [u8]| gather(&endpoint.process, qp, wqe, data, as_atomic(payload));
    Outbox::new(&endpoint.process, udp, to.ok_or(NotSent::Lost)?)
        .push(&headers, wqe.len as usize, fill)
        .map_err(NotSent::Failed)
}
