//! Sends a fragment to another host, as one RoCEv2 packet.

use softverbs_engine::requester::{Fragment, NotSent, Sent};
use softverbs_os::mapping::as_atomic;
use softverbs_os::udp::Marks;
use softverbs_proto::grh::{GRH_LEN, Grh};
use softverbs_proto::responder::Request;
use softverbs_proto::work::Status;
use softverbs_wire::framing;
use softverbs_wire::mad::QP1;

use crate::carrier::Endpoint;
use crate::carrier::udp::{Destination, Outbox, Port};
use crate::process::progress::TICK;
use crate::qp::buffers::gather;
use crate::qp::context::QpContext;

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
    qp: &QpContext,
    fragment: Fragment,
    open: &mut Option<Outbox<'a>>,
) -> Result<Sent, NotSent> {
    uncongested(endpoint, qp)?;
    if open.is_none() {
        *open = outbox(endpoint, qp);
    }
    let (outbox, wqe) = (open.as_mut().ok_or(NotSent::Lost)?, qp.wqe(&fragment));
    let operands = match qp.queue.data(wqe).0.as_chunks().0 {
        &[first, swap] if wqe.opcode.is_atomic() => [first, swap].map(u64::from_ne_bytes),
        _ => [0; 2],
    };
    let mut headers = framing::headers(&qp.connected_request(wqe, &fragment), operands);
    headers.bth.ack_request = fragment.asks_for_ack;
    let len = if headers.operation.has_payload() { fragment.len as usize } else { 0 };
    let fill =
        |payload: &mut [u8]| gather(&endpoint.process, qp, wqe, &fragment, as_atomic(payload));
    outbox.push(&headers, len, fill).map_err(NotSent::Failed)?;
    Ok(if qp.transport().is_reliable() { Sent::AwaitsResponse } else { Sent::Finished })
}

pub fn send_datagram(
    endpoint: &Endpoint,
    qp: &QpContext,
    fragment: &Fragment,
) -> Result<(), NotSent> {
    let (udp, wqe, request) = (uncongested(endpoint, qp)?, qp.wqe(fragment), qp.request(fragment));
    if wqe.len > qp.setup.adapter.mtu().bytes() {
        return Err(NotSent::Failed(Status::LocalLengthError));
    }
    let grh = qp.queue.data(wqe).0.first_chunk().and_then(Grh::parse).ok_or(NotSent::Lost)?;
    let marks = Marks { traffic_class: grh.traffic_class, hop_limit: grh.hop_limit };
    let to = Destination { host: grh.dgid, qpn: request.dest_qpn, marks };
    let src_qpn = if request.src_qpn == udp.manager() { QP1 } else { request.src_qpn };
    let headers =
        framing::headers(&Request { src_qpn, len: wqe.len, total: wqe.len, ..request }, [0; 2]);
    let data = &Fragment { offset: GRH_LEN as u32, ..*fragment };
    let fill = |payload: &mut [u8]| gather(&endpoint.process, qp, wqe, data, as_atomic(payload));
    Outbox::new(&endpoint.process, udp, to)
        .push(&headers, wqe.len as usize, fill)
        .map_err(NotSent::Failed)
}
